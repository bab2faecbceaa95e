"""Errors as the real libraries raise them, both as objects and as the traceback that a command prints."""

import asyncio
import json
import shutil
import socket
import subprocess
import traceback
import urllib.request

import aiohttp
import anthropic
import botocore.config
import botocore.session
import httpx
import httpx2
import openai
import pytest
import requests

from headway import classify
from headway.core.classify import classify_exit
from tests.classify.server import serving


def by_aiohttp(url, timeout):
    async def get():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(url, timeout=aiohttp.ClientTimeout(timeout))

    asyncio.run(get())


def by_botocore(url, timeout):
    config = botocore.config.Config(retries={"max_attempts": 0}, read_timeout=timeout, defaults_mode="legacy")
    keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = botocore.session.Session().create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=url, config=config, **keys
    )
    client.invoke_model(modelId="m", body=b"{}")


def by_sdk(client):
    return lambda url, timeout: client(
        base_url=url, api_key="k", max_retries=0, timeout=timeout
    ).models.list()


CLIENTS = {
    "openai": by_sdk(openai.OpenAI),
    "anthropic": by_sdk(anthropic.Anthropic),
    "httpx": lambda url, timeout: httpx.get(url, timeout=timeout).raise_for_status(),
    "httpx2": lambda url, timeout: httpx2.get(url, timeout=timeout).raise_for_status(),
    "requests": lambda url, timeout: requests.get(url, timeout=timeout).raise_for_status(),
    "urllib": lambda url, timeout: urllib.request.urlopen(url, timeout=timeout),
    "aiohttp": by_aiohttp,
    "botocore": by_botocore,
}
each_client = pytest.mark.parametrize("client", CLIENTS)
SPENT = json.dumps({"error": {"message": "No more.", "code": "insufficient_quota"}}).encode()


def error_from(client, url, timeout=30):
    try:
        CLIENTS[client](url, timeout)
    except Exception as error:
        return error
    pytest.fail("it succeeded")


def kinds(error):
    return classify(error).kind, classify_exit(1, "", "".join(traceback.format_exception(error))).kind


@pytest.fixture
def closed_port():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unlistening.getsockname()[1]}"


@each_client
@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (400, "invalid_request"),
        (401, "auth"),
        (404, "not_found"),
        (429, "rate_limit"),
        (500, "server_error"),
        (529, "overloaded"),
        ("drop", "network"),
        ("hang", "timeout"),
    ],
)
def test_statuses_and_broken_connections(client, status, kind):
    with serving(status, {"Retry-After": "7"}, b"{}") as server:
        error = error_from(client, server.url, 0.2 if status == "hang" else 30)
        assert kinds(error) == (kind, kind)
    assert classify(error).retry_after == (7 if isinstance(status, int) else None)


@each_client
def test_a_refused_connection(client, closed_port):
    assert kinds(error_from(client, closed_port)) == ("network", "network")


@pytest.mark.parametrize("client", ["openai", "anthropic", "httpx", "httpx2", "requests", "urllib"])
def test_the_body_outranks_the_status(client):
    with serving(429, {"content-type": "application/json"}, SPENT) as server:
        error = error_from(client, server.url)
        assert classify(error).kind == "quota" and "No more." in classify(error).message
        if client == "urllib":
            assert error.read() == SPENT


def test_aws_throttles_with_a_400():
    with serving(400, {"x-amzn-errortype": "ThrottlingException"}, b'{"message": "Wait."}') as server:
        assert kinds(error_from("botocore", server.url)) == ("rate_limit", "rate_limit")


@pytest.mark.parametrize("client", ["openai", "httpx", "requests", "aiohttp"])
def test_a_malformed_address_is_not_retried(client):
    assert classify(error_from(client, "127.0.0.1/no-scheme")).failure_class == "permanent"


@pytest.mark.parametrize("sdk", [openai.OpenAI, anthropic.Anthropic])
def test_an_error_in_mid_stream(sdk):
    event = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"Busy"}}\n\n'
    with serving(200, {"content-type": "text/event-stream"}, event) as server:
        client = sdk(base_url=server.url, api_key="k")
        endpoint = client.chat.completions if sdk is openai.OpenAI else client.messages
        with pytest.raises((openai.APIError, anthropic.APIError)) as raised:
            list(endpoint.create(model="m", messages=[], max_tokens=1, stream=True))
    assert classify(raised.value).kind == "overloaded"


def kind_of_command(*argv):
    if not shutil.which(argv[0]):
        pytest.skip(f"{argv[0]} is not installed")
    with pytest.raises(subprocess.CalledProcessError) as raised:
        subprocess.run(argv, capture_output=True, check=True)
    return classify(raised.value).kind


@pytest.mark.parametrize(
    ("status", "curl", "git"),
    [
        (403, "auth", "auth"),
        (404, "not_found", "not_found"),
        (429, "quota", "rate_limit"),
        ("drop", "network", "network"),
    ],
)
def test_curl_and_git(status, curl, git):
    with serving(status, {}, SPENT if status == 429 else b"") as server:
        assert kind_of_command("curl", "-sS", "--fail-with-body", server.url) == curl
        assert kind_of_command("git", "ls-remote", server.url) == git
