"""Turns the coordinator's `Start` into a `Job`, which holds all that an attempt is allowed to see."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from headway.core.errors import ArtifactError
from headway.core.events import Ended, Outcome
from headway.core.gateway import wants_gateway
from headway.core.graph import Graph
from headway.core.keys import effect_key
from headway.core.program import Program
from headway.core.state import Artifact, Attempt, RunState, Unit
from headway.core.status import BUSY, Role
from headway.engines.lookups import Lookups, artifact_failure
from headway.execution.attempt_calls import gather_calls
from headway.execution.child_runs import collect_reports, outdate_children, parents_of, report_cost
from headway.execution.job import Executor, Job, StopSignal
from headway.execution.usage import settle_usage, usage_path
from headway.runtime.context import StageContext
from headway.runtime.pipeline_secrets import secrets_of
from headway.runtime.stored_secrets import SecretUnavailable, clear_input
from headway.store import Store
from headway.store.threads import ask_store
from headway.views.records import RunRecord


class StageInputs(msgspec.Struct, eq=False, dict=True, weakref=True):
    """Gives an attempt its artifacts. It can get only the validated ones of its ancestors in this run."""

    _graph: Graph
    _state: RunState
    whole: Unit
    compensating: bool
    users: int = 0
    _cleanups: list[Callable[[], object]] = []

    def get(self, stage: str) -> Artifact | None:
        if stage not in self._graph.nodes[self.whole.path].needs and stage not in self._ancestors:
            return None
        unit = self._state.stages[stage]
        # A compensation that is tried again needs what its effect saw, though that has been withdrawn.
        usable = unit.was_validated if self.compensating else unit.is_validated
        return unit.artifact if usable else None

    def all(self) -> dict[str, Artifact]:
        return self._all

    def on_close(self, cleanup: Callable[[], object]) -> None:
        self._cleanups.append(cleanup)

    def close(self) -> None:
        while self._cleanups:
            self._cleanups.pop()()

    @cached_property
    def _all(self) -> dict[str, Artifact]:
        return {name: artifact for name in sorted(self._ancestors) if (artifact := self.get(name))}

    @cached_property
    def _ancestors(self) -> set[str]:
        return self._graph.ancestors(self.whole.path)


class JobMaker:
    def __init__(self, store: Store, program: Program, record: RunRecord, lookups: Lookups) -> None:
        secrets_of(program)  # From here on they are masked in all that this process writes.
        self._store = store
        self._run_context = StageContext(
            run_id=record.run_id,
            pipeline=program.spec.name,
            stage="",
            attempt=0,
            key="",
            ends_at=0.0,
            home=str(store.home),
            store_url=store.url,
            run_number=record.state.run.number,
            spend_run=program.spec.spend_run,
            spend_day=program.spec.spend_day,
            parents=parents_of(record.state.run, store),
        )
        self._program = program
        self._record = record
        self._lookups = lookups
        self._inputs: dict[str, StageInputs] = {}

    async def run(
        self,
        executor: Executor,
        attempt: Attempt,
        ends_at: float,
        stop: StopSignal,
        on_stopping: Callable[[], None],
        traceparent: str | None,
        is_alone: bool = False,
    ) -> Outcome:
        try:
            job = self.make(attempt, ends_at, stop, on_stopping)
        except (ArtifactError, SecretUnavailable) as error:  # A Temporal worker may lack a client's variable.
            return Outcome(Ended.FAILED, artifact_failure(error), began=False)
        job.context.traceparent, job.is_alone = traceparent, is_alone
        try:
            if attempt.number > 1 and attempt.role is Role.MAIN:
                await self._outdate_children(job)
            outcome = await executor.execute(job)
        finally:
            self.release(job)
        collect_reports(job.context, outcome)
        if outcome.calls:
            await self._pass_on_cost(job, outcome)
        return outcome

    def count_lost_usage(self) -> None:
        """Count the costs that attempts had logged or reported when the run's last owner died."""
        state, store = self._record.state, self._store
        for *_, attempt in filter(None, state.attempts.values()):
            if attempt.finished_at is None:
                stage = self._program.graph.nodes[attempt.stage].spec
                context = replace(
                    self._run_context, stage=attempt.stage, index=attempt.index, spend_stage=stage.spend
                )
                context.role, context.attempt = attempt.role, attempt.number
                since = attempt.started_at if wants_gateway(stage, is_capped=context.is_capped) else None
                usage = settle_usage(usage_path(store, state.run, attempt), store, context, since)
                attempt.calls = gather_calls(store, context, usage.calls)
                for parent in context.parents[-1:]:
                    report_cost(parent, context.pipeline, attempt.calls)

    async def _outdate_children(self, job: Job) -> None:
        """Set earlier child runs aside if the stage's inputs were redone or a person wants a repeat."""
        state, run = self._record.state, job.run
        last = state.main_attempts(job.attempt.path)[-2]
        may_repeat = run.is_repeating_effects and last.started_at < (run.retried_at or 0.0)
        needs = (state.stages.get(name) for name in self._program.graph.nodes[job.stage.name].needs)
        if may_repeat or any(unit and (unit.finished_at or 0.0) > last.started_at for unit in needs):
            outdate = partial(outdate_children, self._store, job.context, may_repeat=may_repeat)
            await ask_store(self._store, outdate)

    async def _pass_on_cost(self, job: Job, outcome: Outcome) -> None:
        context = job.context
        if context.parents:
            report_cost(context.parents[-1], context.pipeline, outcome.calls)
        if context.is_capped and job.attempt.role is Role.MAIN and any(c.cost_usd for c in outcome.calls):
            from headway.execution.spending import note_cost

            await ask_store(self._store, partial(note_cost, job))

    def make(
        self, attempt: Attempt, ends_at: float, stop: StopSignal, on_stopping: Callable[[], None]
    ) -> Job:
        """Build a job, to be given to `release` later. Raise `ArtifactError` if its item is unreadable."""
        state = self._record.state
        stage, index = self._program.graph.nodes[attempt.stage].spec, attempt.index
        whole, unit = state.stages[stage.name], state.unit(attempt.path)
        item = None if index is None else msgspec.json.decode(self._lookups.items(attempt.stage)[index])
        context = replace(
            self._run_context,
            stage=stage.name,
            attempt=attempt.number,
            role=attempt.role,
            key=effect_key(state.run, attempt, item),
            ends_at=ends_at,
            feedback=unit.feedback or whole.feedback,
            spend_stage=stage.spend,
            transcripts=stage.transcripts,
            replays_calls=stage.replays_calls and attempt.role is Role.MAIN,
            calls=[],
        )
        if index is not None:
            context.item, context.index = item, index
        if stage.effect is not None:
            context.effect, context.idempotent = attempt.role is Role.MAIN, stage.effect.idempotent
        return Job(
            program=self._program,
            stage=stage,
            run=state.run,
            attempt=attempt,
            context=context,
            input=self._input,
            input_json=clear_input(state),
            inputs=self._inputs_for(whole, attempt.role is Role.COMPENSATE),
            own_artifact=unit.artifact if unit.artifact and unit.effect_happened else None,
            artifacts=self._record.artifacts,
            store=self._store,
            stop=stop,
            on_stopping=on_stopping,
        )

    def release(self, job: Job) -> None:
        inputs = job.inputs
        assert isinstance(inputs, StageInputs)
        inputs.users -= 1
        if not inputs.users and self._inputs.get(job.stage.name) is not inputs:
            inputs.close()

    def note_changes(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if unit.status not in BUSY:
                self._close_inputs(unit.path)

    def close(self) -> None:
        for name in list(self._inputs):
            self._close_inputs(name)

    @cached_property
    def _input(self) -> Any:
        return msgspec.json.decode(clear_input(self._record.state))

    def _inputs_for(self, whole: Unit, compensating: bool) -> StageInputs:
        inputs = self._inputs.get(whole.path)
        if inputs is not None and (inputs.whole is not whole or inputs.compensating != compensating):
            self._close_inputs(whole.path)
            inputs = None
        if inputs is None:
            inputs = StageInputs(self._program.graph, self._record.state, whole, compensating)
            self._inputs[whole.path] = inputs
        inputs.users += 1
        return inputs

    def _close_inputs(self, stage: str) -> None:
        inputs = self._inputs.pop(stage, None)
        if inputs is not None and not inputs.users:
            inputs.close()
