"""Holds objects that a process has one of for each attempt, and closes them when the attempt ends."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from headway.runtime.context import StageContext

_T = TypeVar("_T")
_by_attempt: dict[tuple[object, ...], dict[object, Any]] = {}
_making = threading.RLock()


def _key(stage: StageContext) -> tuple[object, ...]:
    return stage.home, stage.run_id, stage.path, stage.role, stage.attempt


def attempt_local(stage: StageContext, make: Callable[[StageContext], _T]) -> _T:
    """Returns what `make` gave when it was first asked for in this attempt. It may have a `close` method."""
    try:
        found: _T = _by_attempt[_key(stage)][make]
    except KeyError:
        with _making:
            made = _by_attempt.setdefault(_key(stage), {})
            found = made[make] = made[make] if make in made else make(stage)
    return found


def has_attempt_locals(stage: StageContext) -> bool:
    return bool(_by_attempt) and _key(stage) in _by_attempt


def close_attempt_locals(stage: StageContext) -> None:
    if _by_attempt:
        _close(_by_attempt.pop(_key(stage), {}))


def _close(made: dict[object, Any]) -> None:
    for each in reversed(made.values()):
        if hasattr(each, "close"):
            each.close()


@atexit.register
def _close_all() -> None:
    while _by_attempt:
        _close(_by_attempt.popitem()[1])


def _forget_all() -> None:
    global _making
    _making = threading.RLock()
    _by_attempt.clear()


os.register_at_fork(after_in_child=_forget_all)
