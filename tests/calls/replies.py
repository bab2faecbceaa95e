"""Replies as providers send them: fresh ids, parallel tool calls, and streams of a few letters an event."""

import json
import os
import time

from aiohttp import web

from tests.models.provider import send_events

TOKENS = (1000, 100)


def answer(decide):
    """`decide` is text, a list of (tool, arguments), or a function of the request that gives either."""

    async def behave(request, http):
        whole, events = shaped(request.dialect, decide(request) if callable(decide) else decide, request.body)
        return (
            await send_events(*events)(request, http)
            if request.body.get("stream")
            else web.json_response(whole)
        )

    return behave


def shaped(dialect, said, body):
    """The reply, and its events."""
    text, tools = (said, []) if isinstance(said, str) else (None, said)
    shape = {"openai": _chat, "anthropic": _messages, "responses": _responses}[dialect]
    return shape(body, text, [(name, json.dumps(arguments)) for name, arguments in tools])


def _id(prefix):
    return prefix + os.urandom(12).hex()


def _pieces(text):
    return [text[at : at + 4] for at in range(0, len(text or ""), 4)]


def _chat(body, text, tools):
    calls = [
        {"id": _id("call_"), "type": "function", "function": {"name": n, "arguments": a}} for n, a in tools
    ]
    deltas = [{"role": "assistant", "content": text and ""}, *({"content": piece} for piece in _pieces(text))]
    for index, call in enumerate(calls):
        function = call["function"]
        deltas.append({"tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]})
        for piece in _pieces(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    ending = {"index": 0, "finish_reason": "tool_calls" if tools else "stop"}
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{**ending, "delta": {}}]})
    usage = {"prompt_tokens": TOKENS[0], "completion_tokens": TOKENS[1], "total_tokens": sum(TOKENS)}
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    head = {"id": _id("chatcmpl-"), "model": body["model"], "created": int(time.time())}
    events = [
        {**head, "object": "chat.completion.chunk", **chunk, "obfuscation": _id("")[:9]} for chunk in chunks
    ]
    message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
    choices = [{**ending, "message": message}]
    return {**head, "object": "chat.completion", "choices": choices, "usage": usage}, [*events, "[DONE]"]


def _messages(body, text, tools):
    blocks, events = [], []
    for index, (name, said) in enumerate(tools or [(None, text)]):
        if name is None:
            blocks.append({"type": "text", "text": said})
            start, deltas = {"text": ""}, [{"type": "text_delta", "text": piece} for piece in _pieces(said)]
        else:
            blocks.append({"type": "tool_use", "id": _id("toolu_"), "name": name, "input": json.loads(said)})
            start, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": p} for p in _pieces(said)],
            )
        events.append({"type": "content_block_start", "index": index, "content_block": blocks[-1] | start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "tool_use" if tools else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": TOKENS[0], "output_tokens": TOKENS[1]}
    head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
    opening = {**head, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    return {**head, "content": blocks, "usage": usage, **ending}, [
        {"type": "message_start", "message": opening},
        *events,
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": TOKENS[1]}},
        {"type": "message_stop"},
    ]


def _responses(body, text, tools):
    head = {"id": _id("resp_"), "object": "response", "created_at": int(time.time()), "model": body["model"]}
    head |= {"instructions": body.get("instructions"), "tools": body.get("tools", [])}
    items, events = (
        [],
        [{"type": "response.created", "response": {**head, "status": "in_progress", "output": []}}],
    )
    for index, (name, said) in enumerate(tools or [(None, text)]):
        place = {"item_id": _id("item_"), "output_index": index}
        if name is None:
            part = {"type": "output_text", "text": said, "annotations": []}
            item, start = {"type": "message", "role": "assistant", "content": [part]}, {"content": []}
            place["content_index"] = 0
            inner = [{"type": "response.content_part.added", **place, "part": {**part, "text": ""}}]
            delta = {"type": "response.output_text.delta", "logprobs": []}
        else:
            item = {"type": "function_call", "call_id": _id("call_"), "name": name, "arguments": said}
            start, inner, delta = {"arguments": ""}, [], {"type": "response.function_call_arguments.delta"}
        items.append({**item, "id": place["item_id"], "status": "completed"})
        events.append(
            {"type": "response.output_item.added", "output_index": index, "item": items[-1] | start}
        )
        events += [
            *inner,
            *({**delta, **place, "delta": p, "obfuscation": _id("")[:9]} for p in _pieces(said)),
        ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": items[-1]})
    usage = {"input_tokens": TOKENS[0], "output_tokens": TOKENS[1], "total_tokens": sum(TOKENS)}
    whole = {**head, "status": "completed", "output": items, "usage": usage}
    events.append({"type": "response.completed", "response": whole})
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]
