"""Lists the exact commands that a person can type next. Each names the question that it answers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from shlex import quote

from headway.core import explain, waits
from headway.core.coordinator.questions import failed_but_may_stand, needs_undone, reconcile_command
from headway.core.coordinator.retrying import effects_that_retry_repeats, is_plain_retry_refused
from headway.core.losses import stopped_by_cap
from headway.core.run_state import RunState
from headway.core.spec import Gate, PipelineSpec, StageSpec
from headway.core.state import Unit
from headway.core.status import (
    HELD_BACK,
    LEAVES_DEAD_LETTER,
    ArtifactState,
    EffectState,
    Role,
    RunStatus,
    StageStatus,
)

_MOST_STEPS = 20


def next_steps(state: RunState, spec: PipelineSpec, shown_status: RunStatus) -> list[str]:
    return list(islice(dict.fromkeys(_steps(state, spec, shown_status)), _MOST_STEPS))


def _steps(state: RunState, spec: PipelineSpec, status: RunStatus) -> Iterator[str]:
    run_id = state.run.run_id
    if status is RunStatus.INTERRUPTED:
        yield f"headway resume {run_id}"
    for unit in state.units():
        if waits.needs_answer(unit):
            yield f"headway answer {run_id} {quote(waits.full_name(unit))} --asking {unit.wait.asking} VALUE"
        elif waits.needs_verdict(unit):
            named = f"{run_id} {quote(unit.path)} --digest {unit.approval.review_digest}"
            yield from [f"headway approve {named} --use {use}" for use in waits.calls_to_use(unit)] or [
                f"headway approve {named}"
            ]
            yield f"headway reject {named}"
    if status is RunStatus.NEEDS_ATTENTION:
        yield from _steps_to_recover(state, spec)
    elif status in LEAVES_DEAD_LETTER:
        yield from _steps_to_retry(state, spec)
    elif status is RunStatus.SUCCEEDED and stopped_by_cap(state, spec):
        yield _retry_command(state, repeats=_has_acted(state) and is_plain_retry_refused(spec, state))


def _steps_to_recover(state: RunState, spec: PipelineSpec) -> Iterator[str]:
    run = state.run
    units = list(islice(explain.needing_person(state), _MOST_STEPS))
    if not units or any(_resume_helps(state, unit, unit.spec_in(spec)) for unit in units):
        yield f"headway resume {run.run_id}"
    work_is_left = run.ending is None and any(
        unit.status in HELD_BACK for unit in state.units() if unit.index is None
    )
    for unit in units:
        denial = "--undone" if needs_undone(state, unit) else "--not-happened"
        not_happened = f"{reconcile_command(state, unit)} {denial}"
        if unit.status is StageStatus.COMPENSATION_FAILED:
            yield not_happened
            continue
        yield (happened := _happened_command(state, unit, unit.spec_in(spec)))
        yield not_happened
        if work_is_left:
            yield f"{happened} --fresh-deadline"
        if run.ending is None:
            yield f"{not_happened} --fresh-deadline"


def _resume_helps(state: RunState, unit: Unit, stage: StageSpec) -> bool:
    effect, run = stage.effect, state.run
    if unit.status is StageStatus.COMPENSATION_FAILED or unit.effect.verify_due or run.unconfirmed:
        return True
    has_time = run.ending is None and (unit.deadline_at or 0.0) > (run.finished_at or 0.0)
    return effect is not None and bool(
        effect.reconcile or effect.compensate_in_doubt or (effect.idempotent and has_time)
    )


def _steps_to_retry(state: RunState, spec: PipelineSpec) -> Iterator[str]:
    run_id, failed = state.run.run_id, explain.culprit(state)
    if failed is not None and failed.started_at is not None:
        yield f"headway logs {run_id} {quote(failed.path)}"
        if failed.artifact_state is ArtifactState.PARTIAL_UNVERIFIED:
            yield f"headway artifact {run_id} {quote(failed.path)} --partial"
    repeats = effects_that_retry_repeats(spec, state) if _has_acted(state) else []
    for unit in repeats[: _MOST_STEPS // 2]:
        if failed_but_may_stand(state, unit, spec):
            yield _happened_command(state, unit, unit.spec_in(spec))
    yield _retry_command(state, repeats=bool(repeats))


def _has_acted(state: RunState) -> bool:
    in_packed_rows = state.packed is not None and state.packed.last_completion > 0
    return in_packed_rows or any(unit.effect.state is not EffectState.NONE for unit in state.units())


def _retry_command(state: RunState, *, repeats: bool) -> str:
    return (
        f"headway retry {state.run.run_id}" + f" --revision {state.run.revision} --repeat-effects" * repeats
    )


def _happened_command(state: RunState, unit: Unit, stage: StageSpec) -> str:
    was_refused = any(a.role is Role.VERIFY for a in state.attempts.get(unit.path, ()))
    needs_output = was_refused or stage.gate != Gate(repairs=stage.gate.repairs)
    return f"{reconcile_command(state, unit)}{' --output FILE' * needs_output} --happened"
