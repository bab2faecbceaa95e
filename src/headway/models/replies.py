"""This module reads a reply of OpenAI's or Anthropic's API, whole or streamed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from headway.core.classify import classify_response, readable
from headway.core.failures import FailureKind
from headway.models import stop_reasons
from headway.models.prices import Tokens
from headway.models.request import ModelError, text_of
from headway.models.usage_fields import tokens_in
from headway.runtime.clock import active_clock

MAX_REPLY_BYTES = 64 * 1024 * 1024
# Ollama's Messages API has no fingerprint, but its ids are hexadecimal where Anthropic's are not.
_OLLAMA_MESSAGE_ID = re.compile(r"msg_[0-9a-f]{24}")


def is_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")


class Reply:
    """A reply is fed a whole body, or each event of a stream. `feed` raises any error inside a 200."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        self.stop: str | None = None
        self.complete = False
        self.is_stream = is_stream(headers)
        self.from_ollama = False
        self._headers = headers
        self._has_other_choices = False
        self._calls_a_tool = False
        self._pieces: list[str] = []
        self._refusal: list[str] = []
        self._usage: dict[str, Any] = {}

    def feed(self, data: str | bytes) -> None:
        if data == "[DONE]":
            self.complete = True
        elif data.strip():
            try:
                self._read(msgspec.json.decode(data))
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                raise self._unreadable(data) from None

    def _read(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            self._pieces.append(text_of(event["delta"].get("text")))
            return
        inner = event["message"] if kind == "message_start" else event.get("response") or event
        self._usage.update({key: count for key, count in (inner.get("usage") or {}).items() if count})
        choice, *others = event.get("choices") or [{}]
        if inner.get("system_fingerprint") == "fp_ollama" or (
            inner.get("type") == "message" and _OLLAMA_MESSAGE_ID.fullmatch(str(inner.get("id")))
        ):
            self.from_ollama = True
        if kind == "error" or event.get("object") == "error":
            raise self._error(event)
        if error := inner.get("error") or choice.get("error"):
            raise self._error({"error": error})
        if choice:
            message = choice.get("delta") or choice.get("message") or {}
            self._pieces.append(text_of(message.get("content")))
            if message.get("refusal"):
                self._refusal.append(str(message["refusal"]))
            self._has_other_choices |= bool(others or choice.get("index"))
            self._calls_a_tool |= bool(message.get("tool_calls") or message.get("function_call"))
            # OpenRouter passes the provider's own reason on beside its translation, which may be "stop".
            native = stop_reasons.normalize(choice.get("native_finish_reason") or "")
            self._stopped(native if native in stop_reasons.FAILURES else choice.get("finish_reason"))
        elif kind == "content_block_start":
            self._pieces.append(text_of([event["content_block"]]))
        elif kind == "message_delta":
            self._stopped(event["delta"].get("stop_reason"))
        elif inner.get("status") in ("completed", "incomplete"):
            searches = sum(item.get("type") == "web_search_call" for item in inner.get("output") or ())
            self._usage["server_tool_use"] = {"web_search_requests": searches}
            reason = (inner.get("incomplete_details") or {}).get("reason")
            self._stopped("stop" if inner["status"] == "completed" else reason or "incomplete")
        elif "content" in event:
            self._pieces.append(text_of(event["content"]))
            self._stopped(event.get("stop_reason"))
        self.complete = self.complete or kind == "message_stop" or not self.is_stream

    def _stopped(self, reason: str | None) -> None:
        """Note the stop reason. A failure is kept, since a gateway may send a "stop" of its own after it."""
        if reason and (self.stop is None or self.stop in stop_reasons.FINISHED):
            self.stop, self.complete = stop_reasons.normalize(reason), True

    @property
    def tokens(self) -> Tokens | None:
        """Return the token counts, or None until the final ones have come."""
        return tokens_in(self._usage) if self.complete else None

    def text(self) -> str:
        """Return the reply's text. Raise unless it is a complete answer."""
        if self._refusal:
            raise ModelError.of_kind(
                FailureKind.CONTENT_POLICY, readable(f"The model refused: {''.join(self._refusal)}")
            )
        if self._has_other_choices:
            raise ModelError.of_kind(
                FailureKind.INVALID_REQUEST, "The server sent several replies. Ask for one in params."
            )
        if not self.is_stream and self.stop is None and not any(self._pieces):
            return ""
        # A model that is made to call a tool ends with "stop".
        is_tool_call = self._calls_a_tool and self.stop in stop_reasons.FINISHED
        stop_reasons.require_finished("tool_calls" if is_tool_call else self.stop)
        return "".join(self._pieces)

    def _error(self, body: object) -> ModelError:
        return ModelError.of(classify_response(200, self._headers, body, now=active_clock.get().wall()))

    def _unreadable(self, data: str | bytes) -> ModelError:
        error = self._error(data)
        is_html = data[:1] in ("<", b"<")
        if is_html and error.failure is not None and error.failure.kind is not FailureKind.UNKNOWN:
            return error
        return ModelError.of_kind(
            FailureKind.SERVER_ERROR, "The reply is not in this API's form. Check base_url."
        )
