"""Decides when a piece of work is cut off, and tells whatever is waiting on that work."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from math import inf

from msgspec import Struct, field

from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.quantities import format_duration
from headway.execution.job import StopSignal
from headway.execution.keepers.shared_deadline import POLL_SECONDS
from headway.execution.keepers.wire import Cause, Report, Terms
from headway.runtime.clock import Clock, active_clock, steady
from headway.runtime.lease import Lease


class Ending(Exception):
    """Ends the attempt with anything but success."""

    def __init__(self, ended: Ended, failure: Failure | None = None) -> None:
        super().__init__(failure.message if failure else ended.value)
        self.ended = ended
        self.failure = failure


def refusal(message: str, *, harmless: bool = False) -> Ending:
    """Makes the ending for a fault that another attempt would only meet again."""
    failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, message, harmless=harmless)
    return Ending(Ended.FAILED, failure)


class Timekeeper(Struct, eq=False):
    """Tracks one attempt's limit and lease on `active_clock`. It sets a timer only if the work waits."""

    limit: float
    grace: float
    _stop: StopSignal
    _on_stopping: Callable[[], object]
    _lease: Lease | None = None
    _hold: tuple[str, int] = ("", 0)
    clock: Clock = field(default_factory=active_clock.get)
    outcome: Outcome = field(default_factory=partial(Outcome, Ended.OK, began=False))
    _listeners: list[tuple[Callable[[], object], Callable[[float], object]]] = []
    cut: Ended | None = None
    """How the work ends, once it is being cut off."""
    cut_at: float = inf
    abandoned: bool = False
    """Its task was cancelled, and nobody waits for an outcome."""
    idle_timeout: float | None = None
    _heard_at: float | None = None
    _timer: asyncio.TimerHandle | None = None

    def check(self) -> None:
        """Raises `Ending` if nothing more may be started."""
        self._look_at_clock()
        if self.cut:
            raise self.ending()

    def ending(self) -> Ending:
        """Returns the ending of work that has been cut off."""
        if self.cut is Ended.TIMED_OUT and self.idle_timeout is not None and self.cut_at < self.limit:
            message = (
                f"It was stopped after {format_duration(self.idle_timeout)} without output. "
                "Raise its idle_timeout, or have it print as it works."
            )
            return Ending(Ended.TIMED_OUT, Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, message))
        return Ending(self.cut or Ended.STOPPED)

    def is_late(self) -> bool:
        """Returns whether a result that comes now is too late to count."""
        if self._stop.requested or self.clock.steady() >= self._due()[0]:
            self._look_at_clock()
        return self.cut is not None

    def in_time(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Checks the time during a long copy, on any thread. Like a process, it gets half of the grace."""
        for chunk in chunks:
            if self.clock.steady() >= self.limit + self.grace / 2:
                raise Ending(Ended.TIMED_OUT)
            if self._stop.requested:
                raise Ending(Ended.STOPPED)
            yield chunk

    def cut_off(self, ended: Ended, due_at: float) -> None:
        if self.cut:
            return
        self.cut, self.cut_at = ended, due_at
        if ended is Ended.TIMED_OUT and self._listeners:
            self._on_stopping()
        for on_cut, _ in self._listeners.copy():
            on_cut()

    @contextmanager
    def listening(
        self, on_cut: Callable[[], object], on_renewal: Callable[[float], object] = lambda _: None
    ) -> Iterator[None]:
        """Within the block, these are called when the work is cut off and when the lease is renewed."""
        self._listeners.append((on_cut, on_renewal))
        try:
            if self.cut:
                on_cut()
            elif self._timer is None:
                self._stop.listener = self._look_at_clock
                self._tick()
            yield
        finally:
            self._listeners.remove((on_cut, on_renewal))

    def terms(self, ends_at: float) -> Terms:
        limit = min(ends_at, self.limit)
        lease_ends = None if self._lease is None else self._lease.ends_at
        return Terms(self._real(limit), self.grace, lease_ends, *self._hold, self.process_tag())

    def process_tag(self) -> int:
        return 0

    def note_start(self) -> None:
        self.outcome.began = True
        if self.idle_timeout is not None:
            self._heard_at = self.clock.steady()

    def note_progress(self) -> None:
        if self._heard_at is not None:
            self._heard_at = self.clock.steady()

    def note_report(self, report: Report) -> None:
        outcome = self.outcome
        outcome.processes_stopped += report.stopped
        outcome.confirmed_dead &= report.confirmed
        if self.cut and report.cause != Cause.EXITED:
            outcome.termination_lag = max(0.0, report.dead_at - self._real(self.cut_at))

    def ending_for(self, report: Report) -> Ending | None:
        """Returns None if the work ended by itself, met a limit of its own, or could not be started."""
        if report.cause == Cause.LEASE:
            return Ending(Ended.LOST)
        if report.cause == Cause.EXITED and report.confirmed:
            return None
        self._look_at_clock()
        if self.cut:
            return self.ending()
        if report.cause == Cause.KEEPER_DIED:
            message = "The keeper process that watched over it was killed, so it was killed too."
        elif not report.confirmed:
            message = "A process that it left behind could not be killed. Find it with ps, and end it."
        else:
            return None
        failure = Failure(FailureClass.TRANSIENT, FailureKind.UNKNOWN, message, killed=True)
        return Ending(Ended.FAILED, failure)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._stop.listener = None

    def _real(self, instant: float) -> float:
        """Keepers know only the real clock."""
        return instant if type(self.clock) is Clock else instant - self.clock.steady() + steady()

    def _due(self) -> tuple[float, Ended]:
        due = self.limit
        if self.idle_timeout is not None and self._heard_at is not None:
            due = min(due, self._heard_at + self.idle_timeout)
        if self._lease is not None and self._lease.ends_at < due:
            return self._lease.ends_at, Ended.LOST
        return due, Ended.TIMED_OUT

    def _look_at_clock(self) -> None:
        (due, ended), now = self._due(), self.clock.steady()
        if now >= due:
            self.cut_off(ended, due)
        elif self._stop.requested:
            self.cut_off(Ended.STOPPED, now)

    def _tick(self) -> None:
        self._look_at_clock()
        if self.cut:
            return
        wait = min(self._due()[0] - self.clock.steady(), self.idle_timeout or inf)
        if type(self.clock) is Clock:
            wait = min(wait, POLL_SECONDS)  # The loop's timers stand still while the machine sleeps.
        if self._lease is not None:
            wait = min(wait, max(0.01, (self._lease.ends_at - self.clock.steady()) / 3))
            for _, on_renewal in self._listeners:
                on_renewal(self._lease.ends_at)
        # A shorter wait would be lost when it is added to a clock that reads in the billions.
        self._timer = asyncio.get_running_loop().call_later(max(wait, 1e-6), self._tick)
