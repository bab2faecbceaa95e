"""Applies the end of an attempt to its stage or item."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core import backoff
from headway.core.artifacts import Artifact
from headway.core.coordinator import attempts, cuts, saga, suspension, waiting
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Ended, Outcome
from headway.core.failures import LEAVES_DOUBT, Failure, FailureClass, FailureKind
from headway.core.quantities import format_duration
from headway.core.spec import StageSpec, Wait
from headway.core.state import Attempt, Unit
from headway.core.status import BUSY, ArtifactState, EffectState, Role, RunStatus, StageStatus

_STATUS_OF = {
    Ended.OK: StageStatus.SUCCEEDED,
    Ended.FAILED: StageStatus.FAILED,
    Ended.TIMED_OUT: StageStatus.TIMED_OUT,
    Ended.STOPPED: StageStatus.CANCELLED,
    Ended.LOST: StageStatus.INTERRUPTED,
}
_RUNNER_DIED = Failure(
    FailureClass.TRANSIENT, FailureKind.UNKNOWN, "Its runner died, or lost its lease.", killed=True
)
_NO_ANSWER = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, "It gave no answer.")
_STILL_ALIVE = Failure(FailureClass.PERMANENT, FailureKind.UNKNOWN, "A process or thread of it may live on.")


def finish(work: WorkingState, unit: Unit, outcome: Outcome) -> None:
    attempt = work.live.pop(unit.path)
    stage = work.stage_of(unit)
    if not outcome.confirmed_dead:
        work.run.unconfirmed = work.decision.run_changed = True
        work.record_ending(RunStatus.FAILED, unit.path.partition("/")[0])
        if outcome.ended is Ended.OK:
            outcome = replace(outcome, ended=Ended.FAILED, failure=_STILL_ALIVE, acted=True)
    _record(work, attempt, outcome, stage)
    unit.wake_at = None
    work.mark_changed(unit)
    if stage.effect is not None:
        work.decision.sync = True
    if attempt.role is Role.MAIN:
        if not suspension.attempt_ended(work, unit, attempt, outcome):
            _main_ended(work, unit, attempt, outcome, stage)
    elif outcome.ended is Ended.LOST:
        _close_recovery(unit)
    else:
        _RECOVERY_ENDED[attempt.role](work, unit, attempt)
    if unit.status in BUSY:
        attempts.advance(work, unit)


def _record(work: WorkingState, attempt: Attempt, outcome: Outcome, stage: StageSpec) -> None:
    attempt.finished_at = work.now
    attempt.status = _STATUS_OF[outcome.ended]
    attempt.artifact = outcome.artifact
    attempt.calls = outcome.calls
    attempt.warning = outcome.warning
    attempt.inputs = outcome.inputs
    attempt.termination_lag = outcome.termination_lag
    attempt.processes_stopped = outcome.processes_stopped
    attempt.began = outcome.began
    if outcome.ended is Ended.OK:
        attempt.happened = outcome.happened
    else:
        attempt.failure = outcome.failure or _failure_for(outcome, attempt)
        if outcome.ended is Ended.TIMED_OUT and not outcome.began:
            attempt.status = attempts.out_of_time_status(stage)
        elif attempt.failure is not None and attempt.failure.rejected:
            attempt.status = StageStatus.REJECTED
    work.mark_attempt_changed(attempt)


def _failure_for(outcome: Outcome, attempt: Attempt) -> Failure | None:
    if outcome.ended is Ended.TIMED_OUT:
        limit = format_duration(attempt.limit_at - attempt.started_at)
        what = (
            f"It was stopped at its limit of {limit}." if outcome.began else f"It could not start in {limit}."
        )
        return Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, what)
    return _RUNNER_DIED if outcome.ended is Ended.LOST else None


def _main_ended(work: WorkingState, unit: Unit, attempt: Attempt, outcome: Outcome, stage: StageSpec) -> None:
    if outcome.ended is Ended.OK:
        if stage.effect is not None:
            mark_done(work, unit)
        if unit.pending_status is StageStatus.SUCCEEDED:  # It has not come back to an effect step.
            return work.move(unit, StageStatus.RECONCILING)
        return work.succeed(unit, outcome.artifact)

    cuts.after_failure(work, unit, attempt)
    previous, unit.failure = unit.failure, attempt.failure or unit.failure
    unit.pending_status = StageStatus.FAILED if outcome.ended is Ended.LOST else attempt.status
    if outcome.artifact is not None:
        unit.artifact, unit.artifact_state = outcome.artifact, ArtifactState.PARTIAL_UNVERIFIED
    reset_due = outcome.began and outcome.confirmed_dead and stage.reset is not None
    unit.retry = unit.retry.updated(reset_due=reset_due, next_attempt=None)
    if attempt.failure is not None and outcome.ended is not Ended.STOPPED and outcome.confirmed_dead:
        if outcome.ended is Ended.LOST or (outcome.ended is Ended.TIMED_OUT and not outcome.began):
            unit.retry = unit.retry.updated(next_attempt="due")
        elif not attempt.failure.rejected:
            _plan_next_attempt(work, unit, attempt, attempt.failure, previous)
    if stage.effect is not None and outcome.began:
        _update_effect_state(work, unit, outcome, stage.effect.settle)


def _plan_next_attempt(
    work: WorkingState, unit: Unit, attempt: Attempt, failure: Failure, previous: Failure | None
) -> None:
    stage = work.stage_of(unit)
    if isinstance(stage.action, Wait) and (failure.failure_class is FailureClass.LOGICAL):
        return waiting.refuse(work, unit, failure.message)
    if failure.failure_class is FailureClass.LOGICAL:
        if unit.retry.repairs < stage.gate.repairs:
            unit.retry = unit.retry.updated(repairs=unit.retry.repairs + 1, next_attempt="due")
            unit.feedback = failure.message
        return
    unit.retry = unit.retry.updated(tries=unit.retry.tries + failure.calls)
    if backoff.may_retry(stage.retry, failure, unit.retry.tries, previous):
        wait = backoff.backoff_seconds(stage.retry, failure, unit.retry.tries, work.jitter(attempt))
        unit.retry = unit.retry.updated(backoff=wait, retry_at=work.now + wait, next_attempt="if_quota")


def _update_effect_state(work: WorkingState, unit: Unit, outcome: Outcome, settle: float) -> None:
    failure = outcome.failure
    if outcome.acted:
        mark_done(work, unit)
        unit.artifact = outcome.artifact
        return
    reported = failure if outcome.ended is Ended.FAILED and failure and not failure.killed else None
    if reported is not None and reported.harmless and outcome.confirmed_dead:
        return
    unit.effect = unit.effect.updated(settles_at=work.now + settle)
    if reported is None or reported.kind in LEAVES_DOUBT or not outcome.confirmed_dead:
        unit.effect = unit.effect.updated(state=EffectState.DOUBT)
    elif unit.effect.state is not EffectState.DOUBT:
        unit.effect = unit.effect.updated(state=EffectState.HALF_DONE)


def mark_done(work: WorkingState, unit: Unit) -> None:
    unit.effect = unit.effect.updated(state=EffectState.DONE)
    unit.retry = unit.retry.updated(next_attempt=None)
    effect = work.stage_of(unit).effect
    # An idempotent effect's earlier request may still land, so compensating it must still wait for that.
    if effect is None or not effect.idempotent:
        unit.effect = unit.effect.updated(settles_at=None)
    work.record_completion(unit)


def adopt_output(work: WorkingState, unit: Unit, output: Artifact | None) -> None:
    """Record that the effect happened. The output that was reported for it has yet to pass the gate."""
    mark_done(work, unit)
    unit.artifact = output
    unit.effect = unit.effect.updated(verify_due=True)
    unit.artifact_state = ArtifactState.NONE if output is None else ArtifactState.PARTIAL_UNVERIFIED


def _reset_ended(work: WorkingState, unit: Unit, attempt: Attempt) -> None:
    _close_recovery(unit)
    unit.retry = unit.retry.updated(reset_due=False)
    if attempt.status is not StageStatus.SUCCEEDED and unit.status in BUSY:
        unit.retry = unit.retry.updated(next_attempt=None)
        unit.failure = _with_cause(unit.failure, "Its reset failed, so it was not retried", attempt.failure)


def _reconcile_ended(work: WorkingState, unit: Unit, attempt: Attempt) -> None:
    if attempt.happened is None and _try_again(work, unit, attempt):
        return
    _close_recovery(unit)
    if attempt.happened is None:
        unit.failure = _with_cause(unit.failure, "Its reconcile did not settle that", attempt.failure)
        attempts.end_in_doubt(work, unit)
    elif attempt.happened:
        adopt_output(work, unit, attempt.artifact)
    elif unit.effect.settles_at is not None and attempt.started_at < unit.effect.settles_at:
        work.sleep(unit, unit.effect.settles_at)
    else:
        unit.effect = unit.effect.updated(state=EffectState.NONE, settles_at=None)


def _verify_ended(work: WorkingState, unit: Unit, attempt: Attempt) -> None:
    _close_recovery(unit)
    by_person = unit.effect.answered_by_person
    unit.effect = unit.effect.updated(verify_due=False, answered_by_person=False)
    if attempt.status is StageStatus.SUCCEEDED:
        work.succeed(unit, attempt.artifact)
    elif by_person:
        # A forgotten or mistyped --output must not set off compensation: the person can answer again.
        unit.failure = _with_cause(None, "Give its output with --output; this was refused", attempt.failure)
        attempts.end_in_doubt(work, unit)
    else:
        unit.failure = attempt.failure
        work.end(unit, StageStatus.FAILED)


def _compensate_ended(work: WorkingState, unit: Unit, attempt: Attempt) -> None:
    if attempt.status is not StageStatus.SUCCEEDED and _try_again(work, unit, attempt):
        return
    _close_recovery(unit)
    if attempt.status is StageStatus.SUCCEEDED:
        saga.mark_compensated(work, unit)
    else:
        unit.failure = attempt.failure
        work.move(unit, StageStatus.COMPENSATION_FAILED)


_RECOVERY_ENDED = {
    Role.RESET: _reset_ended,
    Role.RECONCILE: _reconcile_ended,
    Role.VERIFY: _verify_ended,
    Role.COMPENSATE: _compensate_ended,
}


def _try_again(work: WorkingState, unit: Unit, attempt: Attempt) -> bool:
    """Schedule another try of a recovery action, if it may have one. This does not use the retry quota."""
    policy, failure = work.stage_of(unit).retry, attempt.failure or _NO_ANSWER
    earlier = work.last_attempt(unit, attempt.role, skip=1) if unit.retry.recovery_tries else None
    tries = unit.retry.recovery_tries + failure.calls
    unit.retry = unit.retry.updated(recovery_tries=tries)
    previous = earlier.failure if earlier else None
    if work.run.unconfirmed or not backoff.may_retry(policy, failure, tries, previous):
        return False
    due = work.now + backoff.backoff_seconds(policy, failure, tries, work.jitter(attempt))
    if due >= (unit.retry.recovery_ends_at or 0.0):
        return False
    work.sleep(unit, due)
    return True


def _close_recovery(unit: Unit) -> None:
    unit.retry = unit.retry.updated(recovery_ends_at=None, recovery_tries=0)


def _with_cause(failure: Failure | None, what: str, cause: Failure | None) -> Failure:
    cause = cause or _NO_ANSWER
    earlier = f"{failure.message.rstrip('.')}.\n" if failure else ""
    return replace(failure or cause, message=f"{earlier}{what}: {cause.message}")
