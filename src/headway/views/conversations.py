"""Reads a request or a reply, in any protocol, as the turns of a conversation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

_SPEAKERS = {
    "function_call": "assistant",
    "custom_tool_call": "assistant",
    "reasoning": "assistant",
    "function_call_output": "tool",
    "custom_tool_call_output": "tool",
}


class Turn(NamedTuple):
    speaker: str
    text: str


def request_turns(request: Any) -> list[Turn]:
    if not isinstance(request, dict) or not request.keys() & {"messages", "input"}:
        return [Turn("request", _text(request))] if request else []
    system, messages = request.get("system") or request.get("instructions"), request.get("messages")
    turns = _turns(messages or request.get("input"), "user")
    return [Turn("system", _text(system)), *turns] if system else turns


def reply_turns(reply: Any) -> list[Turn]:
    match reply:
        case None:
            return []
        case {"error": {"message": str(message)} | str(message)}:
            return [Turn("error", message)]
        case {"choices": list(choices)}:
            return _turns([c.get("message", c) if isinstance(c, dict) else c for c in choices], "assistant")
        case {"output": list(items)}:
            return _turns(items, "assistant")
        case {"content": list(blocks)}:
            return [Turn("assistant", _text(blocks))]
        case {"data": list(results)}:
            return [Turn("reply", f"[{len(results):,} results]")]
    return [Turn("assistant", _text(reply))]


def words_of(reply: Any) -> str:
    """Return the text that a reply says to the user, without its reasoning and tool calls."""
    match reply:
        case {"choices": [{"message": {"content": str(text)}}, *_]} | {
            "type": "text" | "output_text",
            "text": str(text),
        }:
            return text
        case {"output": list(parts)} | {"content": list(parts)}:
            return "".join(map(words_of, parts))
    return ""


def _turns(messages: Any, speaker: str) -> list[Turn]:
    return [
        Turn(str(each.get("role") or _SPEAKERS.get(str(each.get("type")), speaker)), _text(each))
        if isinstance(each, dict)
        else Turn(speaker, _text(each))
        for each in (messages if isinstance(messages, list) else [messages])
    ]


def _text(content: Any) -> str:
    return "\n".join(filter(None, _lines(content)))


def _lines(part: Any) -> Iterator[str]:
    match part:
        case None:
            pass
        case str():
            yield part
        case list():
            yield from map(_text, part)
        case {"function": dict(call)}:
            yield from _lines(call)
        case {"name": name, "arguments": given} | {"name": name, "input": given}:
            yield f"{name}({_arguments(given)})"
        case {"text": text} | {"output": text} | {"type": "refusal", "refusal": text}:
            yield _text(text)
        case {"thinking": thought} | {"summary": thought}:
            yield f"[thinking] {_text(thought)}".rstrip()
        case {"role": _} | {"content": _}:
            yield from (_text(part.get(field)) for field in ("content", "refusal", "tool_calls"))
        case {"type": kind}:
            yield f"[{kind}]"
        case _:
            yield _json(part)


def _arguments(given: Any) -> str:
    """Spell arguments in one way, since a framework encodes them anew when it sends its history back."""
    try:
        return _json(msgspec.json.decode(given) if isinstance(given, str) else given)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return str(given)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
