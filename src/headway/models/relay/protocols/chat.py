"""This module reads replies of OpenAI's Chat Completions, and of the older Completions and Embeddings."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from headway.models import stop_reasons
from headway.models.relay.protocols.reply import Event, Reply
from headway.models.request import text_of

_NO_CHOICES = re.compile(rb'"choices": ?(\[\]|null)')


class _Message(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    tool_calls: Any = None
    function_call: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    audio: Any = None


class _Choice(Struct, gc=False):
    index: Any = 0
    delta: _Message | None = None
    message: _Message | None = None
    text: Any = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Chunk(Event, gc=False):
    choices: list[_Choice] | None = None
    system_fingerprint: Any = None
    service_tier: Any = None


class ChatReply(Reply):
    api = "chat"
    decoder = msgspec.json.Decoder(_Chunk)

    def _read(self, events: Sequence[_Chunk]) -> None:
        for chunk in events:
            if chunk.usage:
                self._count({**chunk.usage, "service_tier": chunk.service_tier})
            if chunk.error or chunk.type or chunk.object == "error":
                self._raise_error_in(chunk)
            for position, choice in enumerate(chunk.choices or ()):
                if position or choice.index:
                    self._has_other_choices = True
                self._read_choice(choice)
        if events and events[0].system_fingerprint == "fp_ollama":
            self.from_ollama = True

    def _read_choice(self, choice: _Choice) -> None:
        if choice.error:
            raise self._error({"error": choice.error})
        if message := choice.delta or choice.message:
            if content := message.content:
                self.pieces.append(content if type(content) is str else text_of(content))
                self.has_begun = True
            if message.refusal:
                self._refusal.append(str(message.refusal))
            if message.tool_calls or message.function_call:
                self._calls_a_tool = self.has_begun = True
            if not self.has_begun:
                self.has_begun = bool(message.reasoning or message.reasoning_content or message.audio)
        elif choice.text:
            self.has_begun = True
        if choice.finish_reason or choice.native_finish_reason:
            # OpenRouter passes the provider's own reason on beside its translation, which may be "stop".
            native = stop_reasons.normalize(choice.native_finish_reason or "")
            self._stopped(native if native in stop_reasons.FAILURES else choice.finish_reason)


class EmbeddingsReply(ChatReply):
    def require_answer(self) -> None:
        """Embeddings have no stop reason."""


def without_usage_event(events: bytes) -> bytes:
    """Take out the event that has only the usage. A client that did not ask for it may read its choices."""
    if (found := max(events.rfind(b'"usage":{'), events.rfind(b'"usage": {'))) < 0:
        return events
    start, end = events.rfind(b"\n", 0, found) + 1, events.find(b"\n", found) + 1
    line = events[start:end]
    if not end or (b'"choices"' in line and not _NO_CHOICES.search(line)):
        return events
    return events[:start] + events[end:].lstrip(b"\r\n")
