"""This module holds what the protocols share: decoding events, and judging whether a reply is whole."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from headway.core.classify import classify_response, readable
from headway.core.failures import FailureKind
from headway.models import stop_reasons
from headway.models.prices import Tokens
from headway.models.providers import Api, Sdk
from headway.models.relay.errors import error_body
from headway.models.request import ModelError
from headway.models.usage_fields import tokens_in
from headway.runtime.clock import active_clock

_DATA_LINE = re.compile(rb"\ndata: ?(.*)")
_DONE = b"[DONE]"


class Event(Struct, gc=False):
    """An event, or a whole body. Only the fields that a protocol names are decoded."""

    type: Any = None
    object: Any = None
    error: Any = None
    code: Any = None
    message: Any = None
    usage: dict[str, Any] | None = None


class Reply(ABC):
    """A reply is fed a whole body, or the events of a stream. Feeding it raises any error inside a 200."""

    api: ClassVar[Api]
    sdk: ClassVar[Sdk] = "openai"
    keep_alive: ClassVar[bytes] = b": keep-alive\n\n"
    decoder: ClassVar[msgspec.json.Decoder[Any]]

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.is_stream = headers.get("content-type", "").lower().startswith("text/event-stream")
        self.stop: str | None = None
        self.id: str | None = None
        """A later request can continue the conversation by this id, in a protocol that allows it."""
        self.has_begun = False
        """The model has written a token, whether of text, of reasoning or of a tool call."""
        self.has_ended = False
        """The last event has come, though the server may keep the connection open."""
        self.events = 0
        """This counts the events other than pings."""
        self.pieces: list[str] = []
        self.from_ollama = False
        self._headers = headers
        self._has_other_choices = False
        self._calls_a_tool = False
        self._refusal: list[str] = []
        self._usage: dict[str, Any] = {}

    @abstractmethod
    def _read(self, events: Sequence[Any]) -> None: ...

    @classmethod
    def error_event(cls, status: int, message: str) -> bytes:
        """Return the event that makes a client raise, for a stream whose status has already been sent."""
        return b"data: %b\n\n" % msgspec.json.encode(error_body(cls.sdk, status, message))

    def feed_events(self, data: bytes) -> None:
        """Read any number of whole events."""
        data = data.replace(b"\r", b"") if b"\r" in data else data
        lines = _DATA_LINE.findall(b"\n" + data.removeprefix(BOM_UTF8))
        if _DONE in lines:
            self.has_ended = True
            del lines[lines.index(_DONE) :]
        self._feed(b"\n".join(lines))

    def feed_body(self, body: bytes) -> None:
        self.has_ended = True
        self._feed(body)

    def _feed(self, documents: bytes) -> None:
        try:
            try:
                events = self.decoder.decode_lines(documents)
            except msgspec.DecodeError:
                events = msgspec.convert(_leniently_decoded(documents), list[self.decoder.type])  # type: ignore[name-defined]
            self.events += len(events)
            self._read(events)
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
            raise self._unreadable(documents) from None

    def _count(self, usage: Mapping[str, Any] | None) -> None:
        if usage:
            self._usage.update({key: count for key, count in usage.items() if count})

    def _stopped(self, reason: str | None) -> None:
        """Note the stop reason. A failure is kept, since a gateway may send a "stop" of its own after it."""
        if reason and (self.stop is None or self.stop in stop_reasons.FINISHED):
            self.stop = stop_reasons.normalize(reason)
        elif reason and stop_reasons.normalize(reason) not in stop_reasons.ANSWERS:
            self.stop = self.stop if self.stop in stop_reasons.FAILURES else stop_reasons.normalize(reason)

    @property
    def tokens(self) -> Tokens | None:
        """Return the token counts, or None until the final ones have come."""
        return tokens_in(self._usage) if self.has_ended or self.stop else None

    def note_limit(self, limit: object) -> None:
        """Tell the reply what limit it had, for a protocol whose servers may not say that they reached it."""
        return

    def require_answer(self) -> None:
        """Raise unless a program can use the reply. A tool call, a refusal and a token limit are answers."""
        if self.stop not in stop_reasons.ANSWERS:
            stop_reasons.require_finished(self.stop)

    def text(self) -> str:
        """Return the reply's text. Raise unless it is one complete answer in words."""
        if self._refusal:
            message = readable(f"The model refused: {''.join(self._refusal)}")
            raise ModelError.of_kind(FailureKind.CONTENT_POLICY, message)
        if self._has_other_choices:
            message = "The server sent several replies. Ask for one in params."
            raise ModelError.of_kind(FailureKind.INVALID_REQUEST, message)
        if not self.is_stream and self.stop is None and not any(self.pieces):
            return ""
        # A model that is made to call a tool ends with "stop".
        is_tool_call = self._calls_a_tool and self.stop in stop_reasons.FINISHED
        stop_reasons.require_finished("tool_calls" if is_tool_call else self.stop)
        # A server may send the two halves of a surrogate pair in two events.
        return "".join(self.pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _raise_error_in(self, event: Event) -> None:
        if event.type == "error" or event.object == "error":
            raise self._error({"error": event.error, "code": event.code, "message": event.message})
        if event.error:
            raise self._error({"error": event.error})

    def _error(self, body: object) -> ModelError:
        return ModelError.of(classify_response(200, self._headers, body, now=active_clock.get().wall()))

    def _unreadable(self, data: bytes) -> ModelError:
        error = self._error(data)
        if data[:1] == b"<" and error.failure is not None and error.failure.kind is not FailureKind.UNKNOWN:
            return error
        return ModelError.of_kind(
            FailureKind.SERVER_ERROR, "The reply is not in this API's form. Check base_url."
        )


def _leniently_decoded(documents: bytes) -> list[object]:
    """Decode JSON values in a row as the SDKs do. Unlike msgspec, they accept half of a surrogate pair."""
    text, decoder, end, values = documents.decode("utf-8-sig", "replace"), json.JSONDecoder(), 0, []
    while start := re.compile(r"\S").search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    return values
