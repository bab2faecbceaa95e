"""A model that asks for the weather and then reports it, with every field that strict clients require."""

import json

from aiohttp import web

from tests.models.provider import send_events

ARGUMENTS = json.dumps({"city": "Oslo"})
TOKENS = (1000, 100)


async def use_the_weather_tool(request, http):
    answer = "It is sleeting." if "sleet in Oslo" in json.dumps(request.body) else None
    whole, events = _SHAPES[request.dialect](request.body, answer)
    return (
        await send_events(*events)(request, http) if request.body.get("stream") else web.json_response(whole)
    )


def _chat(body, answer):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    message = {"role": "assistant", "content": answer, **({} if answer else {"tool_calls": [call]})}
    reason = "stop" if answer else "tool_calls"
    head = {"id": "chat_1", "model": body["model"], "created": 1}
    usage = {"prompt_tokens": TOKENS[0], "completion_tokens": TOKENS[1], "total_tokens": sum(TOKENS)}
    delta = message if answer else {**message, "tool_calls": [{"index": 0, **call}]}
    chunks = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
    ]
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    choice = {"index": 0, "message": message, "finish_reason": reason}
    events = [{**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks]
    return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}, [*events, "[DONE]"]


def _messages(body, answer):
    if answer:
        block, start = {"type": "text", "text": answer}, {"text": ""}
        delta = {"type": "text_delta", "text": answer}
    else:
        block = {"type": "tool_use", "id": "toolu_1", "name": "weather", "input": json.loads(ARGUMENTS)}
        start, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": ARGUMENTS}
    ending = {"stop_reason": "end_turn" if answer else "tool_use", "stop_sequence": None}
    usage = {"input_tokens": TOKENS[0], "output_tokens": TOKENS[1]}
    whole = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"], "usage": usage}
    opening = {**whole, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    return {**whole, "content": [block], **ending}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": {**block, **start}},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": {"output_tokens": TOKENS[1]}},
        {"type": "message_stop"},
    ]


def _responses(body, answer):
    if answer:
        part = {"type": "output_text", "text": answer, "annotations": []}
        item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
        start, place = {"content": []}, {"item_id": "msg_1", "output_index": 0, "content_index": 0}
        deltas = [
            {"type": "response.content_part.added", **place, "part": {**part, "text": ""}},
            {"type": "response.output_text.delta", **place, "delta": answer, "logprobs": []},
        ]
    else:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "weather"}
        item["arguments"], start = ARGUMENTS, {"arguments": ""}
        place = {"item_id": "fc_1", "output_index": 0}
        deltas = [{"type": "response.function_call_arguments.delta", **place, "delta": ARGUMENTS}]
    item["status"] = "completed"
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"]}
    usage = {"input_tokens": TOKENS[0], "output_tokens": TOKENS[1], "total_tokens": sum(TOKENS)}
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, **start}},
        *deltas,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [{**event, "sequence_number": number} for number, event in enumerate(events)]


_SHAPES = {"openai": _chat, "anthropic": _messages, "responses": _responses}
