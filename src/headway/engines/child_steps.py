"""Makes a step of each run that a stage starts from Python, so that a replay joins it and starts no other.

The step only issues the run's key. It is an effect if the child may have one, and is then kept and guarded
as any effect is. The child runs after the step, so its failure is an ordinary error to its caller.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from headway.authoring.inputs import bind_input
from headway.core.program import Program
from headway.core.spec import Call, Effect, StageSpec
from headway.core.status import RunStatus
from headway.engines.engine import Engine
from headway.engines.row_copies import with_paths_as_text
from headway.execution.child_runs import EFFECT_STEP_KEY, report_ending
from headway.execution.steps.decorator import Step
from headway.policies.replay import digest_of
from headway.runtime import defined_steps
from headway.runtime.clock import active_clock
from headway.runtime.context import current
from headway.runtime.masking import mask_json
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_LARGEST_SHOWN = 16 * 1024
Issued = tuple[str, str]
"""This is a run's key, and the digest of the input that it was issued for."""


class ChildStep:
    def __init__(self, program: Program, input: Mapping[str, Any]) -> None:
        self._program, self._input, self._attempt = program, input, current().attempt
        bound = bind_input(program.spec, with_paths_as_text(program.spec, input))
        data = msgspec.json.encode(bound, order="sorted")
        self._digest, self._has_effects = digest_of(program.spec.name, data), _may_have_effects(program)
        self._arguments = mask_json(bound) if len(data) <= _LARGEST_SHOWN else None, self._digest

    def issue(self) -> Issued:
        def key(input: Any, digest: str) -> Issued:
            return self._new_key(), digest

        issued: Issued = self._step(key).run(key, self._arguments, {})
        return issued

    async def aissue(self) -> Issued:
        async def key(input: Any, digest: str) -> Issued:
            return self._new_key(), digest

        issued: Issued = await self._step(key).run_async(key, self._arguments, {})
        return issued

    async def run(self, engine: Engine, issued: Issued) -> RunRecord:
        (key, digest), store = issued, engine.store
        earlier = await ask_store(store, store.runs.by_key, self._program.spec.name, key)
        if earlier is not None and digest != self._digest:  # A person chose the earlier call.
            if earlier.finished_at is None:
                await engine.resume(earlier.run_id, program=self._program)
            report_ending(record := await ask_store(store, RunRecord.load, store, earlier.run_id))
            return record
        if earlier is not None and not self._has_effects and earlier.status is not RunStatus.SUCCEEDED:
            is_lost = earlier.finished_at is not None or earlier.deadline_at < active_clock.get().wall()
            key += f"-{self._attempt}" * is_lost
        return await engine.run(self._program, self._input, key=key)

    def _new_key(self) -> str:
        """A plain step has the same key when it is done afresh, and its child must then be a new run."""
        key = current().key
        return f"{EFFECT_STEP_KEY}{key}" if self._has_effects else f"step-{key}-{self._attempt}"

    def _step(self, function: Callable[..., Any]) -> Step:
        name = "run-" + re.sub(r"[^A-Za-z0-9_-]+", "-", self._program.spec.name)[:40]
        spec = StageSpec(name, Call(""), effect=Effect(idempotent=True)) if self._has_effects else None
        return Step(name, "", function, spec=spec)


def _may_have_effects(program: Program) -> bool:
    has_effect_steps = any(step.spec is not None for step in list(defined_steps.by_address.values()))
    stages = program.spec.stages
    return any(stage.effect or (has_effect_steps and isinstance(stage.action, Call)) for stage in stages)
