"""How `headway.testing` answers in place of every model and agent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from msgspec import Struct


class ScriptedRequest(Struct, frozen=True):
    stage: str | None
    model: str
    """The entry being asked: `provider/name`, `claude` or `codex`."""
    prompt: str
    """The text of the user's messages, a repair's feedback included."""
    messages: list[dict[str, Any]]
    schema: dict[str, Any] | None


Script = Callable[[ScriptedRequest], str | Awaitable[str]]
"""Called once for each request. What it raises is that entry's failure, and the chain moves on."""

active_replies: ContextVar[Script | None] = ContextVar("headway_replies", default=None)
"""While it is set, no SDK is imported, no key is needed and nothing is sent."""
