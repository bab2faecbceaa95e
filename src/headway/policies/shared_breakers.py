"""Breakers kept in the store, so that every process and run that names one shares it."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct

from headway.clock import active_clock
from headway.core import breaker
from headway.core.breaker import BreakerRules, BreakerState, Phase, Refusal
from headway.core.failures import Failure, FailureKind

if TYPE_CHECKING:
    from headway.store import Store

BREAKERS = "breakers"
_R = TypeVar("_R")


class BreakerRecord(Struct, frozen=True):
    name: str
    state: Phase
    failures: int
    failure_kind: FailureKind | None
    open_until: datetime | None


class SharedBreaker:
    """Report each admitted call once: `succeeded`, `failed` or `abandoned`."""

    def __init__(self, store: Store, name: str, rules: BreakerRules) -> None:
        self._shared = store.shared
        self._name = name
        self._rules = rules

    def state(self) -> BreakerState:
        return self._shared.get(BREAKERS, self._name, BreakerState) or BreakerState()

    def admit(self) -> int | Refusal:
        """The epoch to report the call's result with, or why it may not be made."""

        def change(state: BreakerState) -> tuple[BreakerState, int | Refusal]:
            state, refusal = breaker.admit(self._rules, state, active_clock.get().wall())
            return state, refusal or state.epoch

        return self._update(change)

    def succeeded(self, epoch: int) -> None:
        self._update(lambda state: (breaker.succeeded(self._rules, state, epoch), None))

    def failed(self, epoch: int, failure: Failure) -> None:
        now = active_clock.get().wall()
        self._update(lambda state: (breaker.failed(self._rules, state, epoch, failure, now), None))

    def abandoned(self, epoch: int) -> None:
        self._update(lambda state: (breaker.abandoned(state, epoch), None))

    def reset(self) -> None:
        self._update(lambda state: (BreakerState(state.epoch + 1), None))

    def _update(self, change: Callable[[BreakerState], tuple[BreakerState, _R]]) -> _R:
        """A healthy or open breaker changes nothing, and so costs a read and no write lock."""
        seen = self.state()
        changed, result = change(seen)
        if changed is seen:
            return result
        return self._shared.update(BREAKERS, self._name, BreakerState, lambda state: change(state or seen))


def list_breakers(store: Store) -> list[BreakerRecord]:
    """Every shared breaker that has ever met a fault, by name."""
    now = active_clock.get().wall()
    return [
        BreakerRecord(
            name,
            breaker.phase(state, now),
            state.failures,
            state.kind,
            None if state.open_until is None else datetime.fromtimestamp(state.open_until, UTC),
        )
        for name, state in store.shared.all(BREAKERS, BreakerState).items()
    ]
