"""Calls one of a stage's functions, wherever it runs, with the values that its parameters name."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Mapping
from functools import partial
from math import inf
from typing import Any

import msgspec

from headway.core.artifacts import Artifact
from headway.core.events import Ended
from headway.core.spec import INDEX
from headway.execution.environment import environment_of
from headway.execution.input_folder import folder_of, scratch_copy
from headway.execution.output import Output, off_loop
from headway.execution.python.arguments import artifact_value, input_value, item_value, plain_value
from headway.execution.python.function import (
    POSITION,
    SUBJECT,
    CallFailed,
    Function,
    Purpose,
    failure_from,
    traceback_of,
)
from headway.execution.python.remote import RemoteCall
from headway.execution.python.routes import Route
from headway.execution.python.tasks import in_thread, run_task
from headway.execution.python.values import Value
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending
from headway.runtime.stage_variables import identity_variables
from headway.store.artifacts import CHUNK_BYTES, INLINE_BYTES


class PythonCall(msgspec.Struct, eq=False):
    _scope: Scope
    _route: Route
    _purpose: Purpose
    _output: Output
    values: dict[str, Value | None] = {}
    variables: dict[str, str] = {}

    async def give(self, name: str, artifact: Artifact | None, *, as_file: bool = False) -> None:
        """Pass the stage's own artifact, as the parameter `name` or as `SUBJECT`."""
        self.values[name] = None
        if artifact is not None:
            path = await scratch_copy(self._scope, artifact) if as_file or _is_large(artifact) else None
            self.values[name] = artifact_value(self._scope.job, artifact, path)
            if as_file and path:
                self.variables["HEADWAY_ARTIFACT"] = path

    async def run(self, ends_at: float = inf) -> None:
        scope, route, purpose = self._scope, self._route, self._purpose
        if purpose is not Purpose.VERIFY and (on_disk := self._gather_values()):
            await self._give_from_disk(on_disk)
        try:
            if route.local is None:
                call = RemoteCall(scope, route, purpose, self._output, self.values, self.variables)
                await call.run(ends_at)
            else:
                await self._run_here(route.local)
        except CallFailed as failed:
            scope.outcome.acted |= failed.acted and purpose is Purpose.STAGE
            self._output.write(failed.refused)
            raise Ending(Ended.FAILED, failed.failure) from None

    def _gather_values(self) -> dict[str, Artifact]:
        """Returns the artifacts that are left to be given from disk."""
        scope, job, values = self._scope, self._scope.job, self.values
        on_disk = {}
        for name in self._route.call.parameters:
            if name in values or (name == job.stage.short_name and self._purpose is Purpose.GATE):
                continue
            if name in self._route.stages:
                values[name] = None
                if (artifact := job.inputs.get(name)) is None:
                    continue
                if artifact.files or _is_large(artifact):
                    on_disk[name] = artifact
                else:
                    values[name] = artifact_value(job, artifact)
                scope.handed[name] = artifact
            elif name == "item" and job.context.index is not None:
                values[name] = item_value(job)
            elif name in job.input:
                values[name] = input_value(job, name)
            elif name == INDEX and job.context.index is not None:
                values[POSITION] = plain_value(job.context.index, None)
        return on_disk

    async def _give_from_disk(self, artifacts: Mapping[str, Artifact]) -> None:
        folder = folder_of(self._scope)
        await folder.fill(self._scope, artifacts, exactly=False)
        self.variables["HEADWAY_IN"] = folder.path
        for name, artifact in artifacts.items():
            self.values[name] = artifact_value(self._scope.job, artifact, folder.path_of(name))

    async def _run_here(self, function: Function) -> None:
        scope, job = self._scope, self._scope.job
        try:
            if self._purpose is Purpose.VERIFY:
                data, self._output.format = function.verify(self.values[SUBJECT])
            else:
                arguments = function.arguments(self.values, job.stage.short_name)
                call = function.call if self._route.is_async else partial(self._call_blocking, function)
                work = partial(call, **arguments)
                returned = await run_task(scope, work, patience=job.run.grace, echo=scope.in_process)
                data, self._output.format = function.result(returned, self._purpose)
        except (Ending, CallFailed, asyncio.CancelledError, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            scope.write_log(traceback_of(error))
            raise failure_from(error, self._purpose, job.stage.retry) from None
        scope.outcome.acted |= self._purpose is Purpose.STAGE
        if isinstance(data, bytes) and len(data) <= CHUNK_BYTES:
            self._output.write(data)
        else:
            await off_loop(self._output.write_all, data)

    async def _call_blocking(self, function: Function, /, **arguments: Any) -> Any:
        if self._scope.as_in_worker is not None:
            job = self._scope.job
            env = environment_of(job)
            variables = env.own | identity_variables(job.context, job.context.ends_at) | self.variables
            with self._scope.as_in_worker(variables, env.cwd):
                returned = function.call(**arguments)
        else:
            returned = await in_thread(partial(function.call, **arguments))
        return await returned if isinstance(returned, Awaitable) else returned


def _is_large(artifact: Artifact) -> bool:
    return artifact.body.size > INLINE_BYTES
