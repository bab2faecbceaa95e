"""Goes on with an ended run after a person's answer, or tries again to settle its effects."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import dropwhile

from headway.core import explain
from headway.core.coordinator import late_answers, outcomes, questions, renewal, saga
from headway.core.coordinator.endings import failure_passed_on, record_failure
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Answer
from headway.core.graph import Kind
from headway.core.paths import address
from headway.core.state import Unit
from headway.core.status import BUSY, HELD_BACK, EffectState, RunStatus, StageStatus

_UNDONE = (StageStatus.COMPENSATING, StageStatus.COMPENSATED, StageStatus.COMPENSATION_FAILED)


def answer(work: WorkingState, event: Answer) -> None:
    """Apply an answer. If it is stale or would time the run out, raise `UsageError` and change nothing."""
    unit = questions.unit_to_answer(work.state, work.graph.spec, event)
    had_failed = unit.status not in explain.NEEDS_PERSON
    ending = _ending_now(work, answered=unit.path.partition("/")[0] if had_failed else None)
    settles_compensation = unit.status is StageStatus.COMPENSATION_FAILED
    if ending is None and not (settles_compensation or event.fresh_deadline or event.allow_timeout):
        late_answers.refuse_if_out_of_time(work, unit, event)

    _reopen_run(work, ending)
    if had_failed:
        for holder in reversed(list(work.around(unit))):
            # In a run that still ends, a stage with no effect of its own must not start more items.
            if ending is None or unit.spec is None or work.kind(holder) is Kind.ACTION:
                holder.pending_status = holder.failure = holder.failed_at = None
            _resume_holder(work, holder)
    work.record_answer(unit, event.happened)
    if settles_compensation:
        saga.mark_compensated(work, unit)
    elif event.happened:
        outcomes.adopt_output(work, unit, event.output)
        unit.effect = unit.effect.updated(answered_by_person=True)
        _resume_unit(work, unit)
    else:
        unit.effect = unit.effect.updated(state=EffectState.NONE, settles_at=None, verify_due=False)
        unit.retry = unit.retry.updated(next_attempt="due", retry_at=0.0, backoff=0.0)
        _resume_unit(work, unit)
    if had_failed:
        _record_other_failures(work, unit)
    for other in work.state.units():
        # Closing an ownerless run leaves these undecided, though they need no person.
        if other.status is StageStatus.IN_DOUBT and work.undoes_doubt(other):
            _resume_unit(work, other)
    _restart_held_back(work, redone=_going_on(work, unit) if event.happened else [unit, *work.around(unit)])
    if event.fresh_deadline:
        _give_fresh_deadline(work)


def try_again(work: WorkingState) -> None:
    """Ask each `reconcile` again, retry idempotent effects, and repeat failed compensations."""
    _reopen_run(work, _ending_now(work, answered=None))
    for unit in explain.needing_person(work.state):
        if unit.status is StageStatus.COMPENSATION_FAILED:
            work.move(unit, StageStatus.COMPENSATING)
            continue
        if any(_any_is_busy(work, u, work.graph.ancestors(u.stage)) for u in (unit, *work.around(unit))):
            continue
        effect = work.stage_of(unit).effect
        if effect is not None and effect.idempotent and not unit.effect.verify_due:
            unit.retry = unit.retry.updated(next_attempt="due")
        _resume_unit(work, unit)
    _restart_held_back(work, redone=[])


def _going_on(work: WorkingState, happened: Unit) -> list[Unit]:
    """Return the units around an effect that may do more work now: a replay, a round or further items."""

    def has_no_more(holder: Unit) -> bool:
        if work.kind(holder) is Kind.FAN_OUT:
            return len(work.state.items[holder.path]) >= (holder.fan_out.count or 0)
        return work.kind(holder) is Kind.GROUP  # Its members that were held back are restarted one by one.

    return list(dropwhile(has_no_more, work.around(happened)))


def _record_other_failures(work: WorkingState, answered: Unit) -> None:
    """Fail the groups around an answered effect again, if another of their stages had failed as well."""
    for holder in work.around(answered):
        if work.kind(holder) is Kind.GROUP:
            for member in work.members_of(holder.path).values():
                record_failure(work, member, member.status)


def _ending_now(work: WorkingState, answered: str | None) -> RunStatus | None:
    """Return the run's ending, or None if its only cause is gone and nothing has been undone for it.

    One such cause is the failure of the stage `answered`, which a person has answered for. The other is a
    process that could not be confirmed dead, which is also the only way in which a doubt fails a run.
    """
    run, stages = work.run, work.state.stages
    if run.ending_stage is None or any(_has_lost_its_work(work, unit) for unit in work.state.units()):
        return run.ending
    by_live_process = run.unconfirmed or stages[run.ending_stage].status is StageStatus.IN_DOUBT
    cause_is_gone = run.ending_stage == answered or (by_live_process and run.ending is RunStatus.FAILED)
    others = (stages[name] for name in work.graph.members() if name != answered)
    if not cause_is_gone or any(_fails_run(work, unit) for unit in others):
        return run.ending
    return RunStatus.CANCELLED if run.cancels else None


def _has_lost_its_work(work: WorkingState, unit: Unit) -> bool:
    """What failed in an optional stage or a lost item is undone even in a run that succeeds."""

    def is_spare(each: Unit) -> bool:
        if work.graph.is_item(each.path):
            return not each.was_validated and work.whole_of(each).is_validated
        return each.index is None and work.stage_of(each).optional and not each.was_validated

    is_undone = unit.status in _UNDONE and work.kind(unit) is Kind.ACTION
    return is_undone and not any(map(is_spare, (unit, *work.around(unit))))


def _fails_run(work: WorkingState, unit: Unit) -> bool:
    status = unit.status
    if work.wants_doubt_undone(unit):
        status = StageStatus.FAILED
    elif status is StageStatus.IN_DOUBT and work.kind(unit) is not Kind.ACTION:
        status = unit.pending_status or status
    return failure_passed_on(work, unit, status) is not None


def _give_fresh_deadline(work: WorkingState) -> None:
    work.run.deadline_at, work.run.retried_at = work.now + work.graph.spec.deadline, work.now
    for unit in _outermost_first(work.state.units()):
        if unit.finished_at is None and unit.deadline_at is not None and unit.spec is None:
            unit.spent = 0.0
            if unit.index is None:
                work.start_clock(unit)
            else:
                unit.deadline_at = work.whole_of(unit).deadline_at
            work.mark_changed(unit)


def _reopen_run(work: WorkingState, ending: RunStatus | None) -> None:
    questions.remember_open_questions(work)
    run = work.run
    if ending is not run.ending:
        run.ending, run.ending_stage = ending, None
    # Owning the run again is the proof that its processes are gone.
    run.status, run.finished_at, run.unconfirmed = RunStatus.RUNNING, None, False
    run.times_reopened += 1
    work.defers_effects = True
    work.decision.run_changed = work.decision.sync = True


def _resume_holder(work: WorkingState, holder: Unit) -> None:
    late_answers.resume_clock(work, holder)
    work.move(holder, StageStatus.RUNNING)
    if work.kind(holder) is Kind.ACTION:  # It was stopped for one of its steps, and is now replayed.
        holder.retry = holder.retry.updated(next_attempt="due", retry_at=0.0, backoff=0.0)


def _resume_unit(work: WorkingState, unit: Unit) -> None:
    for holder in reversed(list(work.around(unit))):
        if holder.status is StageStatus.IN_DOUBT and holder.effect.state is EffectState.NONE:
            _resume_holder(work, holder)
    late_answers.resume_clock(work, unit)
    unit.wake_at = None
    work.move(unit, StageStatus.RECONCILING)


def _restart_held_back(work: WorkingState, redone: list[Unit]) -> None:
    """Let the stages that only a doubt held back run now, and run the cleanup stages again after them."""
    if work.run.ending is not None or work.doubts:
        return
    for unit in _outermost_first(unit for unit in work.state.units() if unit.status in HELD_BACK):
        if unit.stage in work.nodes and unit.spec is None and _can_go_on(work, unit):
            late_answers.resume_clock(work, unit)
            work.move(unit, StageStatus.PENDING)
            redone += [unit, *work.around(unit)]
    by_group = defaultdict[str, set[str]](set)
    for unit in redone:
        by_group[address(unit.path).group].add(unit.stage)
    for group, names in by_group.items():
        _redo_cleanups(work, group, names)


def _redo_cleanups(work: WorkingState, group: str, redone: set[str]) -> None:
    for name, unit in work.members_of(group).items():
        node = work.nodes[name]
        if redone.isdisjoint(node.needs):
            continue
        redone.add(name)
        time_is_left = work.group_ends_at(unit) - work.now > node.held + node.reserved_downstream
        is_cleanup = node.spec.always and not node.has_effects and not node.dependents
        if is_cleanup and time_is_left and unit.is_complete and _is_in_open_holders(work, unit):
            renewal.renew_stage(work, unit)


def _outermost_first(units: Iterable[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: unit.path.count("/"))


def _any_is_busy(work: WorkingState, unit: Unit, stages: Iterable[str]) -> bool:
    """A cleanup stage can be in doubt along with a stage before it, and the two must not go on at once."""
    return any(work.seen_from(unit, name).status in BUSY for name in stages)


def _can_go_on(work: WorkingState, unit: Unit) -> bool:
    later = work.graph.descendants(unit.stage) if unit.index is None else ()
    return _is_in_open_holders(work, unit) and not _any_is_busy(work, unit, later)


def _is_in_open_holders(work: WorkingState, unit: Unit) -> bool:
    is_open = (StageStatus.RUNNING, StageStatus.PENDING)
    return all(each.status in is_open and each.pending_status is None for each in work.around(unit))
