"""`govern` keeps what a client was built with, and adds fallback."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
import threading
from importlib import import_module

import anthropic
import openai
import pytest

import headway
import headway.testing
from headway import govern
from tests.models.pipelines import calls_of, logged_calls, run
from tests.models.provider import disconnect, drip, hang, refuse, say
from tests.models.test_govern import EACH_CLIENT, HELLO, PRICE, chat, connect, stage  # noqa: F401

ANSWER = {
    "choices": [{"message": {"content": "mocked"}, "finish_reason": "stop"}],
    "content": [{"type": "text", "text": "mocked"}],
    "stop_reason": "end_turn",
}


def http_of(kind):
    """Return the HTTP library that the SDK of this client is built on."""
    sdk = import_module(kind.__module__.partition(".")[0])
    return import_module(sdk.DefaultHttpxClient.__mro__[-2].__module__.partition(".")[0])


def mocked(kind, seen, *statuses, **options):
    httpx, statuses = http_of(kind), list(statuses)

    def answer(request):
        seen.append(request)
        status = statuses.pop(0) if statuses else 200
        return httpx.Response(status, json={key: ANSWER[key] for key in keys} if status == 200 else {})

    keys = ["choices"] if "OpenAI" in kind.__name__ else ["content", "stop_reason"]
    client = httpx.AsyncClient if "Async" in kind.__name__ else httpx.Client
    return client(transport=httpx.MockTransport(answer), **options)


@EACH_CLIENT
@pytest.mark.parametrize("given", ["at first", "later"])
def test_every_try_goes_through_the_clients_own_http_client(provider, kind, given):
    seen, original = [], connect(kind, provider)
    own = mocked(kind, seen, 500, headers={"team": "blue"}, auth=("me", "secret"))
    if given == "at first":
        client = govern(original.with_options(http_client=own), base=0).with_options(timeout=7)
    else:
        client = govern(original, base=0).with_options(http_client=own, timeout=7)

    assert "mocked" in str(chat(client)) and not provider.requests
    assert [(each.headers["team"], each.extensions["timeout"]["read"]) for each in seen] == [("blue", 7)] * 2
    assert seen[0].headers["authorization"].startswith("Basic ")
    with pytest.raises(TypeError, match="transport of its own"):
        pickle.dumps(client)


@EACH_CLIENT
def test_a_lost_connection_and_the_clients_own_timeout_raise_the_sdks_errors(provider, kind):
    provider.on("m", disconnect, disconnect, hang)

    with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)) as raised:
        chat(govern(connect(kind, provider), attempts=2, base=0))
    with pytest.raises((openai.APITimeoutError, anthropic.APITimeoutError)):
        chat(govern(connect(kind, provider), attempts=1), timeout=0.2)

    assert headway.classify(raised.value).kind == "network" and len(provider.requests) == 3


@EACH_CLIENT
def test_a_lasting_error_inside_a_200_is_raised(provider, kind):
    provider.on("m", refuse(200, "Invalid API key", code="authentication_error"))

    with pytest.raises(headway.HeadwayError, match="Invalid API key"):
        chat(govern(connect(kind, provider)))


@EACH_CLIENT
@pytest.mark.parametrize(("failure", "stream"), [(refuse(500), False), (say("Half", stop=None), True)])
def test_it_falls_back_without_its_key_and_the_program_sees_one_reply(provider, kind, failure, stream):
    provider.on("m", failure)
    spare = provider.entry(f"{'openai' if 'OpenAI' in kind.__name__ else 'anthropic'}/spare", say("okay"))

    reply = str(chat(govern(connect(kind, provider), models=[spare]), stream=stream))

    assert "ok" in reply and "'Ha'" not in reply
    assert [request.body["model"] for request in provider.requests] == ["m", "spare"]
    assert "test" not in str(provider.requests[1].headers)


def test_an_entry_that_hangs_leaves_a_blocking_client_time_to_fall_back(provider):
    provider.on("m", hang)
    chain = [provider.entry("openai/m", timeout="200ms"), provider.entry("openai/spare", say("okay"))]

    assert "okay" in str(chat(govern(connect(openai.OpenAI, provider), models=chain)))


def test_a_stream_comes_as_it_is_sent_and_closing_it_hangs_up(provider, stage):  # noqa: F811
    hung_up = threading.Event()

    async def watched(request, http):
        try:
            await drip(request, http)
        finally:
            hung_up.set()

    provider.on("m", watched)
    completions = govern(connect(openai.OpenAI, provider)).chat.completions

    with completions.create(model="m", messages=HELLO, stream=True) as stream:
        assert next(stream).choices[0].delta.content == "."

    assert hung_up.wait(30) and [call.status for call in logged_calls(stage)] == ["FAILED"]


def test_a_blocking_client_works_inside_a_running_loop_and_after_a_fork(provider):
    client = govern(connect(openai.OpenAI, provider))

    async def in_a_notebook():
        return chat(client)

    assert "fine" in str(asyncio.run(in_a_notebook()))
    if (child := os.fork()) == 0:
        try:
            with headway.deadline("30s"):
                chat(govern(connect(openai.OpenAI, provider)))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert len(provider.requests) == 2


def test_other_paths_work_and_an_upload_is_sent_whole_each_time(provider):
    received = []

    async def store(request, http):
        received.append(await http.read())
        return await (refuse(500) if len(received) == 1 else say("hi"))(request, http)

    provider.on("*", store)
    reading, writing = os.pipe()
    os.write(writing, b"pelican")
    os.close(writing)

    with open(reading, "rb") as pipe:
        govern(connect(openai.OpenAI, provider), base=0).files.create(file=("a", pipe), purpose="batch")

    assert [b"pelican" in body for body in received] == [True, True]


def test_outside_a_stage_it_needs_no_home(provider, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "file/home"))

    assert "fine" in str(chat(govern(connect(openai.OpenAI, provider))))


def test_anthropics_credentials_outlive_a_copy(provider):
    def credentials(**_):
        return anthropic.AccessToken(token="fetched", expires_at=None)

    chat(govern(anthropic.Anthropic(base_url=provider.url, credentials=credentials)).with_options(timeout=9))

    assert provider.requests[0].headers["authorization"] == "Bearer fetched"


def test_azure_keeps_its_address_and_key_and_is_metered(provider, stage):  # noqa: F811
    stage.spend_run = 1.0
    azure = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="azure", api_version="2026-01-01")

    chat(govern(azure, price=PRICE).with_options(timeout=9), stream=True)

    (request,) = provider.requests
    assert (request.path, request.headers["api-key"]) == ("/openai/deployments/m/chat/completions", "azure")
    assert [call.cost_usd for call in logged_calls(stage)] == [pytest.approx(0.02)]


def cloud_client(cloud, provider):
    async def answer(request, http):
        request.path = "/messages"
        return await say("hi")(request, http)

    provider.on("*", answer)
    if cloud == "vertex":
        return anthropic.AnthropicVertex(base_url=provider.url, region="r", project_id="p", access_token="t")
    return anthropic.AnthropicBedrock(base_url=provider.url, api_key="k", aws_region="us-east-1")


@pytest.mark.parametrize(("cloud", "stream"), [("vertex", False), ("vertex", True), ("bedrock", False)])
def test_a_cloud_gets_the_request_that_its_sdk_built_and_is_metered(provider, stage, cloud, stream):  # noqa: F811
    stage.spend_run, original = 1.0, cloud_client(cloud, provider)

    for client in (original, govern(original, price=PRICE)):
        chat(client, stream=stream)

    bare, governed = provider.requests
    assert governed.body == bare.body and governed.headers.keys() == bare.headers.keys()
    assert [(call.model, call.cost_usd) for call in logged_calls(stage)] == [
        ("anthropic/m", pytest.approx(0.02))
    ]


def test_a_limit_is_lowered_for_vertex_and_a_signed_request_is_refused_instead(provider, stage):  # noqa: F811
    stage.spend_run, price = 1.0, {"input": 0, "output": 100}
    signed = connect(openai.OpenAI, provider).with_options(
        default_headers={"Authorization": "AWS4-HMAC-SHA256"}
    )

    with pytest.raises(headway.PermanentError, match="signed request"):
        chat(govern(signed, price=price), max_tokens=20_000)
    chat(govern(cloud_client("vertex", provider), price=price), max_tokens=20_000)

    (request,) = provider.requests
    assert request.body.keys() == {"anthropic_version", "messages", "max_tokens"}
    assert request.body["max_tokens"] <= 10_000


@pytest.mark.parametrize("keys", [{}, {"spend": {"run": 1}}], ids=["no gateway", "gateway"])
def test_a_modules_client_is_relayed_once_in_a_process_stage(provider, tmp_path, monkeypatch, keys):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    provider.on("m", refuse(500), say("hi"))
    (tmp_path / "asking.py").write_text(
        "import headway, openai\n"
        "client = headway.govern(openai.OpenAI(), base=0, price={'input': 1, 'output': 1})\n"
        "def ask():\n"
        f"    client.chat.completions.create(model='m', messages={json.dumps(HELLO)}, max_tokens=5)\n"
    )

    record = run(tmp_path, {"ask": {"call": "asking:ask"}}, **keys)

    assert calls_of(record.stages["ask"]) == [[("openai/m", "server_error"), ("openai/m", "ok")]]
    assert [request.path for request in provider.requests] == ["/v1/chat/completions"] * 2


def test_it_falls_back_to_its_stages_own_models(provider):
    provider.on("m", refuse(500))
    client, pipeline = govern(connect(openai.OpenAI, provider)), headway.Pipeline("own", deadline="2m")

    @pipeline.stage(models=[provider.entry("openai/spare", say("okay"))])
    def ask() -> None:
        client.chat.completions.create(model="m", messages=HELLO)

    assert calls_of(pipeline.run().stages["ask"]) == [[("openai/m", "server_error"), ("openai/spare", "ok")]]


UNDER_GEVENT = """
from gevent import monkey; monkey.patch_all()
import sys, gevent, headway, openai
create = headway.govern(openai.OpenAI(base_url=sys.argv[1], api_key="k")).chat.completions.create
ask = lambda stream: list(create(model="m", messages=[], stream=stream))
gevent.joinall([gevent.spawn(ask, stream) for stream in (False, True, True)], raise_error=True)
headway.Models([{"model": "openai/m", "base_url": sys.argv[1]}]).ask("Hello")
ask(False)
"""


def test_a_program_that_leaves_a_stream_open_exits_quietly(provider):
    provider.on("m", drip)
    script = (
        "import sys, headway, openai\n"
        "client = headway.govern(openai.OpenAI(base_url=sys.argv[1], api_key='k'))\n"
        "next(stream := client.chat.completions.create(model='m', messages=[], stream=True))"
    )

    ended = subprocess.run([sys.executable, "-c", script, provider.url], capture_output=True, timeout=60)

    assert (ended.returncode, ended.stderr) == (0, b"")


def test_under_gevent_calls_overlap_and_leave_no_loop_running(provider):
    pytest.importorskip("gevent")

    subprocess.run([sys.executable, "-c", UNDER_GEVENT, provider.url], check=True, timeout=120)

    assert len(provider.requests) == 5


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
def test_under_headway_testing_its_waits_are_virtual(kind):
    pipeline = headway.Pipeline("tested", deadline="100h")

    def create():
        client = govern(kind(api_key="k", http_client=mocked(kind, [], 500)), base="1h", cap="1h")
        return client.chat.completions.create(model="m", messages=HELLO)

    async def ask_async() -> str:
        return (await create()).choices[0].message.content

    def ask() -> str:
        return create().choices[0].message.content

    pipeline.stage(ask if kind is openai.OpenAI else ask_async)

    record = headway.testing.run(pipeline)

    assert (record.output, [each.error for each in record.stages.values()]) == ("mocked", [None])


def test_a_client_whose_copy_hides_its_http_client_is_refused():
    class Fixed(openai.OpenAI):
        def copy(self, **_):
            return self

    with pytest.raises(headway.UsageError, match="cannot find the http_client"):
        govern(Fixed(api_key="k"))
    with pytest.raises(headway.UsageError, match="an agent"):
        govern(openai.OpenAI(api_key="k"), models=[{"agent": "claude"}])
