"""Asks a person a question, and takes the answer. The wait counts against the deadline, but no budget."""

from __future__ import annotations

from math import inf

from msgspec.structs import replace

from headway.core import waits
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import FillQuestion, Notice
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.graph import Kind
from headway.core.paths import address
from headway.core.spec import Wait
from headway.core.state import Unit
from headway.core.status import ArtifactState, StageStatus
from headway.core.unit_parts import WaitAnswer

_MOST_ALERTS = 20
"""A wide fan-out would otherwise send an alert for each of its items."""


def may_go_on(work: WorkingState, unit: Unit, wait: Wait) -> bool:
    """Return whether the unit has an answer to check. Until an owner can do that, its budget stands still."""
    if unit.wait.answer is None and not _ask(work, unit, wait):
        return False
    if work.paused and unit.status is StageStatus.WAITING and not unit.is_step:
        return False
    restart_clock(work, unit)
    return True


def _ask(work: WorkingState, unit: Unit, wait: Wait) -> bool:
    """Begin or go on with the wait of a unit that has no answer. Return whether one had come early."""
    if is_needless(work, unit):
        restart_clock(work, unit)
        unit.wait = unit.wait.updated(asked_at=None)  # If the run goes on after all, its limit starts anew.
        work.end(unit, StageStatus.CANCELLED)
        return False
    # A wait inside a stage asks in plain text. A run that is only being closed asks nobody.
    if unit.wait.question is None and unit.spec is None and wait.has_template_marks and not work.only_closing:
        work.move(unit, StageStatus.RUNNING)
        if not work.paused:
            work.look_up(FillQuestion(unit.path))
        return False
    is_new = unit.status is not StageStatus.WAITING
    if is_new:
        _open(work, unit, wait)
        early = next((answer for answer in work.run.early_answers if _is_for(answer, unit)), None)
        if early is not None:
            work.run.early_answers = tuple(each for each in work.run.early_answers if each is not early)
            work.decision.run_changed = True
            _accept(work, unit, early)
            return True
    # A wait inside a stage ends while that stage still has its reserve, in which to go on without an answer.
    latest = work.latest_end(unit) if unit.spec is None else work.latest_start(unit)
    if work.now >= (until := min(latest, limit_at(work, unit))):
        restart_clock(work, unit)
        unit.failure = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "Nobody answered in time.")
        work.end(unit, StageStatus.TIMED_OUT)
        return False
    work.sleep(unit, until)
    if is_new and len(work.waiting) <= _MOST_ALERTS:
        work.decision.notices.append(Notice("waiting", unit.path))
    return False


def limit_at(work: WorkingState, unit: Unit) -> float:
    """A step or a wait inside a stage has the stage's `wait_limit`, unless it has its own."""
    limit = work.stage_of(unit).wait_limit or work.nodes[unit.stage].spec.wait_limit
    return inf if limit is None or unit.wait.asked_at is None else unit.wait.asked_at + limit


def receive(work: WorkingState, answer: WaitAnswer) -> Unit | None:
    """Return the unit that takes the answer. An early one is kept, and one that is late is dropped."""
    work.decision.sync = True
    for path in sorted(work.waiting):
        unit = work.state.unit(path)
        if waits.needs_answer(unit) and _is_for(answer, unit) and work.now <= (unit.wake_at or -inf):
            _accept(work, unit, answer)
            return unit
    if answer.is_early:
        work.run.early_answers, work.decision.run_changed = (*work.run.early_answers, answer), True
    return None


def refuse(work: WorkingState, unit: Unit, reason: str) -> None:
    """Set the unit's answer aside, so that the same asking goes on."""
    *earlier, last = unit.wait.answers
    unit.wait = unit.wait.updated(answers=(*earlier, replace(last, refusal=reason)))
    unit.failure = unit.pending_status = unit.artifact = unit.finished_at = None
    unit.artifact_state = ArtifactState.NONE
    unit.retry = unit.retry.updated(next_attempt="due")
    work.mark_changed(unit)


def is_needless(work: WorkingState, unit: Unit) -> bool:
    """Return whether waiting would only hold up a run or a group that cannot succeed as it stands."""
    stage = work.nodes[unit.stage].spec
    groups = (each for each in work.around(unit) if work.kind(each) is Kind.GROUP)
    has_failed = work.run.ending or work.doubts or any(group.pending_status for group in groups)
    return bool(has_failed and not stage.always) or work.forbids_attempt(unit, stage)


def restart_clock(work: WorkingState, unit: Unit) -> None:
    """Give the unit back the time that it waited, as far as the deadline allows."""
    if unit.wait.since is None:
        return
    waited, whole = work.now - unit.wait.since, work.whole_of(unit)
    unit.wait, unit.wake_at = unit.wait.updated(since=None), None
    work.mark_changed(unit)
    if unit.deadline_at is None or whole.deadline_at is None:
        return
    deadline_at = min(unit.deadline_at + waited, work.latest_end(unit))
    # Items and rounds share their stage's budget, which so lasts as long as that of the one that waited most.
    whole.spent -= waited if whole is unit else max(0.0, deadline_at - whole.deadline_at)
    unit.deadline_at, whole.deadline_at = deadline_at, max(deadline_at, whole.deadline_at)
    work.mark_changed(whole)


def idle_until(work: WorkingState) -> float | None:
    """Return when the first wait ends, if the run has nothing to do but wait for people."""
    if not work.waiting or work.live or work.looking_up:
        return None
    if work.paused:  # Work that is due may have been left for the next owner.
        return None if work.decision.units else work.run.idle_until
    for unit in work.busy.values():
        holds_others = work.kind(unit) is not Kind.ACTION and unit.wake_at is None
        if unit.status is not StageStatus.WAITING and not holds_others:
            return None
    return work.next_due()


def set_question(work: WorkingState, unit: Unit, question: str) -> None:
    others = [unit] if unit.spec is None else work.state.children(address(unit.path).parent)
    asked = max(each.wait.asking for each in others if waits.full_name(each) == waits.full_name(unit))
    unit.wait = unit.wait.updated(question=question, asking=asked + 1)


def _open(work: WorkingState, unit: Unit, wait: Wait) -> None:
    if unit.wait.question is None:
        set_question(work, unit, wait.question)
    asked_at = work.now if unit.wait.asked_at is None else unit.wait.asked_at
    unit.wait = unit.wait.updated(asked_at=asked_at, since=work.now)
    work.move(unit, StageStatus.WAITING)


def _is_for(answer: WaitAnswer, unit: Unit) -> bool:
    is_named = waits.is_named(unit, answer.name) if answer.is_early else unit.path == answer.name
    return is_named and answer.asking in (None, unit.wait.asking)


def _accept(work: WorkingState, unit: Unit, answer: WaitAnswer) -> None:
    taken = replace(answer, asking=unit.wait.asking)
    unit.wait, unit.wake_at = unit.wait.updated(answers=(*unit.wait.answers, taken)), None
    work.mark_changed(unit)
