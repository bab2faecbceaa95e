"""Sends a program's requests straight to a relay, as the gateway and `govern` do."""

import asyncio
import json
import os
from math import inf

from aiohttp import web
from msgspec.structs import replace

import headway
from headway.core.spec import Price, RetryPolicy
from headway.models.callers import CallContext
from headway.models.chain_options import read_chain
from headway.models.relay.messages import Request
from headway.models.relay.relay import Relay
from headway.runtime.supervisor import Supervisor
from headway.store import open_store
from tests.models.provider import _SHAPES, _frame

KEY = "program-key-0123456789"
PATHS = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
PER_TOKEN = Price(input=1000, output=1000)
"""Each token costs a tenth of a cent."""


class NoCommands(Supervisor):
    async def run(self, request):
        raise AssertionError


def relay_for(stage=None, *, models=(), chain=(), attempts=3, hedge=None, environment=None, **options):
    context = CallContext(
        store=open_store(),
        stage_context=stage,
        environment=environment or os.environ,
        supervisor=NoCommands(),
        policy=RetryPolicy(attempts=attempts, base=0.001),
        is_cut_off=lambda: False,
        time_for_retries=lambda: inf,
        hedge=hedge,
    )
    return Relay(context, models=models and read_chain(models), chain=chain and read_chain(chain), **options)


def in_stage(work, cap=None, **options):
    """Run `await work(stage_context)` as a real stage, and return its result and the run's record."""
    pipeline, results = headway.Pipeline("program", deadline="2m", spend=cap and {"run": cap}), []

    @pipeline.stage(isolation="task", retry={"attempts": 1}, **options)
    async def program():
        results.append(await work(headway.current()))

    record = pipeline.run()
    return results[0], record


def request_to(provider, api="chat", **fields):
    history = {"input" if api == "responses" else "messages": [{"role": "user", "content": "Hello"}]}
    key = {"x-api-key": KEY} if api == "messages" else {"Authorization": f"Bearer {KEY}"}
    return Request(
        sdk="anthropic" if api == "messages" else "openai",
        base_url=f"{provider.url}/v1",
        path=PATHS[api],
        headers={"Content-Type": "application/json", **key},
        body=json.dumps({"model": "own", **history, **fields}).encode(),
    )


def entry_for(provider, api, *behaviours, **options):
    return provider.entry("anthropic/spare" if api == "messages" else "openai/spare", *behaviours, **options)


async def whole(relay, request):
    """The response, with all its chunks read into `body`."""
    response = await relay.send(request)
    if response.chunks is None:
        return response
    return replace(response, body=b"".join([chunk async for chunk in response.chunks]))


def send(relay, request):
    return asyncio.run(whole(relay, request))


def frames(api, text="fine", stop="done", tokens=(10, 5), model="m"):
    shape = _SHAPES[{"chat": "openai", "messages": "anthropic"}.get(api, api)]
    return [_frame(event) for event in shape(model, text, stop, tokens)[1]]


def stream(*steps, then=None):
    """Write each step's bytes, or wait for a step that is a function. `then` is "cut" or "hang"."""

    async def behave(request, http):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(http)
        for step in steps:
            while callable(step) and not step():
                await asyncio.sleep(0.005)
            if not callable(step):
                await response.write(step)
                await asyncio.sleep(0)
        if then == "cut":
            http.transport.close()
        elif then == "hang":
            await asyncio.Event().wait()
        return response

    return behave


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
