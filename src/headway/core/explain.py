"""Describes in words what happened to a run and its stages."""

from __future__ import annotations

from collections.abc import Iterator
from shlex import quote

from headway.core import waits
from headway.core.paths import Addressed, address, enclosing
from headway.core.quantities import format_duration
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.core.state import Unit
from headway.core.status import EffectState, RunStatus, StageStatus
from headway.core.suggestions import did_you_mean
from headway.core.unit_parts import Approval

_REASON_CHARS = 300
_CAUSE_CHARS = 1200
"""A run's cause may be longer than other reasons, since it can end in commands to type."""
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
    StageStatus.SKIPPED_CONDITION: "was skipped: its `when` was false",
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


def unit_name(unit: Addressed) -> str:
    stage, index, rest = address(unit.path).split
    return unit.path if rest or index < 0 else f"{stage}[{index}]"


def unit_arguments(unit: Addressed) -> str:
    """Return the words that name the unit on the command line."""
    stage, index, rest = address(unit.path).split
    return quote(unit.path) if rest or index < 0 else f"{quote(stage)} --item {index}"


def unit_line(state: RunState, unit: Unit, reason_chars: int = _REASON_CHARS) -> str:
    """Describe a stage or item in a line, such as `planner timed out after 15m 0s (2 attempts); ...`."""
    if unit.status is StageStatus.WAITING and not waits.needs_verdict(unit):
        return _waiting_line(state, unit, reason_chars)
    if unit.status is StageStatus.WAITING and unit.step.stray is not None:
        return f"{unit_name(unit)} is held, since the replay of its stage strayed."
    attempts = [each for each in state.main_attempts(unit.path) if each.status is not StageStatus.WAITING]
    line = f"{unit_name(unit)} {_VERBS[unit.status]}"
    if unit.status is StageStatus.IN_DOUBT and attempts and unit.effect.state is EffectState.NONE:
        return f"{unit_name(unit)} was stopped, since one of its steps is in doubt."
    # A wait for a person's answer is no part of how long it ran.
    ran_until = attempts[-1].finished_at if attempts else unit.finished_at
    if unit.status in _TIMED and unit.started_at is not None and ran_until is not None:
        joint = "in" if unit.status is StageStatus.SUCCEEDED else "after"
        line += f" {joint} {format_duration(ran_until - unit.started_at)}"
    if len(attempts) > 1:
        line += f" ({len(attempts)} attempts)"
    if attempts and attempts[-1].processes_stopped and attempts[-1].termination_lag is not None:
        count, lag = attempts[-1].processes_stopped, format_duration(attempts[-1].termination_lag)
        line += f"; {count} {'process' if count == 1 else 'processes'} stopped in {lag}"
    if unit.status is StageStatus.TIMED_OUT and unit.finished_at is not None:
        # Any other timeout's message only repeats this line.
        is_news = unit.failure and (unit.wait.asked_at or "idle_timeout" in unit.failure.message)
        silence = f" {unit.failure.message}" if unit.failure and is_news else ""
        return f"{line}. {format_duration(state.run.deadline_at - unit.finished_at)} left.{silence}"
    if unit.failure is None or unit.status is StageStatus.RUNNING:
        return line + "."
    return f"{line}: {_shortened(unit.failure.message, reason_chars)}"


def _waiting_line(state: RunState, unit: Unit, chars: int) -> str:
    if unit.wait.answer is not None:
        return f"{waits.full_name(unit)} has its answer."
    if unit.wait.question is None:
        steps = [unit_line(state, state.unit(path), chars) for path in unit.wait.waits_on[:3]]
        return " ".join(steps) or f"{unit_name(unit)} is waiting."
    line = f"{waits.full_name(unit)} is waiting for an answer: {_shortened(unit.wait.question, chars)}"
    if (last := unit.wait.latest) is not None and last.refusal is not None:
        line += f" (The answer of {last.by} was refused: {_shortened(last.refusal, chars)})"
    return line


def _shortened(text: str, chars: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= chars else f"{text[: chars // 2]} … {text[-chars // 2 :]}"


def culprit(state: RunState) -> Unit | None:
    """Return the stage or item that a person should look at first."""
    if state.run.status is RunStatus.NEEDS_ATTENTION and (unit := next(needing_person(state), None)):
        return unit
    unit = None if state.run.ending_stage is None else state.stages.get(state.run.ending_stage)
    # A fan-out's own failure says more than its item's, since it also counts those that succeeded.
    while unit is not None and unit.failed_at is not None and unit.fan_out.count is None:
        unit = state.unit(unit.failed_at)
    return unit


def origin(state: RunState, unit: Unit) -> Unit:
    """Return the innermost unit whose failure this one passed on, or else the unit itself."""
    return unit if unit.failed_at is None else origin(state, state.unit(unit.failed_at))


def cause(state: RunState) -> str | None:
    run = state.run
    if run.status is RunStatus.SUCCEEDED or (run.finished_at is None and run.ending is None):
        return None
    unit = culprit(state)
    line = (
        _WITHOUT_STAGE.get(run.ending or run.status) if unit is None else unit_line(state, unit, _CAUSE_CHARS)
    )
    if run.unconfirmed:
        return f"A process could not be confirmed dead. {line}"
    if run.status is RunStatus.NEEDS_ATTENTION and (unit is None or unit.status not in NEEDS_PERSON):
        return f"The run's owner died, and its effects are still to be put right. {line or ''}".strip()
    return line and line + _half_done_note(state)


def standing_verdict(unit: Unit) -> Approval | None:
    """Return the verdict on the work as it is now, and not one on a draft that has been redone since."""
    refused, verdicts = unit.status is StageStatus.REJECTED, unit.approval.verdicts
    is_decided = verdicts and (refused or unit.approval.approved_digest)
    return verdicts[-1] if is_decided and verdicts[-1].approved != refused else None


def no_such_stage(name: str, spec: PipelineSpec) -> str:
    names = [stage.name for stage in spec.stages]
    hint = did_you_mean(name, names) or f" Its stages: {', '.join(names[:20])}."
    return f'Pipeline "{spec.name}" has no stage "{name}".{hint}'


def no_such_path(path: str, spec: PipelineSpec) -> str:
    """Say how to write the path of a stage that was given with too few or too many numbers."""
    name, parts = Addressed(path).stage, []
    for stage in (spec.by_name[each] for each in reversed([name, *enclosing(name)])):
        parts += [stage.short_name, *["ITEM"] * bool(stage.fan_out), *["ROUND"] * bool(stage.loop)]
    return f'The run has no "{path}". Paths of that stage have the form {"/".join(parts)}.'


def needs_person(unit: Unit) -> bool:
    """Return whether the unit is an effect that a person must put right, and does not just hold one."""
    return unit.status in NEEDS_PERSON and unit.effect.state is not EffectState.NONE


def needing_person(state: RunState) -> Iterator[Unit]:
    return (unit for unit in state.units() if needs_person(unit))


def _half_done_note(state: RunState) -> str:
    """Name the effects that may be half done. Compensation leaves those alone, so a person must be told."""
    names = [unit_name(unit) for unit in state.units() if unit.effect.state is EffectState.HALF_DONE]
    listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    return f"\n{listed} may be half done, and nothing undid that." if names else ""
