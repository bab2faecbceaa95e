"""A loopback server that speaks OpenAI's and Anthropic's HTTP APIs, and misbehaves to order."""

import asyncio
import json
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    at: float = field(default_factory=time.monotonic)
    query: str = ""
    data: bytes = b""

    @property
    def dialect(self):
        return {"messages": "anthropic", "responses": "responses"}.get(self.path.rsplit("/")[-1], "openai")


class Provider:
    """`on(model, *behaviours)` scripts a model's answers, and the last one repeats."""

    def __init__(self, tls=None):
        self.requests = []
        self._tls = tls
        self._behaviours = {}
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def on(self, model, *behaviours):
        self._behaviours[model] = list(behaviours)

    def entry(self, model, *behaviours, **options):
        provider, _, name = model.partition("/")
        if behaviours:
            self.on(name, *behaviours)
        return {"model": model, "base_url": self.url + ("" if provider == "anthropic" else "/v1"), **options}

    def call(self, function):
        """Call `function` on the server's loop, and wait for what it has scheduled there."""
        self._loop.call_soon_threadsafe(function)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), self._loop).result()

    def asked(self, model):
        return [request for request in self.requests if request.body.get("model") == model]

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048, ssl_context=self._tls).start()
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http):
        body = await http.json() if http.content_type == "application/json" and http.can_read_body else {}
        request = Request(http.path, {name.lower(): value for name, value in http.headers.items()}, body)
        request.query, request.data = http.query_string, await http.read()
        self.requests.append(request)
        queue = self._behaviours.get(str(body.get("model"))) or self._behaviours.get("*") or [say("fine")]
        return await (queue.pop(0) if len(queue) > 1 else queue[0])(request, http)


def say(text, *, stop="done", tokens=(10, 5), delay=0.0, stream=None):
    """`text` may be a function of the request. `stop` is done, length, refusal, or None to break off."""

    async def behave(request, http):
        await asyncio.sleep(delay)
        words = text(request) if callable(text) else text
        whole, events = _SHAPES[request.dialect](request.body.get("model"), words, stop, tokens)
        if request.body.get("stream") if stream is None else stream:
            return _event_stream(events if stop else events[:3])
        return web.json_response(whole)

    return behave


def refuse(status, message="no", *, code=None, headers=None):
    async def behave(request, http):
        return web.json_response(_error(request, message, code), status=status, headers=headers)

    return behave


def respond(body, content_type):
    async def behave(request, http):
        return web.Response(body=body, content_type=content_type)

    return behave


async def fail_in_mid_stream(request, http):
    _, events = _SHAPES[request.dialect]("m", "Half an answer", "done", (10, 5))
    return _event_stream([*events[:3], _error(request, "Overloaded", "overloaded_error")])


async def use_a_tool(request, http):
    """In OpenAI's Responses API, so that an agent asks again."""
    _, events = _responses("m", "", "done", (1000, 100))
    item = {
        "type": "function_call",
        "call_id": f"call_{request.at}",
        "name": "no_such_tool",
        "arguments": "{}",
    }
    return _event_stream([{**events[2], "item": item}, events[3]])


def call_tool(name, arguments):
    """An agent's tool call. In OpenAI's Responses API, text is the input of a free-form tool."""

    async def behave(request, http):
        call_id = f"call_{int(request.at * 1e6)}"
        if request.dialect == "anthropic":
            _, events = _messages("m", "", "tool_use", (10, 5))
            block = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            call = [{**events[1], "content_block": block}, {**events[2], "delta": delta}]
            return _event_stream([events[0], *call, *events[4:]])
        _, events = _responses("m", "", "done", (10, 5))
        if isinstance(arguments, str):
            item = {"type": "custom_tool_call", "input": arguments}
        else:
            item = {"type": "function_call", "arguments": json.dumps(arguments)}
        return _event_stream([{**events[2], "item": {**item, "call_id": call_id, "name": name}}, events[3]])

    return behave


def send_events(*events):
    async def behave(request, http):
        return _event_stream(events)

    return behave


async def hang(request, http):
    await asyncio.Event().wait()


async def drip(request, http):
    streaming = request.body.get("stream")
    _, events = _SHAPES[request.dialect]("m", "..", "done", (10, 5))
    response = web.StreamResponse()
    response.content_type = "text/event-stream" if streaming else "application/json"
    await response.prepare(http)
    while True:
        await response.write(_frame(events[2]) if streaming else b" ")
        await asyncio.sleep(0.02)


async def disconnect(request, http):
    http.transport.close()
    return web.Response()


class RateLimited:
    """Serves `count` requests in each `period`, and answers the rest with 429."""

    def __init__(self, count, period, serve, *, states_wait=True):
        self.count, self.period, self.serve, self.states_wait = count, period, serve, states_wait
        self.window = self.used = self.served = self.refused = 0

    async def __call__(self, request, http):
        window, passed = divmod(request.at, self.period)
        self.window, self.used = window, self.used + 1 if window == self.window else 1
        if self.used <= self.count:
            self.served += 1
            return await self.serve(request, http)
        self.refused += 1
        headers = {"retry-after-ms": str(int((self.period - passed) * 1000) + 1)} if self.states_wait else {}
        return await refuse(429, "Rate limit reached", code="rate_limit_exceeded", headers=headers)(
            request, http
        )


def _error(request, message, code):
    if request.dialect == "anthropic":
        return {"type": "error", "error": {"type": code or "error", "message": message}}
    return {"error": {"message": message, "type": code, "code": code, "param": None}}


def _frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _event_stream(events):
    return web.Response(body=b"".join(map(_frame, events)), content_type="text/event-stream")


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(model, text, stop, tokens):
    reason = {"done": "stop", "refusal": "content_filter"}.get(stop, stop)
    usage = tokens and {
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        "total_tokens": sum(tokens),
    }
    head = {"id": "chat", "model": model, "created": 1}
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(text))]
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        {"choices": [], "usage": usage},
    ]
    events = [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _messages(model, text, stop, tokens):
    reason = {"done": "end_turn", "length": "max_tokens"}.get(stop, stop)
    usage = tokens and {"input_tokens": tokens[0], "output_tokens": tokens[1]}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    opening = {**head, "content": [], "stop_reason": None, "usage": usage and {**usage, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": half}}
            for half in _halves(text)
        ),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason},
            "usage": usage and {"output_tokens": tokens[1]},
        },
        {"type": "message_stop"},
    ]
    return {
        **head,
        "content": [{"type": "text", "text": text}],
        "stop_reason": reason,
        "usage": usage,
    }, events


def _responses(model, text, stop, tokens):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "total_tokens": sum(tokens)}
    whole = {"id": "resp_1", "object": "response", "model": model, "status": "completed", "output": [item]}
    return {**whole, "created_at": 1, "usage": usage}, [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**whole, "usage": usage}},
    ]


_SHAPES = {"openai": _chat, "anthropic": _messages, "responses": _responses}
