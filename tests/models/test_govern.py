import asyncio
import json
import threading
from contextlib import suppress

import anthropic
import openai
import pytest

import headway
from headway import govern
from headway.models import spend
from headway.runtime.clock import steady
from headway.runtime.context import StageContext, active_stage
from headway.store import open_store
from tests.models.pipelines import logged_calls
from tests.models.provider import drip, fail_in_mid_stream, hang, refuse, respond, say

HELLO = [{"role": "user", "content": "Hello"}]
PRICE = {"input": 1000, "output": 2000}
CLIENTS = [openai.OpenAI, openai.AsyncOpenAI, anthropic.Anthropic, anthropic.AsyncAnthropic]
EACH_CLIENT = pytest.mark.parametrize("kind", CLIENTS)


def connect(kind, provider):
    return kind(api_key="test", base_url=provider.url + ("/v1" if "OpenAI" in kind.__name__ else ""))


def chat(client, **options):
    """One call with any of the four clients; a stream is read to its end."""
    resource = client.chat.completions if hasattr(client, "chat") else client.messages
    options = {"model": "m", "messages": HELLO, "max_tokens": 10, **options}

    async def call():
        async with client:
            result = await resource.create(**options)
            return [event async for event in result] if options.get("stream") else result

    if "Async" in type(client).__name__:
        return asyncio.run(call())
    result = resource.create(**options)
    return list(result) if options.get("stream") else result


@pytest.fixture
def stage(home):
    open_store(home)
    context = StageContext(
        run_id="r", pipeline="p", stage="s", attempt=1, key="k", ends_at=steady() + 120, home=str(home)
    )
    token = active_stage.set(context)
    yield context
    active_stage.reset(token)


@EACH_CLIENT
def test_three_layers_of_four_attempts_send_four_requests(provider, kind):
    provider.on("m", refuse(500))
    four_times = headway.retry(attempts=4, base="1ms")

    @four_times
    @four_times
    def ask():
        return chat(govern(connect(kind, provider), attempts=4, base="1ms").with_options(max_retries=5))

    with pytest.raises((openai.InternalServerError, anthropic.InternalServerError)):
        ask()
    assert len(provider.requests) == 4


@EACH_CLIENT
def test_an_error_inside_a_200_is_retried_and_the_sdks_own_result_comes_back(provider, kind):
    provider.on("m", refuse(200, "Overloaded", code="overloaded_error"), say("hi"))
    client = govern(connect(kind, provider), base="1ms")

    assert isinstance(client, kind)
    assert isinstance(chat(client), openai.types.chat.ChatCompletion | anthropic.types.Message)
    assert len(provider.requests) == 2


def test_exhausted_quota_is_sent_once_and_the_original_client_keeps_its_ways(provider):
    provider.on("m", refuse(429, "Quota", code="insufficient_quota", headers={"retry-after-ms": "1"}))
    original = connect(openai.OpenAI, provider)

    for client, requests in ((govern(govern(original)), 1), (original, 1 + 3)):
        with pytest.raises(openai.RateLimitError):
            chat(client)
        assert len(provider.requests) == requests


@EACH_CLIENT
@pytest.mark.parametrize(("behaviour", "stream"), [(hang, False), (drip, False), (drip, True)])
def test_a_deadline_bounds_the_whole_call(provider, kind, behaviour, stream):
    provider.on("m", behaviour)
    client = govern(connect(kind, provider))

    with pytest.raises(headway.DeadlineExceeded), headway.deadline("300ms"):
        chat(client, stream=stream)


@EACH_CLIENT
@pytest.mark.parametrize("stream", [False, True])
def test_a_stage_gets_the_record_and_cost_of_each_call(provider, stage, kind, stream):
    chat(govern(connect(kind, provider), price=PRICE), stream=stream)

    (call,) = logged_calls(stage)
    assert (call.status, call.input_tokens, call.output_tokens) == ("SUCCEEDED", 10, 5)
    assert call.cost_usd == pytest.approx(0.02)


def test_the_sdks_helpers_are_metered_too(provider, stage):
    chats = govern(connect(openai.OpenAI, provider), price=PRICE)
    claude = govern(connect(anthropic.Anthropic, provider), price=PRICE)

    assert chats.chat.completions.with_raw_response.create(model="m", messages=HELLO).parse().id == "chat"
    with chats.chat.completions.with_streaming_response.create(model="m", messages=HELLO) as response:
        assert response.parse().id == "chat"
    assert chats.responses.create(model="m", input="Hello").output_text == "fine"
    assert list(chats.responses.create(model="m", input="Hello", stream=True))
    with claude.messages.stream(model="m", messages=HELLO, max_tokens=10) as stream:
        assert stream.get_final_text() == "fine"

    assert [call.cost_usd for call in logged_calls(stage)] == [pytest.approx(0.02)] * 5


@EACH_CLIENT
def test_an_error_in_a_stream_is_recorded_as_a_failure(provider, stage, kind):
    provider.on("m", fail_in_mid_stream)

    with pytest.raises((openai.APIError, anthropic.APIError)):
        chat(govern(connect(kind, provider), attempts=1), stream=True)

    assert [(call.status, call.failure_kind) for call in logged_calls(stage)] == [("FAILED", "overloaded")]


@EACH_CLIENT
def test_a_cap_refuses_before_the_call_is_made(provider, stage, kind):
    stage.spend_run = 0.025

    def ask():
        return chat(govern(connect(kind, provider), price={"input": 0, "output": 2000}))

    ask()
    with pytest.raises(headway.PermanentError, match="spend cap") as raised:
        ask()

    failure = headway.classify(raised.value)
    assert (failure.kind, failure.harmless, len(provider.requests), len(logged_calls(stage))) == (
        "spend",
        False,
        1,
        1,
    )


def test_under_a_cap_no_call_goes_unpriced_or_unbounded(provider, stage):
    stage.spend_run = 1.0
    provider.on("gpt-4o", say("Half", stop="length"))
    completions = govern(connect(openai.OpenAI, provider)).chat.completions

    with pytest.raises(headway.PermanentError, match="price of openai/m"):
        completions.create(model="m", messages=HELLO)
    with pytest.raises(headway.PermanentError, match="pass max_tokens"):
        completions.create(model="gpt-4o", messages=HELLO)

    (request,) = provider.requests
    assert 0 < request.body["max_tokens"] * 10 / 1e6 < stage.spend_run


def test_anything_else_is_refused():
    with pytest.raises(headway.UsageError, match="not dict"):
        govern({})


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_a_stream_that_our_own_limit_cut_short_raises_at_its_end(provider, stage, kind):
    stage.spend_run = 100.0
    provider.on("m", say("Half", stop="length"))

    with pytest.raises(headway.PermanentError, match="pass max_tokens"):
        chat(govern(connect(kind, provider), price=PRICE), stream=True, max_tokens=openai.omit)

    assert [call.cost_usd for call in logged_calls(stage)] == [pytest.approx(0.02)]


def is_all_free(stage, amount):
    return spend.hold_what_is_left(open_store(stage.home), stage).amount == pytest.approx(amount)


@pytest.mark.parametrize("kind", [openai.AsyncOpenAI, anthropic.AsyncAnthropic])
@pytest.mark.parametrize(("behaviour", "cost"), [(say("hi"), 0.02), (refuse(400), 0)])
@pytest.mark.parametrize("stream", [False, True])
def test_an_async_client_settles_with_a_remote_store_off_the_loop(
    provider, stage, monkeypatch, kind, behaviour, cost, stream
):
    stage.spend_run, threads, settle = 1.0, [], spend.settle
    provider.on("m", behaviour)
    monkeypatch.setattr(open_store(stage.home).db, "remote", True)
    monkeypatch.setattr(spend, "settle", lambda *args: threads.append(threading.get_ident()) or settle(*args))

    with suppress(openai.BadRequestError, anthropic.BadRequestError):
        chat(govern(connect(kind, provider), price=PRICE), stream=stream)

    assert len(threads) == 1 and threading.get_ident() not in threads
    assert is_all_free(stage, 1 - cost)


def test_a_call_cancelled_while_it_takes_its_hold_gives_it_back(provider, stage, monkeypatch):
    stage.spend_run, hold = 1.0, spend.hold
    monkeypatch.setattr(open_store(stage.home).db, "remote", True)

    async def main():
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        with monkeypatch.context() as patch:
            patch.setattr(spend, "hold", lambda *args: loop.call_soon_threadsafe(task.cancel) and hold(*args))
            async with govern(connect(openai.AsyncOpenAI, provider), price=PRICE) as client:
                await client.chat.completions.create(model="m", messages=HELLO, max_tokens=10)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())

    assert not provider.requests and is_all_free(stage, 1)


@EACH_CLIENT
def test_messages_from_an_iterator_are_priced_and_sent_whole_on_every_try(provider, stage, kind):
    stage.spend_run = 1.0
    provider.on("m", refuse(500), say("hi"))

    def ask(text):
        client = govern(connect(kind, provider), price=PRICE, base=0)
        chat(client, messages=iter([{"role": "user", "content": text}]))

    with pytest.raises(headway.PermanentError, match="spend cap"):
        ask("Hello " * 200)
    active_stage.set(None)
    ask("Hello")

    assert [request.body["messages"] for request in provider.requests] == [HELLO] * 2


SEARCH = {"type": "web_search_20250305", "name": "web_search"}


@pytest.mark.parametrize(
    ("tool", "complaint"),
    [
        (SEARCH, "max_uses"),
        ({**SEARCH, "max_uses": 5}, r"could cost \$1\.0"),
        ({"type": "code_execution_20250825", "name": "code_execution"}, "Nothing limits"),
    ],
)
def test_a_cap_refuses_a_providers_tool_that_could_pass_it(provider, stage, tool, complaint):
    stage.spend_run = 1.0

    with pytest.raises(headway.PermanentError, match=complaint):
        chat(govern(connect(anthropic.Anthropic, provider), price={"input": 1, "output": 1}), tools=[tool])

    assert not provider.requests


def test_web_searches_are_part_of_the_cost(provider, stage):
    stage.spend_run, usage = 10.0, {"input_tokens": 1000, "output_tokens": 0}
    searched = {**usage, "server_tool_use": {"web_search_requests": 3}}
    message = {"content": [], "stop_reason": "end_turn", "usage": searched}
    response = {"status": "completed", "output": [{"type": "web_search_call"}] * 2, "usage": usage}
    provider.on("*", *(respond(json.dumps(body), "application/json") for body in (message, response)))

    claude = govern(connect(anthropic.Anthropic, provider), price={"input": 3, "output": 15})
    chat(claude, tools=[{**SEARCH, "max_uses": 3}])
    govern(connect(openai.OpenAI, provider)).responses.create(
        model="gpt-4o", input="Hello", tools=[{"type": "web_search"}], max_tool_calls=2
    )

    assert [call.cost_usd for call in logged_calls(stage)] == pytest.approx([0.033, 0.0225])
