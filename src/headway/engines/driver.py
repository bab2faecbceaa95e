"""The driver feeds events to one run's coordinator, commits each decision, and carries out its orders."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from math import inf
from typing import Any

from headway.core import events
from headway.core.coordinator import Coordinator
from headway.core.decision import Decision, Evaluate, Lookup, Start, Stop
from headway.core.errors import explained
from headway.core.events import Ended, Event, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.packing import pack_if_at_rest
from headway.core.program import Program
from headway.core.requests import Reply
from headway.core.state import Attempt, Unit
from headway.core.status import Role
from headway.engines import notices
from headway.engines.commits import Commit, CommitQueue
from headway.engines.jobs import JobMaker
from headway.engines.lookups import Lookups
from headway.engines.run_clock import RunClock
from headway.engines.step_requests import DriverRequests
from headway.engines.updates import Update, Watcher
from headway.execution.job import Executor, StopSignal
from headway.observability.telemetry import observer_of
from headway.store import Store
from headway.store.database import LeaseLost
from headway.store.shared import RUN_RETRIES
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_NEVER_TAKEN = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "No worker took the run in time.")
_STOPPED = Outcome(Ended.STOPPED)
_log = logging.getLogger("headway")


class Driver:
    """Drives a run that this process owns. Everything but lookups happens on one event loop."""

    def __init__(
        self,
        store: Store,
        commits: CommitQueue,
        executor: Executor,
        program: Program,
        record: RunRecord,
        watch: Watcher | None,
        on_alerts: Callable[[], object],
    ) -> None:
        self.record = record
        self.leaves_when_idle = False
        """Set this to make `until_ended` return once the run only waits for a person."""
        self._store = store
        self._commits = commits
        self._executor = executor
        self._watch = watch
        self._observer = observer_of(record)
        self._on_alerts = on_alerts
        self._run = record.state.run
        self._graph = program.graph
        self._coordinator = Coordinator(program.graph, record.state)
        self._lookups = Lookups(program, record.state, record.artifacts)
        self._jobs = JobMaker(store, program, record, self._lookups)
        self._requests = DriverRequests(self, self._coordinator, store)
        self._loop = asyncio.get_running_loop()
        # Commits are shared between runs, so the caller's context variables would not reach a stage.
        self._context = contextvars.copy_context()
        self._clock = RunClock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._caller = asyncio.current_task()
        self._caller_cancels = self._caller.cancelling() if self._caller else 0
        self._stops: dict[str, StopSignal] = {}
        self._signals_seen: set[int] = set()
        self._signals_handled: list[int] = []
        self._letter_marks: notices.DeadLetterTracker | None = None
        self._lease = store.owners.lease(self._run)
        self._longest_idle: float | None = None
        self._has_uncommitted = False
        self._ended = False
        self._error: BaseException | None = None
        self._wakeup = asyncio.Event()

    def now(self) -> float:
        return self._clock.now()

    @property
    def wake_at(self) -> float | None:
        return self._coordinator.wake_at

    def park_if_idle(self, seconds: float) -> None:
        """Make `until_ended` return early once the run has nothing to do for longer than `seconds`."""
        self._longest_idle = seconds

    def pause(self) -> None:
        """Start nothing more. After the next event, `until_ended` returns as soon as nothing runs."""
        self._coordinator.pause()
        self._longest_idle = -inf

    def take_over(self, first: Event, signals: Sequence[tuple[int, events.Signal]] = ()) -> None:
        """Apply the first event, or raise `UsageError`. Waiting cancels go first, so that nothing starts."""
        # Only a run with a past can have a dead letter, or attempts that were lost.
        if self.record.state.stages or self._run.finished_at is not None:
            self._letter_marks = notices.DeadLetterTracker(self._run, first)
            self._jobs.count_lost_usage()
        if isinstance(first, events.Proceed):
            self._receive_cancels(signals)
        if first == events.Abandon() and not self.record.state.stages:
            for stage in self.record.spec.members():
                if not stage.needs:
                    self.record.state.stages[stage.name] = Unit(stage.name, failure=_NEVER_TAKEN)
        self._coordinator.handle(first, self.now())
        for signal_id, signal in signals:
            self.receive(signal_id, signal)

    async def until_ended(self) -> None:
        """Commit what `take_over` decided, and drive the run until it ends, is parked or crashes."""
        cancelled: asyncio.CancelledError | None = None
        if not self._ended:
            self._commits.commit_now(self)
        while not (self._ended and self._tasks_are_done()):
            self._wakeup.clear()
            try:
                await self._wakeup.wait()
            except asyncio.CancelledError as error:
                cancelled = error
                self.feed(events.Cancel(insist=False))
        self._jobs.close()
        if self._observer is not None:
            self._observer.close()
        self._executor.release(self.record.artifacts)
        if (raised := self._error or cancelled) is not None:
            raise raised

    def receive(self, signal_id: int, signal: events.Signal) -> None:
        if signal_id not in self._signals_seen:
            self._signals_seen.add(signal_id)
            self._signals_handled.append(signal_id)
            self.feed(signal)
            if isinstance(signal, events.Relayed):
                self._requests.send_relayed(signal, self._spawn)

    def feed(self, event: Event, *, alone: bool = False) -> None:
        if self._ended:
            return
        try:
            self._coordinator.handle(event, self._clock.now())
        except Exception as error:
            return self.crash(error)
        self._has_uncommitted = True
        if alone:
            self._commits.commit_now(self)
        else:
            self._commits.request(self)

    def commit_in_place(self) -> None:
        self._commits.commit_in_place(self)

    def look_for_cancels(self) -> None:
        """Do this before an effect step starts, since its stage may have blocked the loop's polling."""
        if not self._store.db.remote:
            self._receive_cancels(self._store.inbox.waiting_for(self._run))

    def catch_up(self) -> None:
        """Check the lease and the alarm, since the loop's timers stand still while a machine sleeps."""
        if self._lease is not None and self._lease.ends_at <= self._clock.steady():
            self.crash(LeaseLost())
        elif self._clock.alarm_at is not None and self._clock.alarm_at <= self.now():
            self._tick()

    def add_to(self, commit: Commit) -> Callable[[], None]:
        decision, run = self._coordinator.take_decision(), self._run
        ended = run.finished_at is not None
        blobs = self.record.artifacts.unsaved()
        commit.rows.add(
            self.record.state,
            decision.run_changed,
            decision.units.values(),
            decision.attempts.values(),
            blobs,
        )
        commit.sync |= decision.sync
        commit.lease, commit.ends_run, self._has_uncommitted = self._lease, ended, False
        commit.handled_signals += self._signals_handled
        self._signals_handled.clear()
        if self._letter_marks is not None and (mark := self._letter_marks.next()) is not None:
            commit.letter_marks.append((run.run_id, mark))
        for notice in decision.notices:
            if notice.kind == "dead_letter":
                commit.letters.append((run, notices.dead_letter(self.record)))
            commit.alerts += notices.alerts(self.record, notice, self.now())
        return partial(self._carry_out, decision, blobs, ended)

    def crash(self, error: BaseException) -> None:
        """Stop as if the process had died: the attempts are killed, and the store keeps what it had."""
        if not self._ended:
            self._error = explained(error)
            self._end()
            for task in self._tasks:
                task.cancel()

    def _carry_out(self, decision: Decision, blobs: dict[str, bytes], ended: bool) -> None:
        if self._ended:
            return
        if blobs:
            self.record.artifacts.mark_saved(blobs)
        self._jobs.note_changes(decision.units.values())
        self._report(decision)
        for unit in decision.units.values() if self.record.state.inner else ():
            pack_if_at_rest(self.record.state, unit)
        for order in decision.orders:
            if isinstance(order, Start):
                self._stops[order.attempt.path] = StopSignal()
                self._spawn(self._run_attempt(order.attempt))
            elif isinstance(order, Reply):
                self._requests.answer(order)
            elif not isinstance(order, Stop):
                self._spawn(self._look_up(order))
            elif (running := self._stops.get(order.path)) is not None:
                running.request()
        if decision.notices:
            self._on_alerts()
        if ended or self._may_leave():
            self._end()
        else:
            self._clock.set_alarm(self._coordinator.wake_at, self._tick)

    def _may_leave(self) -> bool:
        if self.leaves_when_idle and self._run.idle_until is not None and not self._has_uncommitted:
            return True
        return (
            self._longest_idle is not None
            and self._tasks_are_done()
            and not self._has_uncommitted
            and (self.wake_at or inf) - self.now() > self._longest_idle
        )

    def _tasks_are_done(self) -> bool:
        """Return whether no task is running. An ended task stays in the set until the loop's next turn."""
        return all(task.done() for task in self._tasks)

    def _report(self, decision: Decision) -> None:
        if self._observer is not None:
            self._observer.committed(decision)
        if self._watch is not None:
            try:
                self._watch(Update(self.record, decision.units.values(), decision.attempts.values()))
            except Exception:
                _log.exception("A watcher of run %s failed, and was dropped.", self._run.run_id)
                self._watch = None

    async def _run_attempt(self, attempt: Attempt) -> None:
        path, inner_retries, outcome = attempt.path, 0, _STOPPED
        try:
            if attempt.role is Role.MAIN and self._graph.nodes[attempt.stage].spec.effect is not None:
                await self._check_for_cancels()
            outcome = await self._jobs.run(
                self._executor,
                attempt,
                attempt.limit_at - self._clock.epoch,
                self._stops[path],
                partial(self.feed, events.Stopping(path)),
                None if self._observer is None else self._observer.traceparent(attempt),
                self._requests,
                is_alone=len(self._stops) == 1 and not self._commits.is_shared,
            )
            if self._observer is not None:
                await self._observer.add_steps(self._store, attempt)
        except asyncio.CancelledError:
            # Unless this driver crashed, the event loop is being shut down around it.
            self.feed(events.Cancel(insist=False))
        del self._stops[path]
        self._requests.forget(path)
        if not (outcome.ended is Ended.OK or self._ended):
            inner_retries = self._store.shared.get(RUN_RETRIES, self._run.run_id, int) or 0
        # A driver that may be parked must first see this task gone.
        alone = len(self._tasks) == 1 and self._longest_idle is None
        self.feed(events.Finished(path, outcome, inner_retries), alone=alone)

    async def _check_for_cancels(self) -> None:
        """Look for a cancel before an effect starts, since a stage may have blocked the loop's polling."""
        self._receive_cancels(await ask_store(self._store, partial(self._store.inbox.waiting_for, self._run)))
        if self._caller is not None and self._caller.cancelling() > self._caller_cancels:
            self.feed(events.Cancel(insist=False))
        while self._has_uncommitted and self._run.cancels and not self._ended:
            await asyncio.sleep(0.001)  # The order to stop comes with the cancel's commit.

    def _receive_cancels(self, signals: Sequence[tuple[int, events.Signal]]) -> None:
        for signal_id, signal in signals:
            if isinstance(signal, events.Cancel):
                self.receive(signal_id, signal)

    async def _look_up(self, lookup: Lookup) -> None:
        if self._lookups.is_quick(lookup) and not self._store.db.remote:
            self.feed(self._lookups.answer(lookup))
        elif isinstance(lookup, Evaluate):
            self.feed(await self._lookups.answer_within(lookup, lookup.limit_at - self.now()))
        else:
            self.feed(await asyncio.to_thread(self._lookups.answer, lookup))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work, context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            self.crash(asyncio.CancelledError())
        elif (error := task.exception()) is not None:
            self.crash(error)
        if self._ended:
            self._wakeup.set()

    def _tick(self) -> None:
        self._clock.take_alarm()
        self.feed(events.Tick())

    def _end(self) -> None:
        self._ended = True
        self._commits.withdraw(self)
        self._clock.clear_alarm()
        self._wakeup.set()
