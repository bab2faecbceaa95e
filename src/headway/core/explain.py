"""A run's rows in words: what happened, and what a person can type next."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from shlex import quote

from headway.core.quantities import format_duration
from headway.core.spec import PipelineSpec
from headway.core.state import WHOLE, Attempt, RunState, Unit
from headway.core.status import LEAVES_DEAD_LETTER, ArtifactState, EffectState, Role, RunStatus, StageStatus
from headway.core.suggestions import did_you_mean

_MOST_STEPS = 20
_REASON_CHARS = 300
NEEDS_PERSON = (StageStatus.IN_DOUBT, StageStatus.COMPENSATION_FAILED)
_VERBS = {
    StageStatus.PENDING: "has not started",
    StageStatus.WAITING: "is waiting for approval",
    StageStatus.RUNNING: "is running",
    StageStatus.STOPPING: "is being stopped",
    StageStatus.BACKING_OFF: "is waiting to try again",
    StageStatus.RESETTING: "is being reset",
    StageStatus.RECONCILING: "is being reconciled",
    StageStatus.COMPENSATING: "is being compensated",
    StageStatus.SUCCEEDED: "succeeded",
    StageStatus.FAILED: "failed",
    StageStatus.TIMED_OUT: "timed out",
    StageStatus.BUDGET_EXHAUSTED: "had no time left for an attempt",
    StageStatus.SKIPPED_DEPENDENCY: "was skipped: a stage before it did not succeed",
    StageStatus.SKIPPED_BUDGET: "was skipped for lack of time",
    StageStatus.REJECTED: "was rejected",
    StageStatus.IN_DOUBT: "may or may not have happened",
    StageStatus.CANCELLED: "was cancelled",
    StageStatus.COMPENSATED: "was compensated",
    StageStatus.COMPENSATION_FAILED: "could not be compensated",
}
_TIMED = (StageStatus.SUCCEEDED, StageStatus.FAILED, StageStatus.TIMED_OUT)
_WITHOUT_STAGE = {
    RunStatus.CANCELLED: "The run was cancelled.",
    RunStatus.SKIPPED_OVERLAP: "Another run of this pipeline was still going.",
    RunStatus.MISSED: "The slot passed before a scheduler could start it.",
}


def unit_name(unit: Unit | Attempt) -> str:
    return unit.stage if unit.item == WHOLE else f"{unit.stage}[{unit.item}]"


def unit_line(state: RunState, unit: Unit) -> str:
    """How a stage or item stands, such as `planner timed out after 15m 0s (2 attempts); ...`."""
    attempts = [a for a in state.attempts.get((unit.stage, unit.item), ()) if a.role is Role.MAIN]
    line = f"{unit_name(unit)} {_VERBS[unit.status]}"
    if unit.status in _TIMED and unit.started_at is not None and unit.finished_at is not None:
        joint = "in" if unit.status is StageStatus.SUCCEEDED else "after"
        line += f" {joint} {format_duration(unit.finished_at - unit.started_at)}"
    if len(attempts) > 1:
        line += f" ({len(attempts)} attempts)"
    if attempts and attempts[-1].processes_stopped and attempts[-1].termination_lag is not None:
        count, lag = attempts[-1].processes_stopped, format_duration(attempts[-1].termination_lag)
        line += f"; {count} {'process' if count == 1 else 'processes'} stopped in {lag}"
    if unit.status is StageStatus.TIMED_OUT and unit.finished_at is not None:
        return f"{line}. {format_duration(state.run.deadline_at - unit.finished_at)} left."
    if unit.failure is None or unit.status is StageStatus.RUNNING:
        return line + "."
    reason = " ".join(unit.failure.message.split())
    if len(reason) > _REASON_CHARS:
        reason = f"{reason[: _REASON_CHARS // 2]} … {reason[-_REASON_CHARS // 2 :]}"
    return f"{line}: {reason}"


def culprit(state: RunState) -> Unit | None:
    """The stage or item that a person should look at first."""
    if state.run.status is RunStatus.NEEDS_ATTENTION and (unit := next(_needing_person(state), None)):
        return unit
    return None if state.run.ending_stage is None else state.stages.get(state.run.ending_stage)


def cause(state: RunState) -> str | None:
    run = state.run
    if run.status is RunStatus.SUCCEEDED or (run.finished_at is None and run.ending is None):
        return None
    unit = culprit(state)
    line = _WITHOUT_STAGE.get(run.ending or run.status) if unit is None else unit_line(state, unit)
    if run.unconfirmed:
        return f"A process could not be confirmed dead. {line}"
    if run.status is RunStatus.NEEDS_ATTENTION and (unit is None or unit.status not in NEEDS_PERSON):
        return f"The run's owner died, and its effects are still to be put right. {line or ''}".strip()
    return line


def next_steps(state: RunState, spec: PipelineSpec, shown_status: RunStatus) -> list[str]:
    return list(islice(dict.fromkeys(_steps(state, spec, shown_status)), _MOST_STEPS))


def no_such_stage(name: str, spec: PipelineSpec) -> str:
    names = [stage.name for stage in spec.stages]
    hint = did_you_mean(name, names) or f" Its stages: {', '.join(names[:20])}."
    return f'Pipeline "{spec.name}" has no stage "{name}".{hint}'


def _steps(state: RunState, spec: PipelineSpec, status: RunStatus) -> Iterator[str]:
    run_id = state.run.run_id
    for unit in state.stages.values():
        if unit.status is StageStatus.WAITING:
            yield f"headway approve {run_id} {quote(unit.stage)} --digest {unit.review_digest}"
            yield f"headway reject {run_id} {quote(unit.stage)}"
    if status is RunStatus.INTERRUPTED:
        yield f"headway resume {run_id}"
    elif status is RunStatus.NEEDS_ATTENTION:
        units = list(islice(_needing_person(state), _MOST_STEPS))
        effects = {stage.name: stage.effect for stage in spec.stages}
        for unit in units:
            effect = effects.get(unit.stage)
            if unit.status is StageStatus.COMPENSATION_FAILED or (effect and effect.can_resolve_doubt):
                yield f"headway resume {run_id}"
            answer = f"headway reconcile {run_id} {quote(unit.stage)}"
            answer += "" if unit.item == WHOLE else f" --item {unit.item}"
            if unit.status is StageStatus.IN_DOUBT:
                yield f"{answer} --happened"
            yield f"{answer} --not-happened"
        if not units:
            yield f"headway resume {run_id}"
    elif status in LEAVES_DEAD_LETTER:
        failed = culprit(state)
        if failed is not None and failed.started_at is not None:
            yield f"headway logs {run_id} {quote(failed.stage)}"
            if failed.artifact_state is ArtifactState.PARTIAL_UNVERIFIED:
                yield f"headway artifact {run_id} {quote(failed.stage)} --partial"
        repeatable = {stage.name for stage in spec.stages if stage.effect and stage.effect.idempotent}
        repeats = any(
            unit.status is not StageStatus.SUCCEEDED
            and (unit.effect is EffectState.DONE or unit.stage not in repeatable)
            for unit in state.units()
            if unit.effect is not EffectState.NONE
        )
        yield f"headway retry {run_id}" + " --repeat-effects" * repeats


def _needing_person(state: RunState) -> Iterator[Unit]:
    return (unit for unit in state.units() if unit.status in NEEDS_PERSON and unit.count is None)
