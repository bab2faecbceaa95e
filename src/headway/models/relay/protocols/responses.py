"""This module reads replies of OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from headway.models.relay.errors import openai_error
from headway.models.relay.protocols.reply import Event, Reply

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_CALLS_FOR_THE_CLIENT = ("function_call", "custom_tool_call", "computer_call", "local_shell_call")


class _Item(Struct, gc=False):
    type: Any = None
    content: Any = None


class _Response(Event, gc=False):
    id: Any = None
    status: Any = None
    output: list[_Item] | None = None
    incomplete_details: Any = None
    service_tier: Any = None
    background: Any = None


class _Event(_Response, gc=False):
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


class ResponsesReply(Reply):
    api = "responses"
    decoder = msgspec.json.Decoder(_Event)
    _is_queued = False
    _finished_items: tuple[_Item, ...] = ()

    @classmethod
    def error_event(cls, status: int, message: str) -> bytes:
        # The SDKs raise for `error`, and codex reads only the error of a failed response.
        error = openai_error(status, message)
        failed = {"id": "resp_failed", "object": "response", "status": "failed", "output": [], "error": error}
        event = {"type": "response.failed", "sequence_number": 0, "response": failed, "error": error}
        return b"event: response.failed\ndata: %b\n\n" % msgspec.json.encode(event)

    def _read(self, events: Sequence[_Event]) -> None:
        for event in events:
            if event.delta is not None:
                self.has_begun = True
                if event.type == "response.output_text.delta":
                    self.pieces.append(event.delta)
                continue
            self._raise_error_in(event)
            if event.item is not None:
                self.has_begun = True
                if event.type == "response.output_item.done":
                    self._finished_items += (event.item,)
            elif event.type in _LAST_EVENTS or not self.is_stream:
                self.has_ended = True
                self._read_last(event.response or event, str(event.type).removeprefix("response."))

    def _read_last(self, response: _Response, event_status: str) -> None:
        items, status = response.output or self._finished_items, response.status or event_status
        self.id = response.id
        self._is_queued = bool(response.background) and status in ("queued", "in_progress")
        if response.usage:
            searches = {"web_search_requests": sum(item.type == "web_search_call" for item in items)}
            self._count(response.usage | {"service_tier": response.service_tier, "server_tool_use": searches})
        self._raise_error_in(response)
        parts = [part for item in items if item.type == "message" for part in item.content or ()]
        if not self.pieces:
            self.pieces += [part["text"] for part in parts if part.get("type") == "output_text"]
        self._refusal = [part["refusal"] for part in parts if part.get("type") == "refusal"]
        self._calls_a_tool = any(item.type in _CALLS_FOR_THE_CLIENT for item in items)
        if status == "completed":
            self._stopped("stop")
        elif response.status or self.is_stream:
            self._stopped((response.incomplete_details or {}).get("reason") or status)

    def note_limit(self, limit: object) -> None:
        """Ollama calls a response completed even when it has cut it short."""
        if isinstance(limit, int) and (tokens := self.tokens) is not None and tokens.output >= limit:
            self._stopped("max_output_tokens")

    def require_answer(self) -> None:
        if not self._is_queued:
            super().require_answer()
