"""Where a request goes, with which key, and what the program is told when it fails."""

import asyncio
import json

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from headway.models.relay.messages import Request
from tests.models.conftest import clock  # noqa: F401
from tests.models.provider import disconnect, refuse, respond, say
from tests.relay.program import KEY, PATHS, entry_for, frames, relay_for, request_to, send, stream, whole

each_api = pytest.mark.parametrize("api", PATHS)
any_text = st.text(st.characters(exclude_categories=()), max_size=8)  # Halves of surrogate pairs too.
any_json = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | any_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(any_text, inner, max_size=3),
    max_leaves=6,
)
unknown_fields = st.dictionaries(any_text.map("x_{}".format), any_json, max_size=3)


@settings(max_examples=80, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    api=st.sampled_from(list(PATHS)),
    asked=unknown_fields,
    answered=unknown_fields,
    mode=st.sampled_from(["whole", "held", "live"]),
    falls_back=st.booleans(),
    line_end=st.sampled_from([b"\n", b"\r\n"]),
    piece=st.integers(7, 400),
)
def test_what_passes_through_is_unchanged(
    provider, other, api, asked, answered, mode, falls_back, line_end, piece
):
    extra = json.dumps({"x": 1.50, **answered}).encode()[1:-1]
    if mode == "whole":
        ending = {"chat": '"choices": [{"finish_reason": "stop"}]', "messages": '"stop_reason": "end_turn"'}
        reply = b"{%b,\n %b}" % (ending.get(api, '"status": "completed"').encode(), extra)
        answer = respond(reply, "application/json")
    else:
        events = [b": a comment\n\n", b'event: new\ndata: {"type": "new"}\n\n', *frames(api)]
        reply = b"".join(events).replace(b"data: {", b"data: {%b, " % extra).replace(b"\n", line_end)
        answer = stream(*(reply[at : at + piece] for at in range(0, len(reply), piece)))
        asked |= {"stream": True, "stream_options": {"include_usage": True}}
    provider.on("own", refuse(401) if falls_back else answer)
    request = request_to(provider, api, **asked)
    request = replace(request, query="a=%2F+b", headers={**request.headers, "X-Mine": "1"})

    response = send(relay_for(models=[entry_for(other, api, answer)], live=mode == "live"), request)

    got = provider.requests[-1]
    assert (response.status, response.body) == (200, reply)
    assert (got.data, got.headers["x-mine"], got.path) == (request.body, "1", "/v1" + PATHS[api])
    assert not falls_back or other.requests[-1].body == json.loads(request.body) | {"model": "spare"}


@each_api
def test_each_key_goes_only_to_its_own_provider(provider, other, monkeypatch, api):
    monkeypatch.setenv("SPARE_KEY", "spare-key-0123456789")
    provider.on("own", refuse(500))
    spare = entry_for(other, api, refuse(401, "Bad key spare-key-0123456789"), api_key_env="SPARE_KEY")
    request = request_to(provider, api)
    headers = {**request.headers, "Cookie": KEY, "X-Anything": KEY}

    response = send(relay_for(models=[spare]), replace(request, headers=headers, query=f"key={KEY}"))

    assert KEY in str(provider.requests) and "spare-key" not in str(provider.requests)
    assert "spare-key" in str(other.requests) and KEY not in str(other.requests)
    assert "spare-key" not in str(response)


def test_a_redirect_is_neither_followed_nor_taken_from_a_fallback(provider, other):
    moved = refuse(307, headers={"location": f"{other.url}/elsewhere"})
    provider.on("own", disconnect)

    response = send(relay_for(models=[entry_for(other, "chat", moved)], attempts=1), request_to(provider))

    assert (response.status, "location" in response.headers, len(other.requests)) == (502, False, 1)


@each_api
@pytest.mark.parametrize("outage", [refuse(500, "Down"), refuse(529, "Overloaded"), disconnect])
def test_an_outage_gets_the_retrys_attempts_however_often_the_client_asks(provider, api, outage):
    provider.on("own", outage)
    relay = relay_for(attempts=5)

    responses = [send(relay, request_to(provider, api)) for _ in range(30)]

    assert len(provider.requests) == 5
    assert {(each.status >= 500, each.headers["x-should-retry"]) for each in responses} == {(True, "false")}
    assert json.loads(responses[-1].body)["error"]["message"] and relay.gave_up


def test_a_client_that_backs_off_is_remembered_and_one_that_comes_back_later_is_not(provider, clock):  # noqa: F811
    provider.on("own", refuse(500))
    relay, counts = relay_for(attempts=1), []

    for gap in (0, 2, 4, 8, 16, 32, 300):
        clock.now += gap
        send(relay, request_to(provider))
        counts.append(len(provider.requests))
    send(relay, request_to(provider, user="another request"))

    assert (counts, len(provider.requests)) == ([1, 1, 1, 1, 1, 1, 2], 3)


def test_an_open_breaker_sends_requests_straight_to_the_fallback(provider, other):
    provider.on("own", refuse(500))
    relay = relay_for(models=[entry_for(other, "chat")])

    statuses = {send(relay, request_to(provider, user=str(n))).status for n in range(6)}

    assert (statuses, len(provider.requests), len(other.requests)) == ({200}, 3, 6)


def test_a_request_that_the_provider_calls_wrong_is_the_programs_to_see(provider, other):
    provider.on("own", refuse(400, "temperature is too high", headers={"x-request-id": "7"}))

    response = send(relay_for(models=[entry_for(other, "chat")]), request_to(provider))

    assert (response.status, response.headers["x-request-id"], other.requests) == (400, "7", [])
    assert json.loads(response.body)["error"]["message"] == "temperature is too high"


@pytest.mark.parametrize(("asked", "sent_on"), [("a", ["b"]), ("b", ["c"]), ("c", []), ("unlisted", [])])
def test_the_pipelines_chain_is_a_fallback_only_for_the_models_in_it(provider, other, asked, sent_on):
    provider.on("*", refuse(500))
    chain = [(provider if name == asked else other).entry(f"openai/{name}") for name in "abc"]

    send(relay_for(chain=chain, attempts=1), request_to(provider, model=asked))

    assert ([each.body["model"] for each in other.requests], len(provider.requests)) == (sent_on, 1)


def turn(*parts):
    return [{"role": "assistant", "content": list(parts)}]


@pytest.mark.parametrize(
    ("api", "spare", "fields", "serves"),
    [
        ("chat", "anthropic/m", {"n": 1}, True),
        ("chat", "anthropic/m", {"response_format": {"type": "json_object"}}, False),
        ("chat", "anthropic/m", {"tools": [{"function": {"name": "f", "strict": True}}]}, False),
        ("chat", "ollama/m", {"tool_choice": "auto"}, True),
        ("chat", "ollama/m", {"tool_choice": "required"}, False),
        ("chat", "openai/gpt-5-pro", {}, False),
        ("chat", "openai/m", {"messages": turn({"type": "file", "file": {"file_id": "f"}})}, False),
        ("chat", "openai/m", {"messages": turn({"type": "text", "text": '"file_id": "thinking"'})}, True),
        ("responses", "gemini/m", {}, False),
        ("responses", "openai/m", {"previous_response_id": "resp_1"}, False),
        ("responses", "openai/m", {"input": [{"type": "reasoning", "encrypted_content": "x"}]}, False),
        ("responses", "openai/m", {"reasoning": {"effort": "low"}}, True),
        ("messages", "openai/m", {}, False),
        ("messages", "ollama/m", {"thinking": {"type": "adaptive"}}, True),
        ("messages", "anthropic/m", {"messages": turn({"type": "thinking", "signature": "x"})}, False),
        ("messages", "anthropic/m", {"messages": turn({"type": "tool_use", "input": {"file_id": 1}})}, True),
    ],
)
def test_an_entry_is_asked_only_if_it_can_serve_the_request_as_it_is(
    provider, other, api, spare, fields, serves
):
    provider.on("own", refuse(500))

    response = send(relay_for(models=[other.entry(spare)], attempts=1), request_to(provider, api, **fields))

    assert (response.status, len(other.requests)) == ((200, 1) if serves else (500, 0))
    assert all(request.path == "/v1" + PATHS[api] for request in other.requests)


def test_state_may_go_to_another_model_of_the_same_provider(provider):
    provider.on("own", refuse(500))
    request = request_to(provider, "responses", previous_response_id="resp_1")

    assert send(relay_for(models=[provider.entry("openai/spare")]), request).status == 200


def test_a_fallback_gets_its_own_params_and_name_for_the_limit(provider, other):
    provider.on("own", refuse(500))
    spare = other.entry("openai/gpt-5", params={"temperature": None, "top_p": 0.5})

    send(relay_for(models=[spare]), request_to(provider, max_tokens=9, temperature=0))

    sent = other.requests[0].body
    assert sent == {"model": "gpt-5", "messages": sent["messages"], "max_completion_tokens": 9, "top_p": 0.5}


@each_api
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"model": 7}', b"[" * 100_000, b"\xff"], ids=range(6))
def test_a_malformed_request_gets_an_error_in_the_providers_form_and_is_not_sent(provider, api, body):
    response = send(relay_for(), replace(request_to(provider, api), body=body))

    error = json.loads(response.body)
    assert (response.status, error["error"]["type"], provider.requests) == (400, "invalid_request_error", [])
    assert error.get("type") == ("error" if api == "messages" else None)


def test_another_path_is_retried_and_then_passed_on_unread(provider):
    download = bytes(range(256)) * 20_000
    provider.on("*", refuse(503), respond(download, "application/octet-stream"))
    request = Request(
        sdk="openai", base_url=f"{provider.url}/v1?v=1", method="GET", path="/files/1", query="a=b"
    )

    response = send(relay_for(), request)

    assert (response.status, response.body == download) == (200, True)
    assert [each.query for each in provider.requests] == ["v=1&a=b"] * 2


def test_an_unmetered_request_is_sent_once_and_its_error_is_left_alone(provider):
    provider.on("own", refuse(500))

    response = send(relay_for(), replace(request_to(provider), metered=False))

    assert (response.status, "x-should-retry" in response.headers, len(provider.requests)) == (500, False, 1)


def test_a_compressed_reply_is_read_and_a_cookie_is_not_kept(provider):
    async def compressed(request, http):
        response = await say("fine")(request, http)
        response.enable_compression(web.ContentCoding.gzip)
        response.set_cookie("session", "1")
        return response

    provider.on("own", compressed)

    async def twice():
        return [await whole(relay_for(), request_to(provider)) for _ in range(2)]

    response = asyncio.run(twice())[1]

    assert b'"fine"' in response.body and "content-encoding" not in response.headers
    assert "cookie" not in provider.requests[1].headers


@pytest.mark.parametrize("no_proxy", ["", "example.com,127.0.0.1"])
def test_the_stages_proxy_is_used_upstream(provider, other, no_proxy):
    send(relay_for(environment={"HTTP_PROXY": other.url, "no_proxy": no_proxy}), request_to(provider))

    assert (len(provider.requests), len(other.requests)) == ((1, 0) if no_proxy else (0, 1))
