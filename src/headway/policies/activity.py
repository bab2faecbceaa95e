"""Tracks an attempt's steps and model calls in this process, to tell when it only waits for people."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from headway.runtime.attempt_locals import attempt_local
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext

QUIET_SECONDS = 0.02
"""An attempt gets this long to go from one step or call to its next, or to begin those that are due."""


def activity_of(stage: StageContext) -> Activity:
    return attempt_local(stage, Activity)


class Activity:
    """Any thread may use it."""

    def __init__(self, _stage: StageContext) -> None:
        self._under_way: dict[object, str] = {}
        self._waiting: dict[object, tuple[str, ...]] = {}
        self._last_end = -QUIET_SECONDS

    def begin(self, work: object, identity: str = "") -> None:
        self._under_way[work] = identity

    def end(self, work: object) -> None:
        del self._under_way[work]
        self._last_end = active_clock.get().steady()

    @contextmanager
    def waiting(self, steps: tuple[str, ...]) -> Iterator[None]:
        """Count the steps with these identities as doing nothing, since they are or enclose a wait."""
        self._waiting[key := object()] = steps
        try:
            yield
        finally:
            del self._waiting[key]

    def is_quiet(self) -> bool:
        idle = {identity for steps in self._waiting.copy().values() for identity in steps}
        has_settled = active_clock.get().steady() - self._last_end >= QUIET_SECONDS
        return has_settled and idle.issuperset(self._under_way.copy().values())
