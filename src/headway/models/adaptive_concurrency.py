"""This module limits how many requests a process has in flight to one entry, and adapts to rate limits.

Our own concurrent requests can trip the rate limit of a healthy server. That is no fault of the server
or of any one request, so it neither opens the breaker nor costs an attempt. The limiter halves its limit
and pauses, and then raises the limit by one with each answer.
"""

from __future__ import annotations

import asyncio
import threading
from math import inf
from weakref import WeakKeyDictionary

from headway.runtime.clock import active_clock
from headway.store import Store

MAX_CONNECTIONS = 200
"""This limit is for one entry. It stays under the 256 open files that macOS allows by default."""
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 30.0
_RECENTLY = 90.0  # This is longer than the minute over which most rate limits are counted.


class ConcurrencyLimiter:
    def __init__(self) -> None:
        self.users = 0
        """This counts the requests that could be sent to the entry, whether in flight or waiting."""
        self.in_flight = 0
        self.limit = MAX_CONNECTIONS
        self.paused_until = 0.0
        self.queues: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[object, asyncio.Lock]] = (
            WeakKeyDictionary()
        )
        self._served_at = -inf
        self._left_at = -inf
        self._reduced_at = -inf
        self._pause = _FIRST_PAUSE
        self._lock = threading.Lock()

    def add_user(self) -> None:
        with self._lock:
            self.users += 1

    def remove_user(self) -> None:
        with self._lock:
            self.users -= 1
            self._left_at = active_clock.get().steady()
            if not self.users:
                self.limit = MAX_CONNECTIONS
                self.queues.clear()

    def try_acquire(self) -> bool:
        with self._lock:
            has_room = self.in_flight < self.limit
            self.in_flight += has_room
            return has_room

    def release(self, *, served: bool = False) -> None:
        with self._lock:
            self.in_flight -= 1
            if served:
                self._served_at = active_clock.get().steady()
                self.limit = min(self.limit + 1, MAX_CONNECTIONS)
                self._pause = _FIRST_PAUSE

    def slow_down(self, sent_at: float, stated_wait: float | None) -> None:
        now = active_clock.get().steady()
        with self._lock:
            # Requests that were sent before the last reduction must not reduce the limit again.
            if sent_at >= self._reduced_at:
                self._reduced_at = now
                self.limit = max(1, min(self.limit, self.in_flight) // 2)
                self.paused_until = max(self.paused_until, now + (stated_wait or self._pause))
                self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self.paused_until = max(self.paused_until, now + (stated_wait or 0.0))

    def was_concurrent(self, sent_at: float) -> bool:
        """Tell whether other requests overlapped this one, even if they have all been answered since."""
        return self.users > 1 or self._left_at > sent_at

    def served_lately(self) -> bool:
        return active_clock.get().steady() - self._served_at < _RECENTLY


_limiters: WeakKeyDictionary[Store, dict[str, ConcurrencyLimiter]] = WeakKeyDictionary()


def limiter_for(store: Store, identity: str) -> ConcurrencyLimiter:
    limiters = _limiters.setdefault(store, {})
    return limiters.get(identity) or limiters.setdefault(identity, ConcurrencyLimiter())
