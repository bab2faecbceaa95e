"""One attempt while it is under way: its clock, its log and scratch space, and its outcome so far."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from math import inf

from headway.clock import Clock, active_clock, steady
from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.state import Artifact
from headway.execution.job import Job
from headway.execution.keepers.slate import GLANCE_SECONDS
from headway.execution.keepers.wire import Cause, Report, Terms
from headway.execution.logs import Log
from headway.execution.scratch import remove, scratch_of


class Ending(Exception):
    """Ends the attempt with anything but success."""

    def __init__(self, ended: Ended, failure: Failure | None = None) -> None:
        super().__init__(failure.message if failure else ended.value)
        self.ended = ended
        self.failure = failure


def refusal(message: str, *, harmless: bool = False) -> Ending:
    """For a fault that another attempt would only meet again."""
    return Ending(
        Ended.FAILED, Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, message, harmless=harmless)
    )


class Listener:
    """While in its `with` block, it is told when the attempt is cut off and when the lease is renewed."""

    __slots__ = ("_scope", "on_cut", "on_renewal")

    def __init__(
        self, scope: Scope, on_cut: Callable[[], object], on_renewal: Callable[[float], object] | None
    ) -> None:
        self._scope = scope
        self.on_cut = on_cut
        self.on_renewal = on_renewal

    def __enter__(self) -> None:
        self._scope.listeners.append(self)
        if self._scope.cut:
            self.on_cut()
        else:
            self._scope.keep_time()

    def __exit__(self, *_: object) -> None:
        self._scope.listeners.remove(self)


class Scope:
    cut: Ended | None = None
    """How the attempt ends, once it is being cut off."""
    abandoned = False
    """The engine has cancelled it, and waits for no outcome."""
    idle_timeout: float | None = None
    """Set only while the stage's own action runs."""
    heard_at: float | None = None
    cut_at = inf
    output: object = None
    """That of the stage's own action."""
    _timer: asyncio.TimerHandle | None = None
    _log: Log | None = None
    _closed = False

    def __init__(self, job: Job, *, in_process: bool) -> None:
        self.job = job
        self.in_process = in_process
        self.clock = active_clock.get()
        self.lease = job.store.owners.lease(job.run)
        self.outcome = Outcome(Ended.OK, began=False)
        self.handed: dict[str, Artifact] = {}
        self.listeners: list[Listener] = []
        self._paths: list[str] = []

    def check(self) -> None:
        """Raises `Ending` if nothing more may be started."""
        if not self.cut:
            self._look_at_clock()
        if self.cut:
            raise Ending(self.cut)

    def is_late(self) -> bool:
        """Whether a result that comes now is to be set aside."""
        if not self.cut and self.clock.steady() >= self._due()[0]:
            self._look_at_clock()
        return self.cut is not None

    def cut_off(self, ended: Ended, due_at: float | None = None) -> None:
        if self.cut:
            return
        now, limit = self.clock.steady(), self.job.context.ends_at
        if now >= limit and ended is not Ended.LOST and due_at is None:
            ended, due_at = Ended.TIMED_OUT, limit
        self.cut, self.cut_at = ended, now if due_at is None else due_at
        if ended is Ended.TIMED_OUT and self.listeners:
            self.job.on_stopping()
        for listener in self.listeners.copy():
            listener.on_cut()

    def listening(
        self, on_cut: Callable[[], object], on_renewal: Callable[[float], object] | None = None
    ) -> Listener:
        return Listener(self, on_cut, on_renewal)

    def keep_time(self) -> None:
        """Work that never waits is spared the timer."""
        if self._timer is None:
            self.job.stop.listener = self._look_at_clock
            self._tick()

    def terms(self, ends_at: float | None = None) -> Terms:
        job = self.job
        limit = job.context.ends_at if ends_at is None else min(ends_at, job.context.ends_at)
        lease_ends = None if self.lease is None else self.lease.ends_at
        return Terms(self._real(limit), job.run.grace, lease_ends, *job.store.owners.hold(job.run))

    def note_start(self) -> None:
        self.outcome.began = True
        self.note_progress()

    def note_progress(self) -> None:
        if self.idle_timeout is not None:
            self.heard_at = self.clock.steady()

    def note_report(self, report: Report) -> None:
        outcome = self.outcome
        outcome.processes_stopped += report.stopped
        outcome.confirmed_dead &= report.confirmed
        if self.cut and report.cause != Cause.EXITED:
            outcome.termination_lag = max(0.0, report.dead_at - self._real(self.cut_at))

    def ending_for(self, report: Report) -> Ending | None:
        """None if the work ended by itself, or never began for a reason of its own."""
        if report.cause == Cause.LEASE:
            return Ending(Ended.LOST)
        if report.cause == Cause.EXITED and report.confirmed:
            return None
        self._look_at_clock()
        if self.cut:
            return Ending(self.cut)
        if report.cause == Cause.KEEPER_DIED:
            message = "The keeper that watched over it was killed, so it was killed too."
        elif not report.confirmed:
            message = "A process that it left behind could not be killed. Find it with ps, and end it."
        else:
            return None
        return Ending(
            Ended.FAILED, Failure(FailureClass.TRANSIENT, FailureKind.UNKNOWN, message, killed=True)
        )

    def write_log(self, data: bytes) -> None:
        self.note_progress()
        if self._log is None and data and not self._closed:
            self._log = Log(self.job)
        if self._log is not None:
            self._log.write(data)

    def scratch_path(self) -> str:
        """A name that nothing has yet. Whatever is put there is removed when the attempt ends."""
        path = scratch_of(self.job.store).new_path()
        self._paths.append(path)
        return path

    def scratch_file(self, data: bytes) -> str:
        path = self.scratch_path()
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(data)
        return path

    def close(self) -> None:
        self._closed, self.output = True, None
        if self._timer is not None:
            self._timer.cancel()
            self.job.stop.listener = None
        for path in self._paths:
            remove(path)
        if self._log is not None:
            self._log.close()

    def _real(self, instant: float) -> float:
        """Keepers know only the real clock."""
        return instant if type(self.clock) is Clock else instant - self.clock.steady() + steady()

    def _due(self) -> tuple[float, Ended]:
        due = self.job.context.ends_at
        if self.idle_timeout is not None and self.heard_at is not None:
            due = min(due, self.heard_at + self.idle_timeout)
        if self.lease is not None and self.lease.ends_at < due:
            return self.lease.ends_at, Ended.LOST
        return due, Ended.TIMED_OUT

    def _look_at_clock(self) -> None:
        due, ended = self._due()
        if self.clock.steady() >= due:
            self.cut_off(ended, due)
        elif self.job.stop.requested:
            self.cut_off(Ended.STOPPED)

    def _tick(self) -> None:
        self._look_at_clock()
        if self.cut:
            return
        wait = min(self._due()[0] - self.clock.steady(), self.idle_timeout or inf)
        if type(self.clock) is Clock:
            wait = min(wait, GLANCE_SECONDS)  # The loop's timers stand still while the machine sleeps.
        if self.lease is not None:
            wait = min(wait, max(0.01, (self.lease.ends_at - self.clock.steady()) / 3))
            for listener in self.listeners:
                if listener.on_renewal is not None:
                    listener.on_renewal(self.lease.ends_at)
        # Never less than can be added to a clock that reads in the billions.
        self._timer = asyncio.get_running_loop().call_later(max(wait, 1e-6), self._tick)
