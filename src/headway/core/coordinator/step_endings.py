"""Applies the end of an attempt to the steps that it called, and they to its outcome."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator import outcomes, steps, straying
from headway.core.coordinator.step_calls import StepCalls
from headway.core.coordinator.step_owners import steps_of
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.spec import Call, StageSpec
from headway.core.state import Unit
from headway.core.status import ArtifactState, EffectState, Role, StageStatus
from headway.core.unit_parts import StepPart, Stray

_LEFT = Failure(
    FailureClass.TRANSIENT,
    FailureKind.UNKNOWN,
    "Its caller went on or died without waiting for it.",
    killed=True,
)
_END = StageSpec("end", Call(""))
"""This stands for the end of a stage, where that is held as a new step would be."""


def finish_attempt(work: WorkingState, owner: Unit, outcome: Outcome) -> None:
    """Apply the end of any attempt. If it was a unit's own, the steps that it was running end with it."""
    attempt = work.live[owner.path]
    if attempt.role is not Role.MAIN or not work.state.inner.get(owner.path):
        work.step_calls.pop(owner.path, None)
        return outcomes.finish(work, owner, outcome)
    calls = steps.calls_of(work, owner)
    del work.step_calls[owner.path]
    _end_running_steps(work, owner, calls, outcome)
    if outcome.ended is Ended.OK and calls.failure is None:
        still_open = (step for step in steps_of(work, owner) if _is_open(step, calls))
        calls.failure = next(map(steps.interruption_by, still_open), None)
    has_own_reason = work.run.cancels or outcome.ended in (Ended.LOST, Ended.TIMED_OUT)
    if calls.failure is not None and not has_own_reason:
        outcome = replace(outcome, ended=Ended.FAILED, failure=calls.failure)
    if outcome.ended is Ended.OK and outcome.confirmed_dead and calls.owed:
        _hold_end(work, owner, calls, outcome)
    outcomes.finish(work, owner, outcome)
    _drop_questions(work, owner, calls, is_suspended=attempt.status is StageStatus.WAITING)


def _end_running_steps(work: WorkingState, owner: Unit, calls: StepCalls, outcome: Outcome) -> None:
    is_cut_off = outcome.ended not in (Ended.OK, Ended.FAILED)
    for step in steps_of(work, owner):
        if step.path in work.live and step.wait.answer is not None:
            outcomes.finish(work, step, Outcome(Ended.LOST, began=False))
        elif step.path in work.live and work.live[step.path].role is Role.MAIN:
            if not is_cut_off:
                calls.failure = calls.failure or steps.interruption_by(step)
            ended = Outcome(Ended.FAILED, _LEFT) if calls.failure else Outcome(outcome.ended)
            outcomes.finish(work, step, replace(ended, confirmed_dead=outcome.confirmed_dead))
        elif step.status is StageStatus.BACKING_OFF:
            work.to_advance.append(step)


def _is_open(step: Unit, calls: StepCalls) -> bool:
    """Return whether the attempt began the step, and ended without knowing whether it happened."""
    is_unsettled = step.effect.state is not EffectState.NONE and step.status is not StageStatus.SUCCEEDED
    return is_unsettled and step.path in calls.seen and not step.step.waived


def _hold_end(work: WorkingState, owner: Unit, calls: StepCalls, outcome: Outcome) -> None:
    owed = tuple(calls.owed)
    identity = f"{_END.name} {work.live[owner.path].number}"
    spec = replace(_END, always=work.stage_of(owner).always)
    end = steps.add(work, owner, calls, spec, StepPart(identity, stray=Stray(work.now, owed[0], owed=owed)))
    owner.artifact, owner.artifact_state = outcome.artifact, ArtifactState.PARTIAL_UNVERIFIED
    owner.pending_status, owner.failure = StageStatus.SUCCEEDED, None
    work.to_advance.append(end)


def _drop_questions(work: WorkingState, owner: Unit, calls: StepCalls, *, is_suspended: bool) -> None:
    """Ask nobody about a call that is gone. One that a suspended attempt made will be made again."""
    for step in steps_of(work, owner):
        if step.path in calls.held and is_suspended:
            work.to_advance.append(step)
        elif step.path in calls.held:
            straying.release(work, step)
        elif is_suspended and step.status is StageStatus.WAITING and step.path not in calls.seen:
            steps.withdraw(work, step)
