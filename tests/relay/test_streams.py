import asyncio
import json

import anthropic
import httpx2
import openai
import pytest
from msgspec.structs import replace

from tests.models.provider import fail_in_mid_stream, hang, refuse, say
from tests.relay.program import (
    PATHS,
    entry_for,
    eventually,
    frames,
    relay_for,
    request_to,
    send,
    stream,
    whole,
)

each_api = pytest.mark.parametrize("api", PATHS)


def read_with_sdk(api, body):
    """The events that the provider's own SDK reads from a stream."""
    response = httpx2.Response(200, content=body, headers={"content-type": "text/event-stream"})
    options = {
        "api_key": "k",
        "http_client": httpx2.Client(transport=httpx2.MockTransport(lambda _: response)),
    }
    if api == "messages":
        return list(
            anthropic.Anthropic(**options).messages.create(model="m", messages=[], max_tokens=1, stream=True)
        )
    client = openai.OpenAI(**options)
    if api == "chat":
        return list(client.chat.completions.create(model="m", messages=[], stream=True))
    return list(client.responses.create(model="m", input="", stream=True))


def asking_for_a_stream(provider, api):
    usage = {"stream_options": {"include_usage": True}} if api == "chat" else {}
    return request_to(provider, api, stream=True, **usage)


@each_api
@pytest.mark.parametrize("how", ["cut", "ends early", "error event", "half an event"])
def test_a_stream_that_breaks_midway_falls_back_and_one_whole_reply_is_seen(provider, other, api, how):
    half = frames(api, "The first half")[:3]
    broken = {
        "cut": stream(*half, then="cut"),
        "ends early": stream(*half),
        "error event": fail_in_mid_stream,
        "half an event": stream(*half, half[-1][:30]),
    }
    provider.on("own", broken[how])
    spare = entry_for(other, api, stream(*frames(api, "Whole")))

    response = send(relay_for(models=[spare]), asking_for_a_stream(provider, api))

    assert (response.status, response.body) == (200, b"".join(frames(api, "Whole")))
    assert (len(provider.requests), len(other.requests)) == (1, 1)


@each_api
def test_with_no_fallback_a_broken_stream_is_retried(provider, api):
    provider.on("own", stream(*frames(api)[:3], then="cut"), stream(*frames(api)))

    assert send(relay_for(), asking_for_a_stream(provider, api)).body == b"".join(frames(api))


@each_api
def test_a_reply_is_whole_at_its_last_event_though_the_socket_stays_open(provider, api):
    provider.on("own", stream(*frames(api), then="hang"))

    assert send(relay_for(), asking_for_a_stream(provider, api)).body == b"".join(frames(api))


@each_api
@pytest.mark.parametrize("succeeds", [True, False])
def test_keep_alives_go_out_while_a_stream_is_held_and_an_error_then_is_an_event(provider, api, succeeds):
    seen = []
    start, rest = frames(api, "Secret half")[:3], frames(api, "Secret half")[3:]
    provider.on("own", stream(*start, lambda: len(seen) > 1, *(rest if succeeds else ())))

    async def read():
        response = await relay_for(keep_alive=0.01).send(asking_for_a_stream(provider, api))
        async for chunk in response.chunks:
            seen.append(chunk)

    asyncio.run(read())

    assert b"Secret" not in b"".join(seen[:-1])
    if succeeds:
        assert read_with_sdk(api, b"".join(seen)) == read_with_sdk(api, b"".join(start + rest))
    else:
        with pytest.raises((openai.APIError, anthropic.APIError), match="broke off"):
            read_with_sdk(api, b"".join(seen))


@each_api
def test_a_live_stream_comes_as_it_is_written_and_is_never_sent_twice(provider, other, api):
    seen = []
    provider.on("own", refuse(500), stream(*frames(api)[:3], lambda: seen, then="cut"))
    relay = relay_for(live=True, models=[entry_for(other, api, refuse(500))])

    async def read():
        async for chunk in (await relay.send(asking_for_a_stream(provider, api))).chunks:
            seen.append(chunk)

    asyncio.run(read())

    assert b"".join(seen[:-1]) == b"".join(frames(api)[:3])
    assert (len(provider.requests), len(other.requests)) == (2, 1)
    with pytest.raises((openai.APIError, anthropic.APIError)):
        read_with_sdk(api, b"".join(seen))


@pytest.mark.parametrize("live", [False, True])
def test_usage_is_asked_for_and_a_client_that_did_not_ask_does_not_see_it(provider, live):
    provider.on("own", stream(*frames("chat")))

    response = send(relay_for(live=live), request_to(provider, stream=True))

    assert provider.requests[0].body["stream_options"] == {"include_usage": True}
    assert response.body == b"".join(frame for frame in frames("chat") if b"usage" not in frame)


def test_a_server_that_refuses_the_request_for_usage_is_asked_without_it(provider):
    provider.on("own", refuse(422, "Extra inputs are not permitted: stream_options"), say("fine"))
    relay = relay_for()

    statuses = [send(relay, request_to(provider, stream=True)).status for _ in range(2)]

    assert statuses == [200, 200]
    assert ["stream_options" in request.body for request in provider.requests] == [True, False, False]


@pytest.mark.parametrize("when", ["before the response", "during keep-alives", "live", "not streamed"])
def test_a_client_that_hangs_up_closes_the_upstream_request(provider, when):
    closed = []

    async def behave(request, http):
        try:
            await stream(*frames("chat")[:3], then="hang")(request, http)
        finally:
            closed.append(True)

    provider.on("own", behave)
    relay = relay_for(live=when == "live", keep_alive=0.01 if when == "during keep-alives" else None)

    async def hang_up():
        sending = asyncio.create_task(relay.send(request_to(provider, stream=when != "not streamed")))
        await eventually(lambda: provider.requests)
        if when in ("live", "during keep-alives"):
            await (await sending).chunks.aclose()
        else:
            sending.cancel()
        await eventually(lambda: closed)

    asyncio.run(hang_up())

    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("header", "stall"),
    [
        ("x-stainless-read-timeout", hang),
        ("x-stainless-read-timeout", stream(*frames("chat")[:2], then="hang")),
        ("X-Stainless-Timeout", hang),
    ],
)
def test_keep_alives_do_not_outlast_the_clients_own_timeout(provider, header, stall):
    provider.on("own", stall, say("fine"))
    request = request_to(provider, stream=True)
    request = replace(request, headers={**request.headers, header: "0.5"})

    response = asyncio.run(asyncio.wait_for(whole(relay_for(keep_alive=0.01), request), 30))

    assert response.body.count(b"[DONE]") == 1 and len(provider.requests) > 1


@pytest.mark.parametrize("stated", ["None", "0", "-1", "nan", "inf", ""])
def test_a_stated_timeout_that_is_no_limit_is_ignored(provider, stated):
    request = request_to(provider, stream=True)
    request = replace(request, headers={**request.headers, "x-stainless-read-timeout": stated})

    assert b"[DONE]" in send(relay_for(attempts=1), request).body


@pytest.mark.parametrize(("fair_time", "second"), [(0, "spare"), (3600, "own")])
def test_a_client_that_timed_out_and_repeats_its_request_falls_back(provider, monkeypatch, fair_time, second):
    monkeypatch.setattr("headway.models.relay.program_caller._SHORTEST_STALL", fair_time)
    provider.on("own", hang, say("fine"))
    relay, request = relay_for(models=[entry_for(provider, "chat")]), request_to(provider)

    async def time_out_and_repeat():
        sending = asyncio.create_task(relay.send(request))
        await eventually(lambda: provider.requests)
        sending.cancel()
        await asyncio.wait([sending])
        return [(await relay.send(request)).status for _ in range(2)]

    assert asyncio.run(time_out_and_repeat()) == [200, 200]
    assert [each.body["model"] for each in provider.requests] == ["own", second, "own"]


def test_a_failure_names_the_entries_that_could_not_be_asked(provider):
    provider.on("own", refuse(500))
    keyless = provider.entry("openai/spare", api_key_env="NOT_SET_ANYWHERE")
    relay = relay_for(models=[keyless, provider.entry("anthropic/other")], attempts=1)

    send(relay, request_to(provider, "responses"))

    assert "openai/spare was passed over: NOT_SET_ANYWHERE is not set" in relay.gave_up.message
    assert "anthropic/other was passed over: It cannot answer requests to /responses" in relay.gave_up.message


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("stop", "requests"), [("length", 1), ("refusal", 1), ("tool_use", 1), ("network_error", 3), ("OTHER", 3)]
)
def test_only_an_ending_that_is_known_to_be_good_is_passed_on(provider, api, streamed, stop, requests):
    provider.on("own", say("Some words", stop=stop))

    response = send(relay_for(), request_to(provider, api, stream=streamed))

    assert (len(provider.requests), response.status) == (requests, 200 if requests == 1 else 502)
    assert requests == 1 or stop.lower() in json.loads(response.body)["error"]["message"]
