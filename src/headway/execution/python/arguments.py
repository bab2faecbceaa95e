"""Turns an artifact, a run's input or a fan-out's item into the `Value` that a parameter is given."""

from __future__ import annotations

from typing import Any

import msgspec

from headway.core.spec import INPUT
from headway.core.state import Artifact
from headway.execution.job import Job
from headway.execution.python.values import Format, Value
from headway.runtime.typed_json import member_types


def artifact_value(job: Job, artifact: Artifact, path: str | None = None) -> Value:
    """With `path`, the artifact has been copied there and is not read here."""
    data = job.artifacts.read(artifact.body) if path is None else b""
    return Value(data, Format(artifact.format, artifact.types), path)


def input_value(job: Job, name: str) -> Value | None:
    return plain_value(job.input[name], member_types(job.run.input_types, name))


def item_value(job: Job) -> Value | None:
    fan_out, index = job.stage.fan_out, job.context.index
    if fan_out is None or fan_out.file or index is None:
        return plain_value(job.context.item, None)
    if fan_out.source is None:
        types = fan_out.item_types
    elif fan_out.source == INPUT:
        types = job.run.input_types
    else:
        source = job.inputs.get(fan_out.source)
        types = None if source is None else source.types
    return plain_value(job.context.item, member_types(types, *fan_out.path, index))


def plain_value(value: Any, types: str | None) -> Value | None:
    """A value is passed as bytes, so that no function can change what another is given."""
    if types is None and (value is None or isinstance(value, str)):
        return None if value is None else Value(value.encode())
    return Value(msgspec.json.encode(value), Format("json", types))
