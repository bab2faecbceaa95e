"""Shortens a model's streamed reply for the store, and assembles it for a reader."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

_Json = dict[str, Any]
_decode = msgspec.json.Decoder(_Json).decode
_TEXT_FIELDS = frozenset(
    {"content", "text", "arguments", "partial_json", "thinking", "reasoning", "reasoning_content", "refusal"}
)
"""A client joins the pieces that these fields of a delta hold."""
_PER_EVENT_FIELDS = ("obfuscation", "sequence_number", "created")


def compacted(stream: bytes) -> bytes:
    """Returns a stream that means the same to a client, with each run of text deltas joined into one."""
    parts: list[bytes | _Run] = []
    for text, event in _events(stream):
        if event is None or (slot := _slot_of(event)) is None:
            parts.append(text)
            continue
        holder, field = slot
        piece, holder[field] = holder[field], ""
        if not (parts and isinstance(run := parts[-1], _Run) and run.takes(event)):
            parts.append(run := _Run(text, event, holder, field))
        run.pieces.append(piece)
    return b"".join([(part.joined() if isinstance(part, _Run) else part) + b"\n\n" for part in parts])


class _Run:
    """Holds consecutive events that differ only in their piece of text."""

    def __init__(self, text: bytes, first: _Json, holder: _Json, field: str) -> None:
        self.pieces: list[str] = []
        self._head = text.partition(b"data:")[0]
        self._first, self._holder, self._field = first, holder, field
        self._own = {name: first[name] for name in _PER_EVENT_FIELDS if name in first}
        # A client joins lists too, such as of log probabilities, so equal ones are not repeats.
        beside = [*holder.values(), *(choice.get("logprobs") for choice in first.get("choices") or ())]
        self._is_closed = any(value and isinstance(value, list | dict) for value in beside)

    def takes(self, event: _Json) -> bool:
        return event | self._own == self._first and not self._is_closed

    def joined(self) -> bytes:
        self._holder[self._field] = "".join(self.pieces)
        return self._head + b"data: " + msgspec.json.encode(self._first)


def _events(stream: bytes) -> Iterator[tuple[bytes, _Json | None]]:
    """Yields each event's text, and its data if that is a JSON object. Keep-alives are left out."""
    for text in stream.replace(b"\r\n", b"\n").split(b"\n\n"):
        _, has_data, data = text.partition(b"data:")
        try:
            event = _decode(data)
        except (ValueError, msgspec.DecodeError, RecursionError):
            event = None
        if has_data and (event is None or event.get("type") != "ping"):
            yield text, event


def _slot_of(event: _Json) -> tuple[_Json, str] | None:
    """Returns where an event holds its one piece of text, if it has just one."""
    try:
        if choices := event.get("choices"):
            [choice] = choices
            holder = choice["delta"]
            if calls := holder.get("tool_calls"):
                [holder] = [call["function"] for call in calls]
        elif isinstance(holder := event["delta"], str):
            return None if "audio.delta" in event["type"] else (event, "delta")
        [field] = [name for name in holder if name in _TEXT_FIELDS and holder[name]]
        return (holder, field) if isinstance(holder[field], str) else None
    except (LookupError, TypeError, ValueError, AttributeError):
        return None


def assembled(stream: bytes) -> _Json:
    """Returns the reply as it would have been without streaming. An event in no known form is skipped."""
    reply: _Json = {}
    for _, event in _events(stream):
        with suppress(LookupError, TypeError, AttributeError):
            if event is not None:
                _apply(reply, event)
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
