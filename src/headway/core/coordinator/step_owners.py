"""Decides what a unit's steps mean for the unit itself, between its attempts."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator.waiting import is_needless
from headway.core.coordinator.working_state import WorkingState
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address
from headway.core.state import Unit
from headway.core.status import BUSY, OUT_OF_TIME, EffectState, StageStatus

_UNEXPLAINED = Failure(FailureClass.PERMANENT, FailureKind.UNKNOWN, "It did not succeed.")


def steps_of(work: WorkingState, owner: Unit) -> list[Unit]:
    return [each for each in work.state.inner.get(owner.path, {}).values() if each.spec is not None]


def status_due_to_steps(
    work: WorkingState, owner: Unit, blocked_as: StageStatus | None
) -> StageStatus | None:
    """Return what keeps the unit from another attempt, if anything. `RECONCILING` means that it must wait.

    `blocked_as` is the status that it would end with if it had no steps.
    """
    steps = steps_of(work, owner)
    is_settling = any(step.status in BUSY and step.status is not StageStatus.WAITING for step in steps)
    if is_settling or owner.pending_status is StageStatus.SUCCEEDED:
        return StageStatus.RECONCILING
    if doubtful := next((step for step in steps if step.status is StageStatus.IN_DOUBT), None):
        owner.failure = failure_of(doubtful)
        # A stage that is an effect too has its own doubt settled first.
        return StageStatus.IN_DOUBT if owner.effect.state is EffectState.NONE else StageStatus.CANCELLED
    if failed := next(filter(has_failed_midway, steps), None):
        owner.failure = failure_of(failed)
        blocked_as = StageStatus.TIMED_OUT if failed.status in OUT_OF_TIME else StageStatus.FAILED
        if failed.status is StageStatus.CANCELLED:
            blocked_as = StageStatus.CANCELLED
    return StageStatus.RECONCILING if blocked_as and settle_parked(work, steps) else blocked_as


def park(work: WorkingState, step: Unit) -> None:
    """Leave a step that is due until a replay comes to it."""
    step.wake_at = None
    work.move(step, StageStatus.PENDING)
    work.to_advance.append(work.state.unit(address(step.path).parent))


def has_failed_midway(step: Unit) -> bool:
    has_failed = step.finished_at is not None and step.status is not StageStatus.SUCCEEDED
    return has_failed and step.effect.state is not EffectState.NONE


def failure_of(step: Unit) -> Failure:
    failure = step.failure or _UNEXPLAINED
    return replace(failure, message=f"step {step.path}: {failure.message}", harmless=False, rejected=False)


def settle_parked(work: WorkingState, steps: list[Unit]) -> bool:
    """Settle the idempotent steps whose retry awaited a replay that will not come. Say if there were any."""
    parked = [s for s in steps if s.status is StageStatus.PENDING and s.effect.state is not EffectState.NONE]
    for step in parked:
        step.retry = step.retry.updated(next_attempt=None)
        work.move(step, StageStatus.RECONCILING)
        work.to_advance.append(step)
    return bool(parked)


def is_held_back(work: WorkingState, owner: Unit) -> bool:
    """A unit with effect steps is held back as an effect is, unless its replay would settle a doubt."""
    steps = steps_of(work, owner)
    effects = [step for step in steps if work.stage_of(step).effect is not None]
    parked = [s for s in effects if s.status is StageStatus.PENDING and s.effect.state is EffectState.DOUBT]
    if any(work.forbids_attempt(step, work.stage_of(step)) for step in (parked or effects)[:1]):
        return True
    return not parked and any(s.status is StageStatus.CANCELLED and is_needless(work, s) for s in steps)
