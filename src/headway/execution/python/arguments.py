"""Turns an artifact, a run's input or a fan-out's item into the `Value` that a parameter is given."""

from __future__ import annotations

from typing import Any

import msgspec

from headway.core.artifacts import Artifact
from headway.core.nesting import batch_of, is_used
from headway.core.spec import INPUT, ITEM
from headway.execution.job import Job
from headway.execution.python.values import Format, Value
from headway.runtime.typed_json import member_types


def artifact_value(job: Job, artifact: Artifact, path: str | None = None) -> Value:
    """With `path`, the artifact has been copied there and is not read here."""
    data = job.artifacts.read(artifact.body) if path is None else b""
    return Value(data, Format(artifact.format, artifact.types), path)


def input_value(job: Job, name: str) -> Value | None:
    return plain_value(job.input[name], member_types(_input_types(job), name))


def item_value(job: Job) -> Value | None:
    batch, index = batch_of(job.program.spec, job.stage), job.context.index
    fan_out = batch.fan_out if batch else None
    if fan_out is None or fan_out.file or fan_out.source == ITEM or index is None:
        return plain_value(job.context.item, None)
    if fan_out.source is None:
        types = fan_out.item_types
    elif fan_out.source == INPUT:
        types = _input_types(job)
    else:
        name = fan_out.source.rpartition("/")[2]
        is_hidden = (
            batch is not job.stage and job.program.graph.visible(job.stage.name).get(name) != fan_out.source
        )
        source = None if is_hidden else job.inputs.get(name)
        types = None if source is None else source.types
    return plain_value(job.context.item, member_types(types, *fan_out.path, index))


def _input_types(job: Job) -> str | None:
    """The inputs of a used pipeline are the plain JSON that `with` gives."""
    return None if is_used(job.program.spec, job.stage) else job.run.input_types


def plain_value(value: Any, types: str | None) -> Value | None:
    """A value is passed as bytes, so that no function can change what another is given."""
    if types is None and (value is None or isinstance(value, str)):
        return None if value is None else Value(value.encode())
    return Value(msgspec.json.encode(value), Format("json", types))
