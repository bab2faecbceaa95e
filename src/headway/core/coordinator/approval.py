"""Keeps an effect from starting without its approval, and sends work back to be redone after a refusal."""

from __future__ import annotations

from headway.core import ledger
from headway.core.coordinator import attempts, renewal, waiting
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import Notice, ReadVerdict
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address
from headway.core.spec import HUMAN, Redo
from headway.core.state import Unit
from headway.core.status import StageStatus
from headway.core.unit_parts import Approval


def request(work: WorkingState, unit: Unit, approver: str) -> None:
    if approver == HUMAN:
        return _wait_for_person(work, unit)
    if work.seen_from(unit, approver).validated_artifact is not None:
        return work.look_up(ReadVerdict(unit.path))
    _refuse(work, unit, f"{approver} gave no verdict.")


def record(work: WorkingState, unit: Unit, verdict: Approval) -> bool:
    """Store a verdict, and return whether it sent work back, which changes the stages that are ready."""
    effect = work.stage_of(unit).effect
    assert effect is not None
    unit.approval = unit.approval.updated(verdicts=(*unit.approval.verdicts, verdict), review_withdrawn=False)
    unit.wake_at = None
    work.move(unit, StageStatus.PENDING)
    if verdict.approved:
        unit.approval = unit.approval.updated(approved_digest=verdict.digest)
        return False
    redo = effect.on_reject
    if redo is None or unit.approval.redos >= redo.times or not _can_redo(work, unit, redo):
        _refuse(work, unit, f"{verdict.by} did not approve" + (f": {verdict.note}" if verdict.note else "."))
        return False
    unit.approval = unit.approval.updated(redos=unit.approval.redos + 1)
    unit.fan_out = unit.fan_out.updated(count=None)
    loop = work.graph.with_descendants(redo.stage) & work.graph.ancestors(unit.stage)
    for name in sorted(loop):
        renewal.renew_stage(work, work.seen_from(unit, name))
    work.seen_from(unit, redo.stage).feedback = verdict.note or f"{verdict.by} did not approve."
    return True


def _can_redo(work: WorkingState, unit: Unit, redo: Redo) -> bool:
    group = work.parent_of(unit)
    failed_at = work.run.ending_stage if group is None else group.failed_at
    if failed_at is not None and address(failed_at).stage in work.graph.with_descendants(redo.stage):
        return False  # The run has failed there, and a redo would leave it failed with nothing to retry.
    node, first = work.nodes[redo.stage], work.seen_from(unit, redo.stage)
    budget_left = ledger.budget_of(node.spec, first.input_bytes) - renewal.time_spent(first)
    return (
        not work.forbids_attempt(unit, work.stage_of(unit))
        and budget_left > node.spec.min_attempt
        and work.group_ends_at(unit) - work.now > node.held + node.reserved_downstream
    )


def _wait_for_person(work: WorkingState, unit: Unit) -> None:
    if unit.status is not StageStatus.WAITING:
        unit.wait = unit.wait.updated(asked_at=work.now)
    latest, limit = work.latest_start(unit), waiting.limit_at(work, unit)
    if work.now >= (until := min(latest, limit)):
        unit.failure = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "Nobody approved it in time.")
        no_time = attempts.out_of_time_status(work.nodes[unit.stage].spec)
        return work.end(unit, StageStatus.TIMED_OUT if limit < latest else no_time)
    if unit.status is not StageStatus.WAITING:
        # A redo may give the same draft again, and a verdict sent twice must not count for both.
        suffix = f"-{unit.approval.redos}" if unit.approval.redos else ""
        unit.approval = unit.approval.updated(review_digest=work.review_digest(unit) + suffix)
        work.move(unit, StageStatus.WAITING)
        work.decision.notices.append(Notice("waiting", unit.path))
    work.sleep(unit, until)


def _refuse(work: WorkingState, unit: Unit, why: str) -> None:
    unit.failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, why, rejected=True)
    work.decision.notices.append(Notice("rejected", unit.path))
    work.end(unit, StageStatus.REJECTED)
