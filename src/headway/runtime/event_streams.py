"""Shortens a model's streamed reply for the store, and assembles it for a reader."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import msgspec

_Json = dict[str, Any]
_decode = msgspec.json.Decoder(_Json).decode
_TEXT_FIELDS = frozenset(
    {"content", "text", "arguments", "partial_json", "thinking", "reasoning", "reasoning_content", "refusal"}
)
"""A client joins the pieces that these fields of a delta hold."""
_PADDING = re.compile(rb'"obfuscation": ?"[^"\\]*"')
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number": ?\d+')
_PING = re.compile(rb'data: ?\{"type": ?"ping"\}')


def compacted(stream: bytes) -> bytes:
    """Returns a stream that means the same to a client, with each run of text deltas joined into one."""
    stream = _SEQUENCE_NUMBER.sub(b'"sequence_number":0', _PADDING.sub(b'"obfuscation":""', stream))
    events, parts, at = _events(stream), [], 0
    while at < len(events):
        start, at = at, at + 1
        if (around := _around_text(events[start])) is not None:
            before, after = around
            while at < len(events) and events[at].startswith(before) and events[at].endswith(after):
                at += 1
            text = b"".join([event[len(before) : -len(after)] for event in events[start:at]])
            if b'"' not in text.replace(b"\\\\", b"").replace(b'\\"', b""):  # They differ in nothing else.
                parts.append(before + text + after)
                continue
        parts += events[start:at]
    return b"\n\n".join([*parts, b""])


def _events(stream: bytes) -> list[bytes]:
    """Returns the text of each event. Keep-alives are left out."""
    texts = _PING.sub(b"", stream.replace(b"\r\n", b"\n") if b"\r" in stream else stream).split(b"\n\n")
    return [text for text in texts if b"data:" in text]


def _data_of(event: bytes) -> _Json:
    try:
        return _decode(event.partition(b"data:")[2])
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}


def _around_text(event: bytes) -> tuple[bytes, bytes] | None:
    """Returns what comes before and after the event's one piece of text, if it may be joined to others."""
    if (field := _text_field(_data_of(event))) is None:
        return None
    if (found := re.search(rb'"%b": ?"((?:[^"\\]++|\\.)++)"' % field.encode(), event)) is None:
        return None
    before, after = event[: found.start(1)], event[found.end(1) :]
    return (before, after) if _text_field(_data_of(before + after)) is None else None


def _text_field(event: _Json) -> str | None:
    try:
        holder, logprobs = event.get("delta"), event.get("logprobs")
        if choices := event.get("choices"):
            [choice] = choices
            holder, logprobs = choice["delta"], choice.get("logprobs")
            if calls := holder.get("tool_calls"):
                [holder] = [call["function"] for call in calls]
        # A client joins lists too, such as of log probabilities, so equal ones are not repeats.
        if not holder or logprobs:
            return None
        if isinstance(holder, str):
            return None if "audio.delta" in event["type"] else "delta"
        [field] = [name for name, v in holder.items() if v and (name in _TEXT_FIELDS or isinstance(v, list))]
        return str(field) if isinstance(holder[field], str) else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def assembled(stream: bytes) -> _Json:
    """Returns the reply as it would have been without streaming. An event in no known form is skipped."""
    reply: _Json = {}
    for event in _events(stream):
        with suppress(LookupError, TypeError, AttributeError):
            _apply(reply, _data_of(event))
    return reply


def _apply(reply: _Json, event: _Json) -> None:
    match event:
        case {"response": dict(whole)} | {"type": "message_start", "message": dict(whole)}:
            reply.update(whole)
        case {"type": "content_block_start", "content_block": block}:
            reply.setdefault("content", []).append(block)
        case {"type": "content_block_delta", "delta": {"citation": citation}}:
            block = reply["content"][event["index"]]
            block["citations"] = [*(block.get("citations") or ()), citation]
        case {"type": "content_block_delta", "delta": dict(change)}:
            _merge(reply["content"][event["index"]], {**change, "type": None})
        case {"type": "content_block_stop"}:
            block = reply["content"][event["index"]]
            with suppress(msgspec.DecodeError):
                block["input"] = msgspec.json.decode(block["partial_json"] or "{}")
                del block["partial_json"]
        case {"type": "message_delta", "delta": delta}:
            _merge(reply, {**delta, "usage": event.get("usage")})
        case {"choices": choices}:
            event.pop("obfuscation", None)
            for choice in choices:
                choice["message"] = choice.pop("delta", None)
            _merge(reply, {**event, "object": "chat.completion"})
        case {"error": error}:
            reply["error"] = error


def _merge(whole: _Json, delta: _Json) -> None:
    for name, value in delta.items():
        known = whole.get(name)
        if known is None:
            whole[name] = value
        elif isinstance(value, dict):
            _merge(known, value)
        elif isinstance(value, list):
            for member in value:
                index = member.get("index") if isinstance(member, dict) else None
                if index is not None and (same := [each for each in known if each.get("index") == index]):
                    _merge(same[0], member)
                else:
                    known.append(member)
        elif name in _TEXT_FIELDS and isinstance(value, str):
            whole[name] += value
        elif value not in (None, ""):
            whole[name] = value
