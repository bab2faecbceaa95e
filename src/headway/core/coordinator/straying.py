"""Holds a new effect step while the attempt has yet to come back to an earlier one, and asks a person.

A model that is asked afresh words its tool calls afresh, so the new step may be the earlier one over again.
"""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator.step_calls import StepCalls
from headway.core.coordinator.step_owners import steps_of
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import Notice
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address
from headway.core.requests import StepCalled
from headway.core.state import Unit
from headway.core.status import EffectState, StageStatus
from headway.core.unit_parts import Approval, Stray

PATIENCE_SECONDS = 1.0
"""Tools that run side by side come in any order, so the earlier step gets this long to follow."""
_UNANSWERED = Failure(
    FailureClass.TRANSIENT, FailureKind.TIMEOUT, "Its replay strayed, and nobody said in time what to do."
)


def hold(work: WorkingState, calls: StepCalls, step: Unit, request: StepCalled, *, is_changed: bool) -> None:
    """`is_changed` says that the step has a key, and that other arguments of it were approved."""
    earlier = step.path if is_changed else None
    stray = Stray(work.now + PATIENCE_SECONDS * (not is_changed), earlier, request.arguments, request.digest)
    step.step = step.step.updated(stray=stray)
    calls.held[step.path] = None
    work.mark_changed(step)


def advance(work: WorkingState, step: Unit) -> bool:
    """Go on with a held step, and return whether it is still held."""
    stray, calls = step.step.stray, work.step_calls.get(address(step.path).parent)
    assert stray is not None
    if calls is not None and step.path in calls.held and stray.earlier != step.path:
        if not calls.owed:
            release(work, step)
            return False
        if stray.earlier not in calls.owed and (earlier := _likeliest(work, calls, step)) != stray.earlier:
            step.step = step.step.updated(stray=replace(stray, earlier=earlier))
            step.approval = step.approval.updated(review_withdrawn=step.status is StageStatus.WAITING)
            work.move(step, StageStatus.PENDING)
        if work.now < stray.asks_at:
            work.sleep(step, stray.asks_at)
            return True
    if work.now >= (until := work.latest_start(step)):
        release(work, step)
        _fail(work, step, _UNANSWERED)
        return True
    if step.status is not StageStatus.WAITING:
        step.approval = step.approval.updated(review_digest=work.review_digest(step))
        work.move(step, StageStatus.WAITING)
        work.decision.notices.append(Notice("waiting", step.path))
    work.sleep(step, until)
    return True


def release(work: WorkingState, step: Unit) -> None:
    step.step, step.wake_at = step.step.updated(stray=None), None
    work.move(step, StageStatus.PENDING)
    if (calls := work.step_calls.get(address(step.path).parent)) is not None:
        calls.held.pop(step.path, None)


def come_back_to(work: WorkingState, calls: StepCalls, paths: list[str]) -> None:
    owed = len(calls.owed)
    for path in paths:
        calls.seen.add(path)
        calls.owed.pop(path, None)
    if len(calls.owed) < owed:
        work.to_advance.extend(map(work.state.unit, calls.held))


def apply_answer(work: WorkingState, step: Unit, verdict: Approval, *, use_earlier: bool) -> Unit | None:
    """Return the step that the held call now stands for, or None if the answer was to fail."""
    stray, owner = step.step.stray, work.parent_of(step)
    assert stray is not None and owner is not None
    release(work, step)
    step.approval = step.approval.updated(verdicts=(*step.approval.verdicts, verdict), review_withdrawn=False)
    earlier = None if stray.earlier is None else work.state.unit(stray.earlier)
    if not verdict.approved:
        reason = f"Its replay strayed, and {verdict.by} chose to fail" + (
            f": {verdict.note}" if verdict.note else "."
        )
        _fail(work, step, Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, reason))
        return None
    if stray.arguments is None:
        _waive(work, owner, [each for each in steps_of(work, owner) if each.path in stray.owed])
        work.move(step, StageStatus.RUNNING)
        work.succeed(step, None)
    elif not use_earlier:
        step.step = step.step.updated(arguments=stray.arguments, digest=stray.digest)
        step.approval = step.approval.updated(approved_digest=verdict.digest)
        _waive(work, owner, [] if earlier is None or earlier is step else [earlier])
    elif earlier is not None:
        step.step = step.step.updated(same_as=earlier.path)
        if earlier is not step:
            work.end(step, StageStatus.CANCELLED)
        return earlier
    return step


def _fail(work: WorkingState, step: Unit, failure: Failure) -> None:
    step.failure, step.step = failure, step.step.updated(fails_owner=True)
    work.end(step, StageStatus.CANCELLED)


def _waive(work: WorkingState, owner: Unit, steps: list[Unit]) -> None:
    for step in steps:
        step.step = step.step.updated(waived=True)
        work.mark_changed(step)
    if (calls := work.step_calls.get(owner.path)) is not None:
        come_back_to(work, calls, [step.path for step in steps])


def _likeliest(work: WorkingState, calls: StepCalls, step: Unit) -> str | None:
    """Return the oldest owed step of the same name that no other held step is being compared with."""
    strays = (work.state.unit(path).step.stray for path in calls.held)
    taken, name = {stray.earlier for stray in strays if stray}, work.stage_of(step).name
    owed = [work.state.unit(path) for path in calls.owed if path not in taken]
    # To run an approved call could repeat one that has acted, so those that have come first.
    owed.sort(key=lambda each: each.effect.state is EffectState.NONE)
    return next((each.path for each in owed if work.stage_of(each).name == name), None)
