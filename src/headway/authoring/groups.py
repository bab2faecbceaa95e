"""This module builds groups: those with `stages` of their own, and those that `uses` reads elsewhere."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway.authoring import load
from headway.authoring.control_flow import expression, path_from
from headway.authoring.namespaces import Namespace
from headway.authoring.pipeline_source import PipelineSource
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import (
    HUMAN,
    INPUT,
    ITEM,
    MAX_DEPTH,
    BudgetTier,
    Call,
    Effect,
    Expression,
    FanOut,
    Group,
    PipelineSpec,
    Redo,
    StageSpec,
    Used,
)
from headway.core.suggestions import did_you_mean
from headway.runtime.option_errors import OptionError, under

_being_read: ContextVar[tuple[object, ...]] = ContextVar("being_read", default=())
_NAMES_OF_STAGES: dict[type, tuple[str, ...]] = {
    StageSpec: ("name", "needs"),
    Group: ("output",),
    Expression: ("reads",),
    FanOut: ("source",),
    Effect: ("approved_by",),
    Redo: ("stage",),
}


class _Endless(Exception):
    """This passes through the loaders, so that the error is shown at the `uses` that closes the circle."""


@contextmanager
def reading(pipeline: object) -> Iterator[None]:
    """Note that a pipeline, given by its source or identity, is being read, so that it cannot use itself."""
    chain = _being_read.get()
    if pipeline in chain:
        raise _Endless("a pipeline cannot use itself, directly or through others. To repeat, use until.")
    if len(chain) > MAX_DEPTH:
        raise _Endless(f"groups nest up to {MAX_DEPTH} deep, and a used pipeline is one.")
    token = _being_read.set((*chain, pipeline))
    try:
        yield
    finally:
        _being_read.reset(token)


def load_used(written: str | PipelineSource, folder: Path) -> Program:
    try:
        if isinstance(written, PipelineSource):
            return written.program
        return load(os.path.realpath(path_from(folder, written)))
    except _Endless as error:
        raise UsageError(str(error)) from None


def member_names(names: Namespace, used: list[StageSpec]) -> list[str]:
    """Return the full names of a group's own members. `used` is what `used_group` gave, if anything."""
    written = [f"{names.name}/{short}" for short in names.options.get("stages", ())]
    return written or [stage.name for stage in used if stage.group == names.name]


def written_group(names: Namespace) -> StageSpec:
    return StageSpec(names.name, Group(_output(names, member_names(names, []))))


def used_group(names: Namespace, program: Program, folder: Path) -> tuple[StageSpec, list[StageSpec]]:
    """Return the group, and the used pipeline's stages under the names that they have in it."""
    spec, used = program.spec, _used(names, program.spec)
    stages = [_with_file(_renamed(stage, names.name), used, folder) for stage in spec.stages]
    group = Group(_output(names, member_names(names, stages)), used)
    return StageSpec(names.name, group, budget=(BudgetTier(spec.deadline),), spend=spec.spend_run), stages


def _output(names: Namespace, members: list[str]) -> str | None:
    if (written := names.options.get("output")) is None:
        return None
    own = {name.rpartition("/")[2]: name for name in members}
    functions = {
        own[short]: options.get("call") for short, options in names.options.get("stages", {}).items()
    }
    with under("output"):
        return replace(names, stages=own, functions=functions).existing(written)


def _used(names: Namespace, spec: PipelineSpec) -> Used:
    arguments = {}
    for name, text in names.options.get("with", {}).items():
        with under("with", name):
            arguments[name] = expression(text, names)
    for name in arguments:
        if name not in spec.inputs:
            advice = (
                did_you_mean(name, spec.inputs) or f" Its inputs are: {', '.join(spec.inputs) or 'none'}."
            )
            raise OptionError(f'{spec.name} has no input "{name}".{advice}', "with", at=name)
    for name, declared in spec.inputs.items():
        if declared.required and name not in arguments:
            message = f'{spec.name} needs the input "{name}". Give it under "with", as in {{{name}: ...}}.'
            raise OptionError(message, "with" if arguments else "uses")
    return Used(spec.name, spec.folder, spec.inputs, arguments)


def _renamed(part: Any, group: str) -> Any:
    if isinstance(part, Call):
        return replace(part, target=f"{group}/{part.target}") if part.inline else part
    if isinstance(part, Used):
        return replace(part, arguments={name: _renamed(each, group) for name, each in part.arguments.items()})
    if not isinstance(part, Struct):
        return part
    names = _NAMES_OF_STAGES.get(type(part), ())
    changes = {
        field: (_full_name if field in names else _renamed)(getattr(part, field), group)
        for field in part.__struct_fields__
    }
    return replace(part, **changes)


def _full_name(name: Any, group: str) -> Any:
    if isinstance(name, tuple):
        return tuple(_full_name(each, group) for each in name)
    return name if name in (None, INPUT, ITEM, HUMAN) else f"{group}/{name}"


def _with_file(stage: StageSpec, used: Used, folder: Path) -> StageSpec:
    """A file of rows is copied when the run starts, so its path must follow from the run's own input."""
    fan_out = stage.fan_out
    if fan_out is None or not fan_out.file or fan_out.source != INPUT:
        return stage
    from headway.runtime.expressions import literal_in

    [name] = fan_out.path
    if name not in used.arguments:
        path = path_from(used.folder, used.inputs[name].default)
    elif isinstance(literal := literal_in(used.arguments[name].text), str):
        path = path_from(folder, literal)
    elif outer := re.fullmatch(r"input\.(\w+)", used.arguments[name].text.strip()):
        return replace(stage, fan_out=replace(fan_out, path=(outer[1],)))
    else:
        message = "this file of rows is read when the run starts. Write input.NAME, or a path in quotes."
        raise OptionError(message, "with", name)
    return replace(stage, fan_out=replace(fan_out, source=None, path=(), items=(path,)))
