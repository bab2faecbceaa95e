"""An executor that runs attempts as the real one does, except where a test injects a fault."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from headway.core.events import Outcome
from headway.core.paths import address, enclosing
from headway.core.program import Program
from headway.core.spec import Call
from headway.execution.executor import AttemptExecutor
from headway.execution.job import Job
from headway.testing.actions import key_of, with_actions
from headway.testing.faults import Faults, inject
from headway.testing.worker_like import as_in_worker

_FAULT = Call("fault", inline=True)
_pending_fault: ContextVar[Any] = ContextVar("headway_fault")


async def _fail() -> Any:
    await inject(_pending_fault.get())


class FaultyExecutor(AttemptExecutor):
    """Injects each fault by calling a function that raises it, so limits and logs are the real ones."""

    def __init__(self, program: Program, faults: Faults) -> None:
        super().__init__(as_in_worker=as_in_worker)
        self._faults = faults
        stages = tuple(with_actions(stage, lambda _role, _action: _FAULT) for stage in program.spec.stages)
        self._failing = Program(replace(program.spec, stages=stages), {_FAULT.target: _fail})

    async def execute(self, job: Job) -> Outcome:
        name, attempt = job.stage.name, job.attempt
        names = (attempt.path, address(attempt.path).whole, f"{name}[{attempt.index}]", name)
        keys = [key_of(each, attempt.role) for each in names]
        key = next((key for key in keys if key != keys[-1] and key in self._faults.plans), keys[-1])
        items = tuple(filter(job.program.graph.is_item, (attempt.path, *enclosing(attempt.path))))
        if (fault := self._faults.next(key, items)) is not None:
            _pending_fault.set(fault)
            job = replace(job, program=self._failing, stage=self._failing.graph.nodes[name].spec)
        return await super().execute(job)
