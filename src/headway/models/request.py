"""This module defines a request to a chain, its usage, and the error for a bad reply."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from headway.core.errors import HeadwayError
from headway.core.failures import Failure, FailureKind, class_of
from headway.core.state import CallRecord
from headway.models.prices import Tariff, Tokens, cost_of
from headway.policies.transcripts import Transcript
from headway.runtime.clock import active_clock

Message = dict[str, Any]
_INSTRUCTING_ROLES = ("system", "developer")


class ModelRequest(Struct, frozen=True):
    messages: list[Message]
    schema: dict[str, Any] | None = None

    @property
    def system(self) -> list[Message]:
        return [message for message in self.messages if message["role"] in _INSTRUCTING_ROLES]

    @property
    def turns(self) -> list[Message]:
        return [message for message in self.messages if message["role"] not in _INSTRUCTING_ROLES]

    def with_note(self, note: str) -> ModelRequest:
        """Append a note to the user's last message, since some servers refuse two user messages in a row."""
        *earlier, last = self.messages
        if last["role"] == "user" and isinstance(last.get("content"), str):
            return ModelRequest([*earlier, {**last, "content": f"{last['content']}\n\n{note}"}], self.schema)
        if last["role"] == "user" and isinstance(parts := last.get("content"), list):
            noted = [*parts, {"type": "text", "text": f"\n\n{note}"}]
            return ModelRequest([*earlier, {**last, "content": noted}], self.schema)
        return ModelRequest([*self.messages, {"role": "user", "content": note}], self.schema)

    def with_feedback(self, feedback: str) -> ModelRequest:
        return self.with_note(
            f"An earlier answer to this was not accepted. Answer again, and fix this:\n{feedback}"
        )


def text_of(content: object) -> str:
    """Return the text in a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        parts = (part for part in content if isinstance(part, dict) and part.get("type") == "text")
        return "".join(part["text"] for part in parts)
    return content if isinstance(content, str) else ""


class Usage(Struct):
    """Usage is filled in while a request runs, so that it is available however the request ends."""

    tokens: Tokens | None = None
    cost: float | None = None
    at_most: float | None = None
    """This bounds an unknown cost. Without it, spend caps are charged the whole worst case."""
    relayed_usd: float | None = None
    """This is what an agent's requests through the gateway cost. They have their own records."""
    transcript: Transcript | None = None
    first_token_at: float | None = None
    """This is an instant on `Clock.steady`."""
    is_final: bool = False
    """No other request may follow if this one fails, as when a program has seen part of its reply."""
    tool: str | None = None
    """This names a request that is not to a model, in its record."""

    def note_first_token(self) -> None:
        if self.first_token_at is None:
            self.first_token_at = active_clock.get().steady()

    def count(self, tokens: Tokens | None, tariff: Tariff | None) -> None:
        self.tokens = tokens
        if tokens is not None:
            self.cost = cost_of(tokens, tariff)

    def charge(self, worst_case: float) -> float:
        if self.cost is not None:
            return self.cost
        return worst_case if self.at_most is None else min(self.at_most, worst_case)

    def as_record(
        self, model: str, started_at: float, served: bool, failure: Failure | None, *, repeat: bool
    ) -> CallRecord:
        return CallRecord(
            model=model or None,
            tool=self.tool,
            status="SUCCEEDED" if served else "FAILED",
            failure_kind=failure.kind if failure else None,
            cost_usd=self.cost,
            repeat=repeat,
            input_tokens=self.tokens.input if self.tokens else None,
            output_tokens=self.tokens.output if self.tokens else None,
            started_at=started_at,
            finished_at=active_clock.get().wall(),
        )


class ModelError(HeadwayError):
    """An entry failed, as with an error status or an empty reply. `classify` reads `failure`."""

    def __init__(self, message: str, failure: Failure | None = None) -> None:
        super().__init__(message)
        self.failure = failure

    @classmethod
    def of(cls, failure: Failure) -> ModelError:
        return cls(failure.message, failure)

    @classmethod
    def of_kind(cls, kind: FailureKind, message: str, *, harmless: bool = False) -> ModelError:
        return cls(message, Failure(class_of(kind), kind, message, harmless=harmless))
