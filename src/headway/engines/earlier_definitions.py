"""Lets the stored runs of Headway 0.1.0 go on.

That release made another definition from the same pipeline file, chiefly because its default shell was `sh`.
Without this module, an unedited file would look edited to those runs.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from headway.authoring.shell import under_sh
from headway.core.program import Program
from headway.core.spec import Command, FanOut, InputSpec, PipelineSpec
from headway.core.state import Run


def is_from_0_1(run: Run) -> bool:
    """Returns whether 0.1.0 last started or retried the run. Only that release left this field unset."""
    return run.input_secrets is None


def as_read_by_0_1(program: Program) -> Program:
    """Returns the pipeline as 0.1.0 defined it: text commands ran under `sh`, and it noted fewer types."""
    return Program(_earlier(replace(program.spec, models=())), program.functions, program.source)


def with_todays_gates(previous: PipelineSpec, today: PipelineSpec) -> PipelineSpec:
    """Gives each unedited gate today's shell, so that a retry keeps the artifact that passed it."""
    gates = {s.name: s.gate for s in today.stages}
    stages = (
        replace(s, gate=gates[s.name]) if _earlier(gates.get(s.name)) == s.gate else s
        for s in previous.stages
    )
    return replace(previous, stages=tuple(stages))


def _earlier(part: Any) -> Any:
    if isinstance(part, Command):
        return under_sh(part)
    if isinstance(part, InputSpec):
        return InputSpec(part.required, part.default, None if part.type in ("any", "string") else part.type)
    if isinstance(part, FanOut):
        return replace(part, item_types=None)
    if isinstance(part, Struct):
        return replace(part, **_earlier(asdict(part)))
    if isinstance(part, dict):
        return {name: _earlier(value) for name, value in part.items()}
    return tuple(map(_earlier, part)) if isinstance(part, tuple) else part
