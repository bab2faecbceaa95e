"""Decides what the end of a unit means for its group or run, and for the stages after it."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator.attempts import out_of_time_status
from headway.core.coordinator.working_state import WorkingState
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address
from headway.core.spec import StageSpec
from headway.core.state import Unit
from headway.core.status import BUSY, HELD_BACK, RunStatus, StageStatus

_RUN_ENDING = {
    StageStatus.FAILED: RunStatus.FAILED,
    StageStatus.TIMED_OUT: RunStatus.TIMED_OUT,
    StageStatus.BUDGET_EXHAUSTED: RunStatus.TIMED_OUT,
    StageStatus.SKIPPED_BUDGET: RunStatus.TIMED_OUT,
    StageStatus.REJECTED: RunStatus.REJECTED,
}
_NO_TIME = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "No time was left for an attempt.")


def failure_passed_on(work: WorkingState, unit: Unit, status: StageStatus) -> StageStatus | None:
    """Return the failure that a stage or round gives what holds it by ending with `status`, if any."""
    if unit.index is None and work.stage_of(unit).optional:
        return None
    if status is StageStatus.IN_DOUBT and work.undoes_doubt(unit):
        status = StageStatus.TIMED_OUT if unit.pending_status is StageStatus.TIMED_OUT else StageStatus.FAILED
    return status if status in _RUN_ENDING else None


def record_failure(work: WorkingState, unit: Unit, status: StageStatus) -> None:
    """Pass a failure outwards at once, so that no effect starts after it. A fan-out judges its own items."""
    if status is StageStatus.SUCCEEDED or address(unit.path).is_step or work.graph.is_item(unit.path):
        return
    if (failed_as := failure_passed_on(work, unit, status)) is None:
        return
    if (parent := work.parent_of(unit)) is None:
        return work.record_ending(_RUN_ENDING[failed_as], unit.path)
    if parent.pending_status is None and parent.status in BUSY:
        if failed_as is StageStatus.BUDGET_EXHAUSTED:
            failed_as = out_of_time_status(work.stage_of(parent))
        label = work.stage_of(unit).short_name if unit.index is None else f"Round {unit.index}"
        failure = unit.failure or _NO_TIME
        parent.failure, parent.failed_at = replace(failure, message=f"{label}: {failure.message}"), unit.path
        decide(work, parent, failed_as)


def decide(work: WorkingState, holder: Unit, status: StageStatus) -> None:
    """Record the status that a group, loop or fan-out ends with once the units inside it have ended."""
    holder.pending_status = status
    work.mark_changed(holder)
    work.just_decided.append(holder)
    record_failure(work, holder, status)


def blocks_dependents(work: WorkingState, unit: Unit, stage: StageSpec) -> bool:
    if unit.status is StageStatus.SUCCEEDED or unit.status is StageStatus.SKIPPED_CONDITION:
        return False
    # What held it back came from outside the stage, so that blocks its dependents even if it is optional.
    return work.is_in_doubt(unit) or not stage.optional or unit.status in HELD_BACK
