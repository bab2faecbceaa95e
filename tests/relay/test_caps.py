import asyncio
import json
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from headway.models.relay.messages import Request
from tests.models.provider import hang, refuse, respond, say
from tests.relay.program import (
    KEY,
    PATHS,
    PER_TOKEN,
    entry_for,
    eventually,
    in_stage,
    relay_for,
    request_to,
    whole,
)

LIMITS = {"chat": "max_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}
each_api = pytest.mark.parametrize("api", PATHS)


def send_all(requests, cap, *, at_once=False, price=PER_TOKEN, **options):
    """The responses, the relay and the run's record."""

    async def work(stage):
        relay = relay_for(stage, price=price, **options)
        sends = (whole(relay, request) for request in requests)
        return await asyncio.gather(*sends) if at_once else [await each for each in sends], relay

    (responses, relay), record = in_stage(work, cap)
    return responses, relay, record


def using_nearly_its_limit(served):
    async def behave(request, http):
        limit = next(request.body[field] for field in LIMITS.values() if field in request.body)
        served.append(20 + limit - 1)
        return await say("fine", tokens=(20, limit - 1), delay=0.005)(request, http)

    return behave


@each_api
@pytest.mark.parametrize("limit", [None, 50, 1_000_000])
def test_two_hundred_calls_at_once_never_pass_a_cap(provider, api, limit):
    provider.on("own", using_nearly_its_limit(served := []))
    fields = {LIMITS[api]: limit} if limit else {}
    requests = [request_to(provider, api, stream=n % 2 == 0, user=str(n), **fields) for n in range(200)]

    responses, relay, record = send_all(requests, 5.0, at_once=True)

    assert 4.0 < sum(served) / 1000 <= 5.0
    assert record.cost_usd == pytest.approx(sum(served) / 1000)
    refused = [each for each in responses if each.status != 200]
    assert {each.status for each in refused} == {402} and len(refused) == 200 - len(served)
    assert relay.refusal.kind == "spend" and "spend cap" in json.loads(refused[0].body)["error"]["message"]


@each_api
@pytest.mark.parametrize("limit", [None, 1_000_000])
def test_a_limit_that_the_cap_cannot_afford_becomes_a_share_so_calls_run_side_by_side(provider, api, limit):
    async def once_three_have_come(request, http):
        await eventually(lambda: len(provider.requests) == 3)
        return await say("fine")(request, http)

    provider.on("own", once_three_have_come)
    request = request_to(provider, api, **({LIMITS[api]: limit} if limit else {}))

    responses, _, _ = send_all([request] * 3, 10.0, at_once=True)

    assert [each.status for each in responses] == [200] * 3
    assert all(2000 < each.body[LIMITS[api]] <= 2500 for each in provider.requests)


@pytest.mark.parametrize(("limit", "status"), [(100, 200), (None, 402), (1_000_000, 402)])
def test_reaching_our_limit_is_a_refusal_and_reaching_the_programs_own_is_an_answer(provider, limit, status):
    provider.on("own", say("Half", stop="length"))

    [response], _, record = send_all([request_to(provider, max_tokens=limit)], 10.0)

    assert (response.status, len(provider.requests), record.cost_usd) == (status, 1, pytest.approx(0.015))


def test_a_budget_for_thinking_stays_below_a_lowered_limit(provider):
    thinking = {"type": "enabled", "budget_tokens": 31_999}

    send_all([request_to(provider, "messages", max_tokens=32_000, thinking=thinking)], 20.0)

    sent = provider.requests[0].body
    assert 1024 <= sent["thinking"]["budget_tokens"] < sent["max_tokens"] <= 5000


def test_a_model_that_refuses_the_limit_that_we_added_gets_a_lower_one(provider):
    provider.on("own", refuse(400, "max_tokens is too large. This model supports at most 8192"), say("fine"))

    responses, _, _ = send_all([request_to(provider)] * 2, 1000.0)

    assert [each.status for each in responses] == [200, 200]
    assert [each.body["max_tokens"] for each in provider.requests] == [16_384, 4096, 4096]


@pytest.mark.parametrize(
    "said",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 22653 tokens "
        "(6269 in the messages, 16384 in the completion).",
        "max_tokens=16384 cannot be greater than max_model_len=8192.",
    ],
)
def test_a_limit_that_we_added_is_left_out_where_the_context_has_less_room(provider, said):
    provider.on("own", refuse(400, said), say("Until the context was full", stop="length"), say("fine"))

    responses, _, _ = send_all([request_to(provider)] * 2, 1000.0)

    assert [each.status for each in responses] == [200, 200]
    assert [each.body.get("max_tokens") for each in provider.requests] == [16_384, None, 16_384]


def test_a_prompt_that_is_too_long_by_itself_gets_the_providers_error(provider):
    provider.on("own", refuse(400, "The prompt and max_tokens exceed the context length."))

    [response], _, _ = send_all([request_to(provider)], 1000.0)

    assert (response.status, len(provider.requests)) == (400, 2)


@pytest.mark.parametrize(("cap", "would_help"), [(10.0, True), (1000.0, False)])
def test_raising_the_cap_is_advised_only_where_it_would_lengthen_the_reply(provider, cap, would_help):
    provider.on("own", say("Half", stop="length"))

    _, relay, _ = send_all([request_to(provider)], cap)

    assert "max_tokens" in relay.refusal.message
    assert ("Raise the cap" in relay.refusal.message) is would_help


def test_a_long_conversation_is_held_by_its_last_count_and_new_bytes(provider):
    """Each turn adds 4,000 bytes and 100 tokens. By bytes alone, the cap would refuse the fourth."""

    async def counting(request, http):
        return await say("fine", tokens=(100 * len(request.body["messages"]), 1))(request, http)

    provider.on("own", counting)
    turns = [{"role": "user", "content": f"{n}" * 4000} for n in range(10)]
    marked = [[*turns[:n], {**turns[n], "cache_control": {"type": "ephemeral"}}] for n in range(10)]
    stranger = [{"role": "user", "content": "x" * 16_000}]
    requests = [request_to(provider, "messages", messages=each, max_tokens=9) for each in (*marked, stranger)]

    responses, _, _ = send_all(requests, 15.0)

    assert [each.status for each in responses] == [200] * 10 + [402]


def test_a_previous_response_is_held_by_its_own_count_only_if_it_was_seen(provider):
    ids = (None, "resp_1", "resp_from_elsewhere")
    requests = [request_to(provider, "responses", previous_response_id=each, input=str(each)) for each in ids]

    assert [each.status for each in send_all(requests, 5.0)[0]] == [200, 200, 402]


def test_a_refused_call_goes_to_a_free_fallback(provider, other):
    free = entry_for(other, "chat", price={"input": 0, "output": 0})

    [response], relay, _ = send_all([request_to(provider)], 0.001, models=[free])

    assert (response.status, relay.refusal, provider.requests) == (200, None, [])
    assert "max_tokens" not in other.requests[0].body


@pytest.mark.parametrize("cap", [None, 1.0])
def test_embeddings_are_priced_free_paths_pass_and_the_rest_are_refused_under_a_cap(provider, cap):
    provider.on("*", respond(b'{"data": [], "usage": {"prompt_tokens": 7}}', "application/json"))
    like = request_to(provider)
    paths = ("/embeddings", "/messages/count_tokens", "/images/generations", "/batches")
    listing = Request(sdk="openai", base_url=like.base_url, method="GET", path="/models")

    responses, _, record = send_all([listing, *(replace(like, path=path) for path in paths)], cap)

    assert [each.status for each in responses] == [200] * 3 + [402 if cap else 200] * 2
    assert (len(provider.requests), record.cost_usd) == (3 if cap else 5, pytest.approx(0.007))


def test_a_model_of_unknown_price_is_refused_unless_an_entry_gives_it_one(provider):
    priced = provider.entry("openai/own", price={"input": 1000, "output": 1000})

    [unpriced], _, _ = send_all([request_to(provider)], 1.0, price=None)
    [answered], _, record = send_all([request_to(provider)], 1.0, price=None, chain=[priced])

    assert (unpriced.status, answered.status, record.cost_usd) == (402, 200, pytest.approx(0.015))


def test_no_key_reaches_the_store(provider, other, monkeypatch, home):
    monkeypatch.setenv("SPARE", spare_key := "spare-key-0123456789")
    provider.on("own", refuse(500, f"No luck with {KEY}"))
    spare = entry_for(other, "chat", refuse(429, f"{spare_key} is over its quota"), api_key_env="SPARE")
    request = replace(request_to(provider), query=f"key={KEY}")

    _, relay, record = send_all([request], None, models=[spare])

    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    everything = stored + f"{record} {relay.gave_up}".encode()
    assert b"No luck with ***" in stored
    assert KEY.encode() not in everything and spare_key.encode() not in everything


def test_conversations_that_end_in_the_same_words_are_told_apart(provider):
    def turns(topic, count):
        opening = [{"role": "user", "content": f"{topic}{n}" * 2000} for n in range(count)]
        return request_to(provider, messages=[*opening, {"role": "user", "content": "Go on"}], max_tokens=9)

    responses, _, _ = send_all([turns(topic, count) for count in (1, 2, 3) for topic in "ab"], 5.0)

    assert [each.status for each in responses] == [200] * 6


def test_any_value_in_a_field_that_the_relay_reads_gets_a_response(provider, other):
    fields = (
        *("model", "messages", "input", "stream", "stream_options", "max_tokens", "max_output_tokens", "n"),
        *("thinking", "tools", "prompt", "tool_choice", "previous_response_id", "service_tier", "modalities"),
        *("prediction", "context_management", "system"),
    )
    values = [None, True, -1, 10**30, 1.5, "", "\ud83d", "x" * 5000, [], [1], [{"type": []}], {"type": {}}]
    provider.on("*", refuse(401))
    spares = [other.entry(name, price={"input": 1, "output": 1}) for name in ("ollama/m", "anthropic/m")]
    other.on("*", refuse(401))
    choose = random.Random(1).choice
    requests = [
        request_to(provider, choose([*PATHS]), **{field: value}) for field in fields for value in values
    ]

    responses, _, _ = send_all(requests, 1000.0, models=spares, attempts=1)

    assert {each.status for each in responses} == {400, 401, 402}


def test_a_request_that_its_client_hung_up_on_counts_its_worst_case_and_is_not_shown_as_free(provider):
    provider.on("own", say("fine"), hang)
    request = request_to(provider, max_tokens=500)

    async def work(stage):
        relay = relay_for(stage, price=PER_TOKEN)
        await whole(relay, request)
        sending = asyncio.create_task(whole(relay, request))
        await eventually(lambda: len(provider.requests) == 2)
        sending.cancel()
        await asyncio.wait([sending])
        provider.on("own", say("fine"))
        await whole(relay, request)

    in_stage(work, 1.0)

    assert provider.requests[-1].body["max_tokens"] < 500
    shown = subprocess.run([sys.executable, "-m", "headway", "show", "last"], capture_output=True, text=True)
    assert "cost at least $0.0300" in shown.stdout
