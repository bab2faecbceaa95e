"""Takes an effect step through the rules for a stage's effect, and tells its callers how it ended.

A step's own attempt runs inside an attempt of its owner, which is the unit that called it. So a step that
is due starts only while it has a caller, and is otherwise *parked* as pending until a replay comes to it.
"""

from __future__ import annotations

from headway.core.coordinator import approval, attempts, straying
from headway.core.coordinator.step_calls import StepCalls
from headway.core.coordinator.step_owners import failure_of, has_failed_midway, park, settle_parked, steps_of
from headway.core.coordinator.working_state import WorkingState
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import step_path
from headway.core.requests import Reply
from headway.core.spec import StageSpec
from headway.core.state import Unit
from headway.core.status import BUSY, OUT_OF_TIME, EffectState, StageStatus
from headway.core.unit_parts import Approval, StepPart

_NO_TIME = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "No time was left for it.")


def calls_of(work: WorkingState, owner: Unit) -> StepCalls:
    if (calls := work.step_calls.get(owner.path)) is None:
        for step in (known := steps_of(work, owner)):
            if step.step.stray is not None:  # The attempt whose call was held is gone.
                straying.release(work, step)
        calls = work.step_calls[owner.path] = StepCalls(known)
    return calls


def add(work: WorkingState, owner: Unit, calls: StepCalls, spec: StageSpec, part: StepPart) -> Unit:
    calls.names[spec.name] += 1
    path = calls.paths[part.identity] = step_path(owner.path, f"{spec.name}-{calls.names[spec.name]}")
    work.state.put(step := Unit(path, started_at=work.now, spec=spec, step=part))
    calls.note_inside(step, path)
    work.mark_changed(step)
    return step


def advance(work: WorkingState, step: Unit) -> None:
    """Take the step's next move, if one is due. Call this at any time."""
    if step.path in work.live or step.finished_at is not None or step is not work.state.get(step.path):
        return
    spec, owner = work.stage_of(step), _owner_of(work, step)
    if step.deadline_at != owner.deadline_at:
        step.deadline_at = owner.deadline_at
        work.mark_changed(step)
    if step.status is StageStatus.WAITING and step.wait.answer is not None and not work.has_caller(step):
        return park(work, step)
    if step.status not in (StageStatus.PENDING, StageStatus.WAITING):
        return attempts.advance(work, step)
    if not (step.status is StageStatus.WAITING or step.step.stray or work.has_caller(step)):
        return
    is_new = step.effect.state is EffectState.NONE
    if is_new and (spec.effect or step.step.stray) and work.forbids_attempt(step, spec):
        return withdraw(work, step)
    if step.step.stray is not None and straying.advance(work, step):
        return
    if is_new and spec.approver is not None and step.approval.approved_digest is None:
        return approval.request(work, step, spec.approver)
    attempts.advance(work, step)


def withdraw(work: WorkingState, step: Unit) -> None:
    if step.step.stray is not None:
        straying.release(work, step)
    step.failure = None
    work.end(step, StageStatus.CANCELLED)


def decide(work: WorkingState, step: Unit, verdict: Approval, *, use_earlier: bool) -> None:
    owner = _owner_of(work, step)
    calls = work.step_calls.get(owner.path)
    if step.step.stray is None:
        approval.record(work, step, verdict)
    elif (meant := straying.apply_answer(work, step, verdict, use_earlier=use_earlier)) and meant is not step:
        if calls is not None and step.path in calls.callers:
            calls.note_inside(step, meant.path)
            for ticket, digest in calls.take_callers(step.path).items():
                calls.add_caller(meant.path, ticket, digest)
            inner = calls.inside.get(meant.step.identity, []) if meant.is_validated else []
            straying.come_back_to(work, calls, [meant.path, *inner])
        if meant.status is StageStatus.CANCELLED:
            meant.finished_at, meant.step = None, meant.step.updated(fails_owner=False)
            work.move(meant, StageStatus.PENDING)
        elif meant.finished_at is not None:
            ended(work, meant)
        step = meant
    if calls is not None:
        calls.note_if_owed(step)
    work.to_advance.extend((step, owner))


def ended(work: WorkingState, step: Unit) -> None:
    owner = _owner_of(work, step)
    if (calls := work.step_calls.get(owner.path)) is None:
        return _ended_between_attempts(work, owner, step)
    callers = calls.take_callers(step.path)
    if has_failed_midway(step):
        interrupt(work, owner, interruption_by(step))
    elif step.status is StageStatus.CANCELLED and callers:
        if (failure := _why_cancelled(step)) or not calls.is_stopping:
            interrupt(work, owner, failure or interruption_by(step))
    elif step.status is StageStatus.SUCCEEDED:
        work.decision.orders += [Reply(ticket, "result", step.artifact) for ticket in callers]
    else:
        work.decision.orders += [Reply(t, "failed", failure=step.failure or _NO_TIME) for t in callers]


def owner_ended(work: WorkingState, owner: Unit) -> None:
    """An owner in doubt may yet go on. Any other will not come back to its steps."""
    steps = steps_of(work, owner)
    for step in steps:
        if step.status is StageStatus.WAITING:
            withdraw(work, step)
    if owner.status is not StageStatus.IN_DOUBT:
        settle_parked(work, steps)


def interrupt(work: WorkingState, owner: Unit, failure: Failure) -> None:
    """Stop the owner's attempt from outside, so that its code is given no error to answer by trying again."""
    calls = work.step_calls[owner.path]
    if calls.failure is None or failure.failure_class is FailureClass.PERMANENT:
        calls.failure = failure
    calls.is_stopping = True
    work.stop(owner)


def interruption_by(step: Unit | None) -> Failure:
    """Return the failure of an attempt that is stopped for a step. The step's row decides what follows."""
    message = f"It was stopped, since {step.path if step else 'an effect step'} did not give it a result."
    return Failure(FailureClass.TRANSIENT, FailureKind.UNKNOWN, message, insistent=True, killed=True)


def _ended_between_attempts(work: WorkingState, owner: Unit, step: Unit) -> None:
    if owner.status not in BUSY:
        return
    is_end = owner.pending_status is StageStatus.SUCCEEDED and step.step.arguments is None
    if is_end and step.status is StageStatus.SUCCEEDED:
        return work.succeed(owner, owner.artifact)
    is_unapproved = (
        step.status in OUT_OF_TIME and work.stage_of(step).approver and not step.approval.approved_digest
    )
    if (failure := failure_of(step) if is_unapproved else _why_cancelled(step)) is not None:
        is_late = failure.kind is FailureKind.TIMEOUT
        owner.failure, owner.pending_status = (
            failure,
            StageStatus.TIMED_OUT if is_late else StageStatus.FAILED,
        )
        owner.retry = owner.retry.updated(next_attempt=None)
        work.mark_changed(owner)
    elif is_end:
        owner.pending_status = StageStatus.CANCELLED
        work.mark_changed(owner)
    work.to_advance.append(owner)


def _why_cancelled(step: Unit) -> Failure | None:
    return failure_of(step) if step.step.fails_owner else None


def _owner_of(work: WorkingState, step: Unit) -> Unit:
    owner = work.parent_of(step)
    assert owner is not None
    return owner
