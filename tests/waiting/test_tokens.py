"""A model's reply reaches whoever follows the run while it is still being written."""

import asyncio
import json
import threading
from itertools import groupby

from aiohttp import web

from tests.models.provider import Provider, say
from tests.waiting.conftest import everywhere

SECRET = "sk-0123456789abcdefABCDEF"
HEADER = "deadline: 1m\nretry: {base: 1ms}\nmodels: [{model: openai/m, base_url: '%s/v1'}]"


def halting(first, go_on, rest):
    """Streams `first`, and `rest` only once `go_on` is set. With no `rest`, it breaks off."""

    async def behave(request, http):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(http)

        async def send(text, stop=None):
            choice = {"index": 0, "delta": {"content": text}, "finish_reason": stop}
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())

        await send(first)
        await asyncio.to_thread(go_on.wait, 60)
        await (send(rest, "stop") if rest else response.write(b"data: {broken\n\n"))
        return response

    return behave


def follow(site, provider, go_on, options=""):
    site.pipeline(f"write: {{prompt: Write, {options}}}", HEADER % provider.url)
    job, seen = site.load(), []
    for event in job.events(job.start()):
        seen.append(event)
        if event.kind == "token":
            go_on.set()
    return seen


@everywhere
def test_tokens_come_live_before_their_call_and_hide_a_secret_that_was_split(site, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    with Provider() as provider:
        provider.on(
            "m", halting(f"The key is {SECRET[:9]}", go_on := threading.Event(), f"{SECRET[9:]} today")
        )
        seen = follow(site, provider, go_on)
    kinds = [kind for kind, _ in groupby(event.kind for event in seen)]
    assert kinds == ["stage", "token", "call", "stage", "run"]
    assert (seen[1].text, seen[1].stage, seen[1].reply) == ("The key is ", "write", seen[2].reply)
    rest = "".join(event.text for event in seen[2:-3])
    assert rest.endswith(" today") and SECRET[9:] not in rest


def test_a_reply_that_breaks_off_is_marked_and_its_retry_is_another_reply(site):
    with Provider() as provider:
        provider.on("m", halting("Half a ", go_on := threading.Event(), None), say("Whole."))
        tokens = [event for event in follow(site, provider, go_on) if event.kind == "token"]
    assert [(each.text, each.status) for each in tokens] == [
        ("Half a ", None),
        ("", "FAILED"),
        ("Whole.", None),
    ]
    assert tokens[0].reply == tokens[1].reply != tokens[2].reply


def test_no_token_is_stored_without_transcripts(site):
    with Provider() as provider:
        provider.on("m", say("Private."))
        seen = follow(site, provider, threading.Event(), "transcripts: false")
    assert [event.kind for event in seen] == ["stage", "call", "stage", "run"]
