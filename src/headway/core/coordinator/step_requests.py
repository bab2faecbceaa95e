"""Applies what a running attempt says about its effect steps."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core import waits
from headway.core.coordinator import outcomes, renewal, steps, straying, suspension
from headway.core.coordinator.step_calls import StepCalls, stands
from headway.core.coordinator.step_owners import has_failed_midway
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Ended, Outcome
from headway.core.requests import (
    Asked,
    Reply,
    StepAbandoned,
    StepCalled,
    StepEnded,
    StepFailed,
    StepReplayed,
    Suspend,
)
from headway.core.spec import RetryPolicy
from headway.core.state import Unit
from headway.core.status import EffectState, Role, StageStatus
from headway.core.unit_parts import StepPart

_SYNC_WITHIN_SECONDS = 0.05


def receive(work: WorkingState, request: Asked) -> None:
    attempt = work.live.get(request.path)
    if attempt is None or attempt.role is not Role.MAIN or attempt.number != request.attempt:
        return work.decision.orders.append(Reply(request.ticket, "stop"))
    owner = work.state.unit(request.path)
    calls = steps.calls_of(work, owner)
    calls.told_to_wait.pop(request.ticket, None)
    match request:
        case StepCalled() | StepFailed() if attempt.status is StageStatus.STOPPING:
            work.decision.orders.append(Reply(request.ticket, "stop"))
        case StepCalled() if not calls.is_stopping:
            _called(work, owner, calls, request)
        case StepEnded() if calls.is_runner(request.ticket):
            _ended(work, calls, request)
        case StepAbandoned():
            _abandoned(work, owner, calls, request)
        case StepFailed() if not calls.is_stopping:
            _failed(work, owner, calls, request)
        case Suspend():
            _suspend(work, owner, calls)
        case StepReplayed():
            straying.come_back_to(work, calls, calls.inside.get(request.identity, []))
            work.decision.orders.append(Reply(request.ticket, "result"))
    if calls.is_stopping:
        work.stop(owner)


def _called(work: WorkingState, owner: Unit, calls: StepCalls, request: StepCalled) -> None:
    for path in (path for identity in request.restarted for path in calls.inside.get(identity, ())):
        calls.seen.discard(path)
        calls.note_if_owed(work.state.unit(path))
    step = _step_for(work, owner, calls, request)
    is_joining = step.path in calls.callers or step.path in work.live
    is_own_call = step.step.identity == request.identity
    if step.path not in calls.seen and step.step.waived:
        step.step = step.step.updated(waived=False)
        work.mark_changed(step)
    is_done = step.status is StageStatus.SUCCEEDED
    straying.come_back_to(
        work, calls, [step.path, *(calls.inside.get(step.step.identity, ()) if is_done else ())]
    )
    if is_own_call and not is_joining:
        step = _renewed_if_due(work, step, request)
        _adopt(work, owner, calls, step, request)
    calls.add_caller(step.path, request.ticket, request.digest)
    if step.finished_at is not None:
        return steps.ended(work, step)
    steps.advance(work, step)
    if step.status is not StageStatus.WAITING or step.step.stray is not None:
        return
    others = map(work.state.unit, calls.told_to_wait.values())
    all_wait = all(other.status is StageStatus.WAITING for other in others)
    if request.is_idle and all_wait and not (calls.running or calls.held):
        _suspend(work, owner, calls)
    else:
        _tell_to_wait(work, calls, step, request.ticket)


def _ended(work: WorkingState, calls: StepCalls, request: StepEnded) -> None:
    step, was_to_sync = work.state.unit(calls.tickets[request.ticket]), work.decision.sync
    calls.running.discard(step.path)
    outcomes.finish(work, step, request.outcome)
    if step.effect_happened and step.is_validated:
        # It can share the next step's sync. A power cut before that leaves doubt, as one in the step does.
        work.decision.sync = was_to_sync
        work.sync_due_at = work.sync_due_at or work.now + _SYNC_WITHIN_SECONDS
    elif waits.needs_answer(step):
        _tell_to_wait(work, calls, step, request.ticket)


def _failed(work: WorkingState, owner: Unit, calls: StepCalls, request: StepFailed) -> None:
    """Calling the step again would repeat the effects inside it, whereas another attempt replays them."""
    inside = map(work.state.unit, calls.inside.get(request.identity, ()))
    if any(step.effect.state is not EffectState.NONE or step.path in work.live for step in inside):
        steps.interrupt(work, owner, replace(request.failure, harmless=False))
    else:
        work.decision.orders.append(Reply(request.ticket, "result"))


def _tell_to_wait(work: WorkingState, calls: StepCalls, step: Unit, ticket: str) -> None:
    calls.remove_caller(ticket)
    calls.told_to_wait[ticket] = step.path
    work.decision.orders.append(Reply(ticket, "waiting"))


def _step_for(work: WorkingState, owner: Unit, calls: StepCalls, request: StepCalled) -> Unit:
    if (path := calls.paths.get(request.identity)) is None:
        return steps.add(work, owner, calls, request.spec, StepPart(request.identity, within=request.within))
    step = work.state.unit(path)
    if step.step.same_as is not None and stands(earlier := work.state.unit(step.step.same_as)):
        return earlier
    return step


def _renewed_if_due(work: WorkingState, step: Unit, request: StepCalled) -> Unit:
    """Make a step that did nothing pending again, unless this call replays a person's refusal or silence."""
    if step.wait.answer is not None and request.entry != step.step.entry:
        # What led up to the question was not kept, and so nor is its answer.
        return renewal.renew(work, step)
    if step.finished_at is None or step.status is StageStatus.SUCCEEDED or has_failed_midway(step):
        return step
    if step.status is StageStatus.CANCELLED and stands(step):
        step.finished_at = step.failure = None
        step.step = step.step.updated(fails_owner=False)
        work.move(step, StageStatus.PENDING)
        return step
    spec = work.stage_of(step)
    was_asked = (spec.approver is not None or spec.effect is None) and step.approval.approved_digest is None
    is_replay = (request.entry, request.digest) == (step.step.entry, step.step.digest)
    return (
        step
        if was_asked and is_replay and step.status is not StageStatus.CANCELLED
        else renewal.renew(work, step)
    )


def _adopt(work: WorkingState, owner: Unit, calls: StepCalls, step: Unit, request: StepCalled) -> None:
    """Give the step today's options, and this call's arguments unless it is bound to others."""
    stage, part = work.stage_of(owner), step.step.updated(entry=request.entry)
    spec = replace(
        request.spec,
        retry=stage.retry if request.spec.retry == RetryPolicy() else request.spec.retry,
        always=stage.always,
        optional=stage.optional,
        recovery_budget=stage.recovery_budget,
    )
    is_changed = part.digest != request.digest
    if not stands(step) and step.finished_at is None:
        part = part.updated(key=request.key, arguments=request.arguments, digest=request.digest)
        if is_changed and step.status is StageStatus.WAITING:
            step.approval = step.approval.updated(review_withdrawn=True)
            work.move(step, StageStatus.PENDING)
    if (spec, part) != (step.spec, step.step):
        step.spec, step.step = spec, part
        work.mark_changed(step)
    if step.finished_at is not None or spec.effect is None or step.effect.state is not EffectState.NONE:
        return
    if step.step.stray is not None:
        straying.release(work, step)
    if stands(step) and is_changed and step.step.same_as != step.path:
        straying.hold(work, calls, step, request, is_changed=True)
    elif calls.owed and not stands(step) and step.status is not StageStatus.WAITING:
        straying.hold(work, calls, step, request, is_changed=False)


def _abandoned(work: WorkingState, owner: Unit, calls: StepCalls, request: StepAbandoned) -> None:
    """An effect whose caller has not heard how it ended stops the attempt, which might otherwise redo it."""
    path, was_runner = calls.tickets.get(request.ticket), calls.is_runner(request.ticket)
    calls.remove_caller(request.ticket)
    step = None if path is None else work.state.unit(path)
    if step is not None and was_runner:
        calls.running.discard(step.path)
        if not request.began:  # Otherwise its work may go on, so it ends only when the attempt has.
            outcomes.finish(work, step, Outcome(Ended.LOST, began=False))
    elif (
        step is not None and step.step.stray is not None and not (calls.is_stopping or work.has_caller(step))
    ):
        straying.release(work, step)
    is_unsettled = step is not None and (step.effect.state is not EffectState.NONE or step.path in work.live)
    if request.failure or is_unsettled or (request.began and (was_runner or step is None)):
        steps.interrupt(work, owner, request.failure or steps.interruption_by(step))


def _suspend(work: WorkingState, owner: Unit, calls: StepCalls) -> None:
    for step in map(work.state.unit, list(calls.held)):
        assert step.step.stray is not None
        step.step = step.step.updated(stray=replace(step.step.stray, asks_at=work.now))
        work.mark_changed(step)
        steps.advance(work, step)
    if calls.failure is None:
        suspension.suspend(work, owner)
        work.mark_changed(owner)
