"""Gives a test's scripted replies in place of real model calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn

from headway.core.paths import address
from headway.execution.python.values import Shape
from headway.models.scripted import ScriptedRequest
from headway.testing.faults import Faults, inject, is_error

ANY_STAGE = "*"


def names_model(key: str) -> bool:
    return "/" in key or key in ("claude", "codex")


def as_output(value: object) -> bytes:
    """Encode a value as a command would print it: text as it is, and other data as JSON."""
    data, _ = Shape(Any).dump("" if value is None else value)
    return data if isinstance(data, bytes) else data.read()


class Replies:
    """Answers model requests from `given`. A list is used in order, and its last member repeats."""

    def __init__(self, given: Mapping[str, Any], faults: Faults, refuse: Callable[[str], NoReturn]) -> None:
        self._given = given
        self._faults = faults
        self._refuse = refuse
        self._asked: Counter[str] = Counter()

    async def __call__(self, request: ScriptedRequest) -> str:
        reply = self._faults.next(request.model) or self._next(request)
        if callable(reply) and not is_error(reply):
            reply = reply(request)
            reply = await reply if isinstance(reply, Awaitable) else reply
        if is_error(reply):
            await inject(reply)
        return as_output(reply).decode()

    def _next(self, request: ScriptedRequest) -> Any:
        stage = request.stage and address(request.stage).stage
        key = next((key for key in (request.model, stage, ANY_STAGE) if key in self._given), None)
        if key is None or self._given[key] in ([], ()):
            self._refuse(
                f'Stage "{request.stage}" asked {request.model}, but the test has no reply for it. '
                f'Add replies={{"{stage}": "..."}}.'
            )
        planned = self._given[key]
        if not isinstance(planned, list | tuple):
            return planned
        self._asked[key] += 1
        return planned[min(self._asked[key], len(planned)) - 1]
