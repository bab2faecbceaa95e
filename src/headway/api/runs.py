"""This module gives `Pipeline` its methods for runs. Each calls an engine, and has an async form."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine, Mapping
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import msgspec

from headway.authoring.pipeline_source import PipelineSource
from headway.core.errors import RunFailed, UsageError
from headway.core.status import RunStatus
from headway.runtime.json_data import as_json, python_types
from headway.runtime.loading import refuse_if_loading
from headway.views.spend_notes import attempt_warnings

if TYPE_CHECKING:
    from headway.core.program import Program
    from headway.engines.child_steps import ChildStep
    from headway.engines.engine import Engine
    from headway.store import Store
    from headway.views.records import RunRecord

_P = ParamSpec("_P")
_T = TypeVar("_T")


def blocking(method: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    @wraps(method)
    def wait(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        from headway.runtime.blocking import run_blocking

        return run_blocking(method(*args, **kwargs))

    wait.__name__ = method.__name__.removeprefix("a").removesuffix("_")
    return wait


class Runs(PipelineSource):
    """A `run` argument is a record, an id, a unique prefix of one, or `last`: this pipeline's newest run.

    The methods that drive a run wait for its end, and raise `RunFailed` unless it succeeded.
    """

    home: str | os.PathLike[str] | None = None
    store: str | None = None

    def _read_again(self) -> Program:
        raise NotImplementedError

    async def arun(
        self, input: Mapping[str, Any] | None = None, /, *, run_key: str | None = None, **inputs: Any
    ) -> RunRecord:
        """Start a run. A second start with the same `run_key` returns, joins or resumes the first."""
        given = given_inputs(input, inputs)
        self._warm_up()
        if run_key is None and (child := self._as_step(given)) is not None:
            return succeeded(await child.run(self._engine(), await child.aissue()))
        return succeeded(await self._engine().run(self.program, given, key=run_key))

    async def aresume(self, run: str | RunRecord) -> RunRecord:
        """Go on with an interrupted run, under its first deadline."""
        return succeeded(await self._engine().resume(self._id_of(run), program=self.program))

    async def aretry(
        self,
        run: str | RunRecord,
        *,
        from_stage: str | None = None,
        failed_items: bool = False,
        repeat_effects: bool = False,
        revision: int | None = None,
    ) -> RunRecord:
        """Give an ended run a fresh deadline. It keeps its validated artifacts, up to `from_stage`."""
        record = await self._engine().retry(
            self._id_of(run),
            program=self._read_again(),
            from_stage=from_stage,
            failed_items=failed_items,
            repeat_effects=repeat_effects,
            revision=revision,
        )
        return succeeded(record)

    async def areconcile(
        self,
        run: str | RunRecord,
        stage: str,
        *,
        happened: bool,
        item: int | None = None,
        attempt: int | None = None,
        undone: bool = False,
        output: Any = None,
        fresh_deadline: bool = False,
        allow_timeout: bool = False,
    ) -> RunRecord:
        """Say whether an effect in doubt happened, with its `output` if it did, and go on with the run.

        `attempt` is the `attempt_number` that you checked. The answer is refused if there has been another.
        """
        if attempt is not None and type(attempt) is not int:
            raise UsageError(f"attempt is an attempt's number, but got {attempt!r}.")
        if not isinstance(happened, bool):
            raise UsageError(f"happened is True or False, but got {happened!r}.")
        types = None
        if isinstance(output, str):
            output = output.encode()
        elif output is not None and not isinstance(output, bytes):
            output, types = msgspec.json.encode(as_json(output)), python_types(output)
        record = await self._engine().reconcile(
            self._id_of(run),
            stage,
            happened=happened,
            item=item,
            attempt=attempt,
            undone=undone,
            output=output,
            output_types=types,
            allow_timeout=allow_timeout,
            fresh_deadline=fresh_deadline,
            program=self.program,
        )
        return succeeded(record)

    async def acancel(self, run: str | RunRecord, *, wait: bool = True) -> RunRecord:
        """Stop a run, whichever process drives it."""
        return await self._engine().cancel(self._id_of(run), wait=wait, program=self.program)

    def run(
        self, input: Mapping[str, Any] | None = None, /, *, run_key: str | None = None, **inputs: Any
    ) -> RunRecord:
        """Start a run. A second start with the same `run_key` returns, joins or resumes the first."""
        self._warm_up()
        if run_key is None and (child := self._as_step(given_inputs(input, inputs))) is not None:
            # The step comes first, since its stage's run may be on the event loop that the child blocks.
            return succeeded(blocking(child.run)(self._engine(), child.issue()))
        return self._run(input, run_key=run_key, **inputs)

    _run = blocking(arun)
    resume = blocking(aresume)
    retry = blocking(aretry)
    reconcile = blocking(areconcile)
    cancel = blocking(acancel)

    def record(self, run: str | RunRecord = "last") -> RunRecord:
        """Return a run as the store has it now."""
        from headway.views.records import RunRecord

        return RunRecord.load(self._store(), self._id_of(run))

    def _as_step(self, input: Mapping[str, Any]) -> ChildStep | None:
        from headway.policies.stage import current_stage

        if (stage := current_stage()) is None or not stage.channel:
            return None
        from headway.engines.child_steps import ChildStep

        return ChildStep(self.program, input)

    def _id_of(self, run: str | RunRecord) -> str:
        runs, run = self._store().runs, run if isinstance(run, str) else run.run_id
        found = (
            next(iter(runs.newest(pipeline=self.name, limit=1)), None) if run == "last" else runs.find(run)
        )
        if found is None:
            raise UsageError(f'"{self.name}" has no runs yet.')
        if found.pipeline != self.name:
            raise UsageError(f'Run {found.run_id} belongs to "{found.pipeline}", not to "{self.name}".')
        return found.run_id

    def _warm_up(self) -> None:
        refuse_if_loading(self)
        if not self.program.last_prepared:
            from headway.execution.keepers.pool import warm_up_early

            warm_up_early(self.program.spec)

    def _store(self) -> Store:
        from headway.store import open_store

        refuse_if_loading(self)
        return open_store(self.home, self.store)

    def _engine(self) -> Engine:
        return _engine_for(self._store(), os.environ.get("HEADWAY_TEMPORAL"))


@lru_cache(maxsize=4)
def _engine_for(store: Store, _temporal: str | None) -> Engine:
    """Return the engine for a store. Pipelines on one store share it, and so share its warm workers."""
    from headway.engines import open_engine

    return open_engine(store.home, store.url or "")


def given_inputs(as_dict: Mapping[str, Any] | None, by_name: dict[str, Any]) -> dict[str, Any]:
    if as_dict is not None and not isinstance(as_dict, Mapping):
        raise UsageError("Give inputs by name, as in run(topic=...), or as one dict.")
    return {**as_dict, **by_name} if as_dict else by_name


def succeeded(record: RunRecord) -> RunRecord:
    if record.status is RunStatus.SUCCEEDED:
        for line in attempt_warnings(record.state):
            import logging

            logging.getLogger("headway").warning("Run %s, %s", record.run_id, line)
        return record
    cause = record.error or f"Run {record.run_id} ended {record.status}."
    steps = record.next_steps
    if steps and record.state.run.source is None:
        steps.append(
            "No file defines this pipeline, so in place of each command call its method of that name."
        )
    raise RunFailed("\n  ".join([cause, *steps]), record)
