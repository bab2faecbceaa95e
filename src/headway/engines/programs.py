"""Finds the code for a run that was started earlier, perhaps by another process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import Call, Effect, PipelineSpec, StageSpec
from headway.core.state import Run
from headway.engines.earlier_definitions import as_read_by_0_1, is_from_0_1
from headway.runtime.pipeline_secrets import secrets_of
from headway.runtime.stored_secrets import SecretUnavailable, fill_in
from headway.store import Store


def as_started(store: Store, run: Run, given: Program | None) -> Program:
    """Return the run's own definition, whatever the file says now, with the functions of today's code."""
    _check_name(run, given)
    try:
        return _as_started(store, run, given)
    except SecretUnavailable:
        # Today's pipeline may hold the secret, load it, or lie beside a `.env` file that has it.
        with suppress(UsageError):
            given = given or _load(run)
        secrets_of(given or Program(store.runs.spec(run)))
        return _as_started(store, run, given)


def previous_spec(store: Store, run: Run, today: Program | None = None) -> PipelineSpec:
    """Return the spec that a retry compares with. A secret that was replaced stays masked, and so differs."""
    if today is not None and today.digest == run.definition:
        return today.spec
    try:
        return store.runs.runnable_spec(run)
    except SecretUnavailable:
        return store.runs.spec(run)


def _as_started(store: Store, run: Run, given: Program | None) -> Program:
    if run.input_secrets:
        fill_in(store.runs.input(run), run.input_secrets)
    if given is not None and given.digest == run.definition:
        return given
    spec = store.runs.runnable_spec(run)
    targets = set(_inline_targets(spec))
    if not targets:
        return Program(spec, source=run.source)
    functions = (given or _load(run)).functions
    if missing := sorted(targets - functions.keys()):
        raise UsageError(
            f'Run {run.run_id} needs the function for "{missing[0]}", which its pipeline no longer has. '
            f"Put it back, or end the run with: headway cancel {run.run_id}"
        )
    return Program(spec, functions, run.source)


def for_recovery(store: Store, run: Run, given: Program | None) -> Program:
    """Return the program as started, but with today's `reconcile` and `compensate`, which may be fixed."""
    started = as_started(store, run, given)
    try:
        current = as_it_is_now(store, run, given)
    except UsageError:
        return started
    today = (as_read_by_0_1(current) if is_from_0_1(run) else current).graph.nodes
    stages = tuple(
        _with_todays_recovery(s, today[s.name].spec.effect) if s.name in today else s
        for s in started.spec.stages
    )
    if stages == started.spec.stages:
        return started
    program = Program(replace(started.spec, stages=stages), started.functions, run.source)
    if not program.functions.keys() >= set(_inline_targets(program.spec)):
        return started
    store.runs.define(program)
    return program


def _with_todays_recovery(stage: StageSpec, today: Effect | None) -> StageSpec:
    then = stage.effect
    if then is None or today is None:
        return stage
    reconcile = (today.reconcile or then.reconcile) if then.reconcile else None
    compensate = (today.compensate or then.compensate) if then.compensate else None
    return replace(stage, effect=replace(then, reconcile=reconcile, compensate=compensate))


def as_it_is_now(store: Store, run: Run, given: Program | None) -> Program:
    _check_name(run, given)
    program = given or (_load(run) if run.source else as_started(store, run, None))
    secrets_of(program)  # The run's input may need one of them.
    return program


def _load(run: Run) -> Program:
    from headway import authoring

    if run.source is None:
        raise UsageError(
            f"Run {run.run_id} was started from a pipeline that no file defines at its top level. "
            "Go on from Python instead: a Pipeline has resume(), retry() and reconcile()."
        )
    return authoring.load(run.source)


def _check_name(run: Run, given: Program | None) -> None:
    if given is not None and given.spec.name != run.pipeline:
        raise UsageError(f'Run {run.run_id} is of pipeline "{run.pipeline}", not "{given.spec.name}".')


def _inline_targets(spec: PipelineSpec) -> Iterator[str]:
    return (call.target for call in calls(spec) if call.inline)


def calls(spec: PipelineSpec) -> Iterator[Call]:
    for stage in spec.stages:
        parts = (*stage.actions, stage.when, stage.loop and stage.loop.until)
        yield from (part for part in parts if isinstance(part, Call))
