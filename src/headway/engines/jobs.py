"""Turns the coordinator's `Start` into a `Job`, which holds all that an attempt is allowed to see."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from msgspec.json import decode
from msgspec.structs import replace

from headway.core.errors import ArtifactError
from headway.core.events import Ended, Outcome
from headway.core.gateway import wants_gateway
from headway.core.keys import effect_key, step_key
from headway.core.paths import address, enclosing, seen_from
from headway.core.program import Program
from headway.core.spec import Gate, StageSpec
from headway.core.state import Attempt, Unit
from headway.core.status import BUSY, Role
from headway.engines.lookups import Lookups, artifact_failure
from headway.engines.stage_inputs import StageInputs
from headway.execution.attempt_calls import gather_calls
from headway.execution.child_runs import collect_reports, outdate_children, parents_of, report_cost
from headway.execution.job import Executor, Job, Requests, StopSignal
from headway.execution.usage import settle_usage, usage_path
from headway.runtime.context import StageContext
from headway.runtime.pipeline_secrets import secrets_of
from headway.runtime.stored_secrets import SecretUnavailable
from headway.store import Store
from headway.store.threads import ask_store
from headway.views.records import RunRecord


def _for_step(job: Job, step: Unit, attempt: Attempt) -> Job:
    """A step's recovery runs where its owner's would, and with the same variables and inputs."""
    assert step.spec is not None
    stage = replace(job.stage, effect=step.spec.effect, retry=step.spec.retry, gate=Gate())
    context = replace(job.context, unit=step.path, key=step_key(step), feedback=None)
    result = step.artifact if step.effect_happened else None
    return replace(job, stage=stage, attempt=attempt, context=context, own_artifact=result, step=step)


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
        self._scopes = lookups.scopes
        self._inputs: dict[str, StageInputs] = {}

    async def run(
        self,
        executor: Executor,
        attempt: Attempt,
        ends_at: float,
        stop: StopSignal,
        on_stopping: Callable[[], None],
        traceparent: str | None,
        requests: Requests,
        is_alone: bool = False,
    ) -> Outcome:
        try:
            job = self.make(attempt, ends_at, stop, on_stopping, requests)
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
        for *_, attempt in filter(None, state.unpacked_attempts().values()):
            if attempt.finished_at is None:
                stage = state.unit(attempt.path).spec_in(self._program.spec)
                context = self._context_of(attempt, stage)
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
        nodes, path = self._program.graph.nodes, job.attempt.path
        names = (need for name in (job.stage.name, *enclosing(job.stage.name)) for need in nodes[name].needs)
        needs = (state.get(seen_from(path, name)) for name in names)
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
        self,
        attempt: Attempt,
        ends_at: float,
        stop: StopSignal,
        on_stopping: Callable[[], None],
        requests: Requests,
    ) -> Job:
        """Build a job, to be given to `release` later. Raise `ArtifactError` if its item is unreadable."""
        state, graph, path = self._record.state, self._program.graph, attempt.path
        unit, at = state.unit(path), address(path)
        if unit.is_step:
            job = self.make(replace(attempt, path=at.parent), ends_at, stop, on_stopping, requests)
            return _for_step(job, unit, attempt)
        stage = unit.spec_in(graph.spec)
        context = self._context_of(attempt, stage)
        place = graph.place(path)
        items = [decode(self._scopes.item(each)) for each in place.items]
        if place.item is not None:
            context.item = items[0]
        # The key of a stage in a row covers every item around it, since a retry may change their lists.
        context.key = effect_key(state.run, attempt, items if context.unit or stage.group else context.item)
        context.ends_at, context.feedback, context.cuts = ends_at, self._feedback(unit), unit.cuts
        return Job(
            program=self._program,
            stage=stage,
            run=state.run,
            attempt=attempt,
            context=context,
            input=self._scopes.input(path),
            input_json=self._scopes.input_json(path),
            inputs=self._inputs_for(
                unit if stage.loop else state.unit(at.whole), attempt.role is Role.COMPENSATE
            ),
            own_artifact=unit.wait.answer.value
            if unit.wait.answer
            else unit.artifact
            if unit.effect_happened
            else None,
            artifacts=self._record.artifacts,
            store=self._store,
            stop=stop,
            on_stopping=on_stopping,
            requests=requests,
        )

    def _context_of(self, attempt: Attempt, stage: StageSpec) -> StageContext:
        path, is_main = attempt.path, attempt.role is Role.MAIN
        context = replace(
            self._run_context,
            stage=address(path).whole,
            attempt=attempt.number,
            role=attempt.role,
            spend_stage=stage.spend,
            transcripts=stage.transcripts,
            hedge=stage.hedge,
            gateway=stage.gateway,
            replays_calls=stage.replays_calls and is_main,
            calls=[],
        )
        if not attempt.is_top:
            place = self._program.graph.place(path)
            context.index, context.round = address(place.item or "").index, address(place.round or "").index
            context.spend_groups = place.caps
            context.unit = "" if context.path == path else path
        if stage.effect is not None:
            context.effect, context.idempotent = is_main, stage.effect.idempotent
        return context

    def _feedback(self, unit: Unit) -> str | None:
        """What a reviewer says of a group goes to its first stages."""
        state, at = self._record.state, address(unit.path)
        feedback = unit.feedback or state.unit(at.whole).feedback
        if feedback is None and at.group and not self._program.graph.nodes[at.stage].needs:
            return self._feedback(state.unit(at.group))
        return feedback

    def release(self, job: Job) -> None:
        inputs = job.inputs
        assert isinstance(inputs, StageInputs)
        inputs.users -= 1
        if not inputs.users and self._inputs.get(inputs.unit.path) is not inputs:
            inputs.close()

    def note_changes(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if unit.status not in BUSY:
                self._close_inputs(unit.path)

    def close(self) -> None:
        for name in list(self._inputs):
            self._close_inputs(name)

    def _inputs_for(self, unit: Unit, compensating: bool) -> StageInputs:
        inputs = self._inputs.get(unit.path)
        if inputs is not None and (inputs.unit is not unit or inputs.compensating != compensating):
            self._close_inputs(unit.path)
            inputs = None
        if inputs is None:
            inputs = StageInputs(self._program.graph, self._scopes, unit, compensating)
            self._inputs[unit.path] = inputs
        inputs.users += 1
        return inputs

    def _close_inputs(self, stage: str) -> None:
        inputs = self._inputs.pop(stage, None)
        if inputs is not None and not inputs.users:
            inputs.close()
