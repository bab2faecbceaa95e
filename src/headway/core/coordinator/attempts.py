"""Decides what a stage or item does next. That follows from its row alone, so it holds after a restart."""

from __future__ import annotations

from headway.core import ledger
from headway.core.coordinator import cuts, step_owners, suspension, waiting
from headway.core.coordinator.working_state import WorkingState
from headway.core.spec import Effect, Rate, StageSpec, Wait
from headway.core.state import Unit
from headway.core.status import BUSY, EffectState, Role, StageStatus

_UNSETTLED = (EffectState.DOUBT, EffectState.HALF_DONE)


def advance(work: WorkingState, unit: Unit) -> None:
    """Take the unit's next step, if one is due. Call this at any time on a unit that has not ended."""
    if unit.path in work.live:
        return
    stage = work.stage_of(unit)
    if isinstance(stage.action, Wait):
        if not waiting.may_go_on(work, unit, stage.action):
            return
    elif unit.wait.since is not None and suspension.goes_on_waiting(work, unit):
        return
    if unit.retry.reset_due and stage.reset is not None and not work.only_closing:
        return _reset(work, unit, stage)
    if unit.effect.verify_due:
        return _recover(work, unit, Role.VERIFY)
    due = _due_at(work, unit)
    blocked_as = _status_if_blocked(work, unit, stage, due)
    if unit.path in work.state.inner:
        blocked_as = step_owners.status_due_to_steps(work, unit, blocked_as)
        if blocked_as is StageStatus.RECONCILING:
            return work.move(unit, blocked_as)
    effect = stage.effect
    if effect is not None and unit.effect.state in _UNSETTLED and (blocked_as or not effect.idempotent):
        return _settle_doubt(work, unit, effect, blocked_as)
    if blocked_as is not None:
        return work.end(unit, blocked_as)
    _attempt_when_due(work, unit, stage, due)


def out_of_time_status(stage: StageSpec) -> StageStatus:
    return StageStatus.SKIPPED_BUDGET if stage.optional else StageStatus.BUDGET_EXHAUSTED


def start_recovery(work: WorkingState, unit: Unit, role: Role) -> None:
    """Start a reset, reconcile, verify or compensate. All tries of it share one `recovery_budget`."""
    if work.paused:
        return
    ends_at = unit.retry.recovery_ends_at or work.now + work.stage_of(unit).recovery_budget
    unit.retry = unit.retry.updated(recovery_ends_at=ends_at)
    work.start(unit, role, ends_at).remaining_stage = ends_at - work.now
    work.mark_changed(unit)


def release_dependents(work: WorkingState, unit: Unit) -> None:
    """End a stage whose `reset` has outlasted its time. The reset goes on, but later stages need not wait."""
    work.end(
        unit, _status_if_blocked(work, unit, work.stage_of(unit), _due_at(work, unit)) or StageStatus.FAILED
    )


def _status_if_blocked(work: WorkingState, unit: Unit, stage: StageSpec, due: float) -> StageStatus | None:
    """Return the status that the unit ends with because no attempt may be made, or None if one may."""
    if unit.spec is not None and next(work.around(unit)).status not in BUSY:  # No replay will come to it.
        return unit.pending_status or StageStatus.FAILED
    out_of_quota = unit.retry.next_attempt == "if_quota" and not work.run.has_retries_left
    if unit.retry.next_attempt is None or out_of_quota:
        return unit.pending_status or StageStatus.FAILED
    if work.forbids_attempt(unit, stage) or (
        unit.status is StageStatus.WAITING and waiting.is_needless(work, unit)
    ):
        return StageStatus.CANCELLED
    if unit.path in work.state.inner and step_owners.is_held_back(work, unit):
        return StageStatus.CANCELLED
    # Only a cleanup stage can start before its ancestors are settled, and so outlive what was approved.
    reviewed = work.whole_of(unit).approval.review_digest if stage.always and unit.spec is None else None
    if reviewed is not None and not reviewed.startswith(work.review_digest(work.whole_of(unit))):
        return StageStatus.REJECTED
    assert unit.deadline_at is not None
    if ledger.attempt_limit(stage, due, unit.deadline_at) is None:
        return (
            StageStatus.TIMED_OUT
            if unit.pending_status is StageStatus.TIMED_OUT
            else out_of_time_status(stage)
        )
    return None


def _due_at(work: WorkingState, unit: Unit) -> float:
    due = max(work.now, unit.retry.retry_at)
    return due if unit.index is None else max(due, _slot_at(work, unit))


def _slot_at(work: WorkingState, unit: Unit) -> float:
    """A `rate` paces the attempts of plain items. An item that holds other units took a slot to begin."""
    return work.whole_of(unit).fan_out.next_slot_at if work.graph.is_item(unit.path) else 0.0


def take_slot(work: WorkingState, whole: Unit, rate: Rate) -> None:
    whole.fan_out = whole.fan_out.updated(next_slot_at=work.now + rate.interval)
    work.mark_changed(whole)


def _attempt_when_due(work: WorkingState, unit: Unit, stage: StageSpec, due: float) -> None:
    if unit.is_step and not work.has_caller(unit):
        return step_owners.park(work, unit)
    if unit.retry.next_attempt == "if_quota":
        unit.retry = unit.retry.updated(next_attempt="due")
        work.run.retries_used += 1
        work.decision.run_changed = True
    must_wait = due > work.now or (work.defers_effects and stage.effect is not None)
    if must_wait:
        work.sleep(unit, due)
    if must_wait or (work.paused and not unit.is_step):
        return work.move(unit, StageStatus.BACKING_OFF)

    assert unit.deadline_at is not None
    limit = ledger.attempt_limit(stage, work.now, unit.deadline_at)
    assert limit is not None
    whole, node = work.whole_of(unit), work.nodes[unit.stage]
    attempt = work.start(unit, Role.MAIN, limit)
    if stage.budget:
        budget = ledger.budget_of(stage, whole.input_bytes) - whole.spent
        attempt.remaining_stage = (whole.started_at or 0.0) + budget - work.now
    else:
        attempt.remaining_stage = unit.deadline_at - work.now
    attempt.reserved_downstream = node.reserved_downstream + node.reserved_outside
    if unit.retry.backoff:
        attempt.backoff = unit.retry.backoff
        unit.retry = unit.retry.updated(backoff=0.0)
    attempt.approval = whole.approval.approved_digest
    work.move(unit, StageStatus.RUNNING)
    if stage.effect is not None:
        work.decision.sync = True  # This row is the effect's intent.
    if stage.fan_out is not None and stage.fan_out.rate is not None and stage.loop is None:
        take_slot(work, whole, stage.fan_out.rate)


def _reset(work: WorkingState, unit: Unit, stage: StageSpec) -> None:
    work.move(unit, StageStatus.RESETTING)
    cuts.keep_only_effects(work, unit)
    start_recovery(work, unit, Role.RESET)
    node = work.nodes[unit.stage]
    holds_up_others = node.reserved_downstream or node.reserved_outside
    if holds_up_others and not work.graph.is_item(unit.path) and unit.effect.state not in _UNSETTLED:
        work.sleep(unit, work.group_ends_at(unit) - node.reserved_downstream - work.run.grace / 10)


def _settle_doubt(work: WorkingState, unit: Unit, effect: Effect, blocked_as: StageStatus | None) -> None:
    if effect.reconcile is not None and not work.run.unconfirmed:
        _recover(work, unit, Role.RECONCILE)
    elif unit.effect.state is EffectState.DOUBT:
        end_in_doubt(work, unit)
    else:
        work.record_completion(unit)
        work.end(unit, blocked_as or unit.pending_status or StageStatus.FAILED)


def _recover(work: WorkingState, unit: Unit, role: Role) -> None:
    if work.only_closing:
        return end_in_doubt(work, unit)
    if unit.status is not StageStatus.RECONCILING or unit.wake_at is None or unit.wake_at <= work.now:
        work.move(unit, StageStatus.RECONCILING)
        start_recovery(work, unit, role)


def end_in_doubt(work: WorkingState, unit: Unit) -> None:
    if not unit.effect.verify_due:
        unit.effect = unit.effect.updated(state=EffectState.DOUBT)
        work.record_completion(unit)
    work.end(unit, StageStatus.IN_DOUBT)
