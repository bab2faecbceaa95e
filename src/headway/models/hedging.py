"""This module decides when a slow request also goes to the next entry, from that entry's own history."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from typing import TypeVar

from msgspec import Struct

from headway.runtime.clock import active_clock
from headway.store import Store

_T = TypeVar("_T")
_KIND = "model_first_tokens"
_KEPT_SECONDS = 7 * 86400
_WINDOW = 200
_ALLOWANCE = 10
_SHARE = 0.1
_FIRST_DELAY = 10.0
"""This applies until an entry has given a first token."""
_LEAST_DELAY = 0.1
_MOST_MEDIANS = 4
"""Stalls come in bursts, and would otherwise raise the 95th percentile just when hedges are needed."""


class History(Struct):
    """This is what is known of one entry's recent calls. Its methods are the whole rule."""

    first_tokens: list[float] = []
    calls: float = 0.0
    hedges: float = 0.0

    def delay(self) -> float:
        """Return how long a request may go without a first token before it is hedged."""
        if not self.first_tokens:
            return _FIRST_DELAY
        ordered = sorted(self.first_tokens)
        usual, p95 = median(ordered), ordered[int(0.95 * len(ordered))]
        return max(2 * usual, min(p95, _MOST_MEDIANS * usual), _LEAST_DELAY)

    def may_hedge(self) -> bool:
        return self.hedges + 1 <= max(_ALLOWANCE, (self.calls + 1) * _SHARE)

    def take_hedge(self) -> bool:
        allowed = self.may_hedge()
        self.hedges += allowed
        return allowed

    def add_call(self, first_token: float | None) -> None:
        """Count a call that has ended. `first_token` is None if it ended before it had one."""
        self.calls += 1
        if self.calls >= _WINDOW:
            self.calls, self.hedges = self.calls / 2, self.hedges / 2
        if first_token is not None:
            self.first_tokens = [*self.first_tokens[1 - _WINDOW :], round(first_token, 3)]


class SharedHistory:
    """This keeps a `History` in the store, so that every run and process adds to it."""

    def __init__(self, store: Store, identity: str, *, streams: bool) -> None:
        self._shared = store.shared
        # The first token of a reply that is not streamed comes with its last.
        self._key = identity if streams else f"{identity} unstreamed"

    def read(self) -> History:
        return self._shared.get(_KIND, self._key, History) or History()

    def update(self, edit: Callable[[History], _T]) -> _T:
        def change(stored: History | None) -> tuple[History, _T]:
            history = stored or History()
            return history, edit(history)

        expires_at = active_clock.get().wall() + _KEPT_SECONDS
        return self._shared.update(_KIND, self._key, History, change, expires_at=expires_at)
