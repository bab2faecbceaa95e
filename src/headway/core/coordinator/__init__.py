"""The state machine of a run. From the run's state and an event, it decides rows to commit and orders.

`flow` starts units. `groups`, `fan_out` and `loops` follow those that hold others, and `attempts` decides
what the rest do next. `outcomes` applies the end of an attempt, and `saga` compensates and ends the run.
`reopening` and `retrying` go on with a run that has ended. Throughout, `whole` is the unit of a stage itself,
as opposed to that of an item or a round.
"""

from __future__ import annotations

from math import inf

from headway.core import events, losses, waits
from headway.core.backoff import ITEMS_PER_EXTRA_RETRY as ITEMS_PER_EXTRA_RETRY
from headway.core.coordinator import (
    approval,
    attempts,
    conditions,
    fan_out,
    reopening,
    retrying,
    step_endings,
    step_requests,
    steps,
    waiting,
)
from headway.core.coordinator import outcomes as outcomes
from headway.core.coordinator.flow import Flow
from headway.core.coordinator.saga import Saga
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import Decision, Notice
from headway.core.graph import Graph
from headway.core.paths import address
from headway.core.requests import Asked
from headway.core.run_state import RunState, total_cost
from headway.core.state import Unit
from headway.core.status import LEAVES_DEAD_LETTER, Role, RunStatus, StageStatus
from headway.core.status import ArtifactState as ArtifactState
from headway.core.unit_parts import Approval


class Coordinator:
    """Changes `state` in place. If a decision cannot be committed, discard both and load the run again.

    The first event must be one that takes the run over: `Proceed`, `Abandon`, `Reopen`, `Answer` or
    `Retry`; a `Cancel` does that too.
    """

    def __init__(self, graph: Graph, state: RunState) -> None:
        self.state = state
        self._work = WorkingState(graph, state)
        self._flow = Flow(self._work)
        self._saga = Saga(self._work)
        self._taken_over = False

    @property
    def wake_at(self) -> float | None:
        """Return the instant at which the engine must send `Tick`, if there is one."""
        due = (each for each in (self._work.next_due(), self._work.sync_due_at) if each is not None)
        return min(due, default=None) if self.state.run.finished_at is None else None

    def handle(self, event: events.Event, now: float) -> None:
        """Apply an event. Changes add up until `take_decision`, so that events can share a commit."""
        work = self._work
        if work.run.finished_at is not None and not isinstance(event, events.Reopening):
            return
        work.now = now
        self._apply(event)
        if not self._taken_over:
            self._take_over()
        self._settle()

    def retry_due_at(self, path: str, ticket: str) -> float | None:
        """Return when the step that the ticket awaits is tried again, if it is backing off."""
        calls = self._work.step_calls.get(path)
        step = self.state.unit(calls.tickets[ticket]) if calls and ticket in calls.tickets else None
        return step.wake_at if step and step.status is StageStatus.BACKING_OFF else None

    def pause(self) -> None:
        """Start no more attempts or stage clocks. The ends of running attempts are still handled."""
        self._work.paused = True

    def take_decision(self) -> Decision:
        decision, self._work.decision = self._work.decision, Decision()
        return decision

    def _take_over(self) -> None:
        work = self._work
        self._taken_over = True
        # An effect step's own attempt ends with its owner's.
        for path, attempt in list(work.live.items()):
            unit = work.state.unit(path)
            if work.live.get(path) is attempt and not (unit.is_step and attempt.role is Role.MAIN):
                step_endings.finish_attempt(
                    work, unit, events.Outcome(events.Ended.LOST, calls=attempt.calls)
                )
        if work.busy:
            self._flow.wake_all()

    def _settle(self) -> None:
        work, run = self._work, self._work.run
        self._flow.drain()
        work.defers_effects = False
        while (unit := work.pop_due()) is not None:
            if unit.status is StageStatus.RESETTING and unit.path in work.live:
                attempts.release_dependents(work, unit)
            else:
                self._flow.advance(unit)
            self._flow.drain()

        status = RunStatus.WAITING if work.waiting else RunStatus.RUNNING
        if (
            not (work.live or work.busy)
            and self._flow.is_done()
            and (last_status := self._saga.advance()) is not None
        ):
            status, run.finished_at, run.cost_usd = last_status, work.now, total_cost(work.state)
            work.decision.sync = True
            if status in LEAVES_DEAD_LETTER:
                work.decision.notices.append(Notice("dead_letter"))
            elif work.graph.spec.alerts and losses.stopped_by_cap(work.state, work.graph.spec):
                work.decision.notices.append(Notice("spend_cap"))
        if work.sync_due_at is not None and (
            work.decision.sync or work.sync_due_at <= work.now or not work.live
        ):
            work.decision.run_changed |= not work.decision.sync  # Only a commit that writes is synced.
            work.decision.sync, work.sync_due_at = True, None
        idle_until = waiting.idle_until(work)
        if status is not run.status or idle_until != run.idle_until:
            run.status, run.idle_until, work.decision.run_changed = status, idle_until, True

    def _apply(self, event: events.Event) -> None:
        """Dispatch the event. `Proceed` and `Tick` change nothing by themselves, so they have no case."""
        work = self._work
        match event:
            case events.Finished():
                self._finished(event)
            case Asked():
                step_requests.receive(work, event)
            case events.Stopping():
                work.mark_stopping(self.state.unit(event.path))
            case events.LookupDone():
                work.looking_up.discard(event.path)
                self._lookup_done(self.state.unit(event.path), event)
            case events.Decide():
                self._decide(event)
            case events.WaitAnswered():
                if (answered := waiting.receive(work, event.answer)) is not None:
                    self._flow.advance(answered)
            case events.Cancel():
                self._cancel(insist=event.insist)
            case events.Abandon():
                work.only_closing = True
                while event.cancel and work.run.cancels < 2:
                    self._cancel(insist=True)
            case events.Reopen():
                reopening.try_again(work)
            case events.Answer():
                reopening.answer(work, event)
            case events.Retry():
                retrying.reopen(work, event)

    def _finished(self, event: events.Finished) -> None:
        work, unit = self._work, self.state.unit(event.path)
        if event.inner_retries > work.run.inner_retries:
            work.run.inner_retries, work.decision.run_changed = event.inner_retries, True
        step_endings.finish_attempt(work, unit, event.outcome)
        if unit.status is StageStatus.PENDING:  # It was sent back while its reset was still running.
            self._flow.advance(unit)

    def _lookup_done(self, unit: Unit, event: events.LookupDone) -> None:
        work = self._work
        match event:
            case events.ItemsCounted():
                fan_out.record_count(work, unit, event)
                self._flow.reconsider(unit)
            case events.ItemsGathered():
                gathered = (*unit.fan_out.gathered, (event.artifact.fingerprint, work.now))
                unit.fan_out = unit.fan_out.updated(gathered=gathered)
                work.succeed(unit, event.artifact)
                unit.pending_status = StageStatus.SUCCEEDED
            case events.Evaluated():
                self._flow.evaluated(unit, event.holds)
            case events.QuestionFilled() if unit.status is StageStatus.RUNNING and unit.wait.question is None:
                if isinstance(event.question, str):
                    waiting.set_question(work, unit, event.question)
                    self._flow.advance(unit)
                else:
                    unit.failure = event.question
                    work.end(unit, StageStatus.FAILED)
            case events.LookupFailed() if (waiter := conditions.waiting_for(work, unit)).finished_at is None:
                waiter.failure = event.failure
                work.end(waiter, StageStatus.FAILED)
            case events.VerdictRead() if unit.status is StageStatus.PENDING:
                reviewer = work.stage_of(unit).approver
                review = work.seen_from(unit, reviewer).artifact if reviewer else None
                assert reviewer is not None and review is not None
                note = "" if event.approved else event.review
                self._verdict(unit, Approval(event.approved, reviewer, review.fingerprint, work.now, note))

    def _decide(self, event: events.Decide) -> None:
        work, unit = self._work, self.state.get(event.stage)
        if unit is None or not waits.needs_verdict(unit):
            return
        if unit.approval.review_digest == event.digest and work.now <= (unit.wake_at or -inf):
            work.decision.sync = True
            verdict = Approval(event.approved, event.by, event.digest, work.now, event.note)
            if unit.spec is None:
                self._verdict(unit, verdict)
            else:
                steps.decide(work, unit, verdict, use_earlier=event.use_earlier)

    def _verdict(self, unit: Unit, verdict: Approval) -> None:
        if approval.record(self._work, unit, verdict):
            self._flow.restart(address(unit.path).group)
        elif verdict.approved:
            self._flow.advance(unit)

    def _cancel(self, *, insist: bool) -> None:
        work = self._work
        if self._flow.is_done() or (work.run.cancels and not insist):
            return
        work.run.cancels += 1
        work.decision.run_changed = True
        work.record_ending(RunStatus.CANCELLED, None)
        if self._taken_over:
            for unit in list(work.busy.values()):
                work.stop(unit)
            self._flow.wake_all()
