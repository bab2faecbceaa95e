"""Explains what a run that did not succeed left undone, by applying the coordinator's rules to its rows."""

from __future__ import annotations

from collections.abc import Iterator

from headway.core import backoff, explain, ledger
from headway.core.failures import FailureClass
from headway.core.quantities import format_duration
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec, StageSpec
from headway.core.state import Unit
from headway.core.status import EffectState, StageStatus

_GAVE_UP = (StageStatus.FAILED, StageStatus.TIMED_OUT, StageStatus.BUDGET_EXHAUSTED)
_HELD_BACK = {
    StageStatus.BUDGET_EXHAUSTED: "no time was left",
    StageStatus.SKIPPED_BUDGET: "no time was left",
    StageStatus.CANCELLED: "it was cancelled",
}


def omissions(state: RunState, spec: PipelineSpec) -> Iterator[str]:
    """Yield a sentence about unused attempts, and one for each cleanup stage that did not finish."""
    culprit = explain.culprit(state)
    if culprit is not None and (unit := explain.origin(state, culprit)).stage in spec.by_name:
        stage = unit.spec_in(spec)
        if why := _why_not_retried(state, unit, stage):
            used = f"{unit.retry.tries:,} of {stage.retry.attempts:,} attempts"
            yield f"{explain.unit_name(unit)} stopped after {used}: {why}"
    for stage in spec.stages:
        if stage.always and (cleanup := state.stages.get(stage.name)) and cleanup.status in _HELD_BACK:
            what = "was skipped" if cleanup.pending_status is None else "did not finish"
            yield f"The cleanup stage {stage.name} {what}: {_HELD_BACK[cleanup.status]}."


def _why_not_retried(state: RunState, unit: Unit, stage: StageSpec) -> str | None:
    failures = [row.failure for row in state.main_attempts(unit.path) if row.failure]
    repeatable = stage.effect is None or stage.effect.idempotent
    gave_up = unit.status in _GAVE_UP or (unit.status is StageStatus.IN_DOUBT and repeatable)
    if not gave_up or not failures or not 0 < unit.retry.tries < stage.retry.attempts:
        return None
    failure = failures[-1]
    # A failed reset has added its own reason to the unit's failure.
    if failure != unit.failure or failure.failure_class is not FailureClass.TRANSIENT:
        return None
    if failure.exhausted:
        return "a layer inside it (`@retry`, `models` or a nested run) gave up, and that is final."
    if unit.effect.state is EffectState.HALF_DONE and not repeatable:
        return "an effect that may have acted is retried only with `idempotent` or `reconcile`."
    if unit.retry.next_attempt is not None:
        return _what_ran_out(state, unit, stage)
    if len(failures) > 1 and backoff.is_same_error(failure, failures[-2]):
        return (
            "the same error came twice running. To retry it all the same, exit 75, "
            "raise TransientError, or match it in the stage's `retry: {on: [...]}`."
        )
    return None


def _what_ran_out(state: RunState, unit: Unit, stage: StageSpec) -> str | None:
    if unit.finished_at is None or unit.deadline_at is None or state.run.cancels:
        return None
    # The coordinator looks at the quota first, and ends a unit as BUDGET_EXHAUSTED only for lack of time.
    wanted_quota = unit.retry.next_attempt == "if_quota" and unit.status is not StageStatus.BUDGET_EXHAUSTED
    if wanted_quota and not state.run.has_retries_left:
        return (
            f"the run had used up its `retry_quota` of {state.run.retry_quota:,}. Raise that to allow more."
        )
    due = max(unit.finished_at, unit.retry.retry_at)
    if unit.finished_at >= unit.deadline_at or ledger.attempt_limit(stage, due, unit.deadline_at):
        return None  # Its own line says that it used all its time, or else time was not what stopped it.
    wait = f", after a wait of {format_duration(due - unit.finished_at)}," if due > unit.finished_at else ""
    least = " of `min_attempt`" if stage.min_attempt else ""
    limits = "its `budget` and the run's `deadline`" if stage.budget else "the run's `deadline`"
    return f"another{least}{wait} would not fit in {limits}."
