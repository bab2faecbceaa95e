"""What the gateway's address serves, and what it refuses."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from aiohttp import web

from headway.models.relay.messages import MAX_BODY_BYTES
from tests.cli.shell import wait_for_file
from tests.gateway.stages import script
from tests.models.pipelines import run
from tests.models.provider import hang, say

CHAT = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
JSON = {"content-type": "application/json", "authorization": "Bearer the-key"}


class OpenStage:
    """A running stage that has told the test its variables, and waits to be let go."""

    def __init__(self, pool, folder):
        tell = 'echo "$OPENAI_BASE_URL $ANTHROPIC_BASE_URL" > told; until [ -e go ]; do sleep 0.02; done'
        self._run = pool.submit(run, folder, {"open": {"run": tell, "gateway": True}})
        self.openai, self.anthropic = wait_for_file("told").split()

    def end(self):
        Path("go").touch()
        return self._run.result()


@pytest.fixture
def stage(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        yield (opened := OpenStage(pool, tmp_path))
        opened.end()


def connect(url):
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60))


def send(url, body=CHAT, headers=JSON, method="POST", target=None):
    with connect(url) as connection:
        connection.request(method, target or urlsplit(url).path, body, headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def test_a_request_goes_on_with_its_own_key_and_headers(stage, provider):
    status, reply = send(f"{stage.openai}/chat/completions", headers={**JSON, "x-mine": "kept"})

    assert (status, reply["choices"][0]["message"]["content"]) == (200, "fine")
    [request] = provider.requests
    assert (request.path, request.headers["host"]) == ("/v1/chat/completions", urlsplit(provider.url).netloc)
    assert (request.headers["authorization"], request.headers["x-mine"]) == ("Bearer the-key", "kept")


def test_a_compressed_request_is_read(stage, provider):
    headers = {**JSON, "content-encoding": "gzip"}

    assert send(f"{stage.openai}/chat/completions", gzip.compress(CHAT), headers)[0] == 200
    assert send(f"{stage.openai}/chat/completions", b"not gzip", headers)[0] == 400
    assert len(provider.requests) == 1


def test_an_address_serves_only_its_attempt(stage, provider):
    stage.end()

    status, reply = send(f"{stage.openai}/chat/completions")
    assert status == 410 and "has ended" in reply["error"]["message"]
    status, reply = send(f"{stage.anthropic}/v1/messages")
    assert (status, reply["type"], reply["error"]["type"]) == (410, "error", "invalid_request_error")
    assert provider.requests == []


def test_nothing_else_is_reached_through_it(stage, provider):
    _, token, variable, _ = urlsplit(stage.openai).path.split("/")
    targets = [
        *("/", "/v1/chat/completions", f"/{'0' * len(token)}/{variable}/v1/chat/completions"),
        *(f"/{token}", f"/{token}/v1/chat/completions", f"{provider.url}/v1/chat/completions"),
        *(f"/{token}/{variable}/v1/{up}admin" for up in ("../", "%2e%2E/", "..%2f", "x/..\\")),
    ]

    assert {send(stage.openai, target=target)[0] for target in targets} == {404, 410}
    assert provider.requests == []


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"model": 7}', b"\xff", b""])
def test_a_malformed_request_is_refused_in_the_providers_form(stage, provider, body):
    status, reply = send(f"{stage.anthropic}/v1/messages", body)

    assert (status, reply["type"], reply["error"]["type"]) == (400, "error", "invalid_request_error")
    assert provider.requests == []


def test_a_request_that_is_too_large_is_refused(stage, provider):
    url, packed = f"{stage.anthropic}/v1/messages", gzip.compress(bytes(MAX_BODY_BYTES + 1), 1)

    for status, reply in (
        send(url, b"", {**JSON, "content-length": str(MAX_BODY_BYTES + 1)}),
        send(url, packed, {**JSON, "content-encoding": "gzip"}),
    ):
        assert (status, reply["error"]["type"]) == (413, "request_too_large")
    assert provider.requests == []


def test_bytes_that_are_not_http_are_not_printed(stage, capfd, caplog):
    address = urlsplit(stage.openai)
    with socket.create_connection((address.hostname, address.port)) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nauthorization: the-key\0\r\n\r\n")
        assert b" 400 " in connection.recv(1000)

    assert "the-key" not in capfd.readouterr().err + caplog.text


@pytest.mark.parametrize("ending", ["the client hangs up", "the attempt ends"])
def test_the_upstream_request_is_closed(stage, provider, ending):
    arrived, closed = threading.Event(), threading.Event()

    async def wait_to_be_closed(request, http):
        arrived.set()
        try:
            await hang(request, http)
        finally:
            closed.set()

    provider.on("*", wait_to_be_closed)
    with connect(stage.openai) as connection:
        connection.request("POST", f"{urlsplit(stage.openai).path}/chat/completions", CHAT, JSON)
        assert arrived.wait(60)
        connection.close() if ending == "the client hangs up" else stage.end()
        assert closed.wait(60)

    assert [call.status for call in stage.end().stages["open"].attempts[0].calls] == ["FAILED"]


@pytest.mark.parametrize(("keys", "printed"), [({"gateway": True}, "HELLO 4000"), ({"spend": 1}, "426")])
def test_a_websocket_passes_unless_there_is_a_cap(provider, tmp_path, keys, printed):
    async def shout(request, http):
        await (socket := web.WebSocketResponse()).prepare(http)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.close(code=4000)
        return socket

    provider.on("*", shout)
    code = """
        import aiohttp, asyncio
        async def main():
            async with aiohttp.ClientSession() as session:
                try:
                    socket = await session.ws_connect(os.environ["OPENAI_BASE_URL"] + "/realtime")
                except aiohttp.WSServerHandshakeError as error:
                    return print(error.status, end="")
                await socket.send_str("hello")
                print(*[message.data async for message in socket], socket.close_code, end="")
        asyncio.run(main())
    """

    assert run(tmp_path, {"talk": script(code, **keys)}).output == printed


def test_a_subscription_login_passes_a_cap_unmetered(provider, tmp_path):
    stage = script(env={"OPENAI_API_KEY": "${LOGIN}"})

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOGIN", "sk-ant-oat01-not-a-real-token")
        record = run(tmp_path, {"ask": stage}, spend={"run": 1e-6})

    assert (record.output, record.cost_usd) == ("fine", None)


def test_upstream_bytes_count_as_output(provider, tmp_path):
    async def slowly(request, http):
        whole = (await say("at last")(request, http)).body
        response = web.StreamResponse(headers={"content-type": "application/json"})
        await response.prepare(http)
        for _ in range(50):
            await response.write(b" ")
            await asyncio.sleep(0.05)
        await response.write(whole)
        return response

    provider.on("*", slowly)

    record = run(tmp_path, {"ask": script(gateway=True, idle_timeout="2s", retry={"attempts": 1})})

    assert record.output == "at last"
