"""This is the one source of time outside the core. `headway.testing` swaps in a virtual clock."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from concurrent.futures import Future

# Both of these count machine sleep and ignore steps of the wall clock; `time.monotonic` misses sleep.
_STEADY_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
steady = partial(time.clock_gettime, _STEADY_CLOCK)


class Clock:
    steady: Callable[[], float] = staticmethod(steady)
    """This gives seconds from an arbitrary origin that all processes on this machine share."""

    def wall(self) -> float:
        """Returns Unix time, for instants that are stored or shared between machines."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def expect(self, future: Future[Any], seconds: float) -> None:
        """Says that this thread is about to wait for its run's event loop, which a test may have paused."""

    def wait(self, future: Future[Any], seconds: float) -> None:
        """Blocks until another thread completes the future, or for `seconds` at most."""
        self.expect(future, seconds)
        with suppress(TimeoutError):
            future.exception(seconds)


_REAL_CLOCK = Clock()
active_clock: ContextVar[Clock] = ContextVar("headway_clock", default=_REAL_CLOCK)
