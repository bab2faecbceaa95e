"""This module reads replies of Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from headway.models.relay.protocols.reply import Event, Reply
from headway.models.request import text_of

# Ollama's Messages API has no fingerprint, but its ids are hexadecimal where Anthropic's are not.
_OLLAMA_MESSAGE_ID = re.compile(r"msg_[0-9a-f]{24}")


class _Event(Event, gc=False):
    delta: Any = None
    content_block: Any = None
    id: Any = None
    content: Any = None
    stop_reason: Any = None


class MessagesReply(Reply):
    api = "messages"
    sdk = "anthropic"
    keep_alive = b'event: ping\ndata: {"type": "ping"}\n\n'
    decoder = msgspec.json.Decoder(_Event)

    @classmethod
    def error_event(cls, status: int, message: str) -> bytes:
        return b"event: error\n" + super().error_event(status, message)

    def _read(self, events: Sequence[_Event]) -> None:
        for event in events:
            kind = event.type
            if kind == "content_block_delta":
                self.has_begun = True
                if text := event.delta.get("text"):
                    self.pieces.append(text_of(text))
                continue
            self._count(event.usage)
            self._raise_error_in(event)
            if kind == "ping":
                self.events -= 1
            elif kind == "message_start":
                self._count(event.message.get("usage"))
                self._note_id(event.message.get("id"))
            elif kind == "content_block_start":
                self.has_begun = True
                self.pieces.append(text_of([event.content_block]))
            elif kind == "message_delta":
                self._stopped(event.delta.get("stop_reason"))
            elif kind == "message_stop":
                self.has_ended = True
            elif not self.is_stream:
                self._note_id(event.id)
                self.pieces.append(text_of(event.content))
                self._stopped(event.stop_reason)

    def _note_id(self, message_id: object) -> None:
        self.from_ollama = bool(_OLLAMA_MESSAGE_ID.fullmatch(str(message_id)))
