"""Copies the files that fan-outs take their rows from into a run, so that later edits cannot change it."""

from __future__ import annotations

import weakref
from collections.abc import Container, Iterable, Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from headway.core.artifacts import Blob
from headway.core.errors import UsageError
from headway.core.quantities import format_size
from headway.core.spec import INPUT, MAX_ARTIFACT_BYTES, FanOut, PipelineSpec
from headway.runtime.json_data import describe
from headway.store import Store
from headway.store.artifacts import CHUNK_BYTES, RunArtifacts
from headway.views.records import RunRecord


class RowCopy:
    """A file's rows as JSON Lines, kept on disk between being checked and being stored."""

    def __init__(self, path: Path, rows: Iterable[bytes]) -> None:
        import tempfile

        self._file, digest, size = tempfile.TemporaryFile(), sha256(), 0  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for row in rows:
            self._file.write(row)
            digest.update(row)
            if (size := size + len(row)) > MAX_ARTIFACT_BYTES:
                raise UsageError(f"The rows of {path} are over {format_size(MAX_ARTIFACT_BYTES)}. Split it.")
        self.blob = Blob(digest.hexdigest(), size)

    def store_in(self, artifacts: RunArtifacts) -> None:
        self._file.seek(0)
        artifacts.put_chunks(iter(partial(self._file.read, CHUNK_BYTES), b""))


def files_of(spec: PipelineSpec) -> dict[str, FanOut]:
    return {stage.name: stage.fan_out for stage in spec.stages if stage.fan_out and stage.fan_out.file}


def with_paths_as_text(spec: PipelineSpec, input: Mapping[str, Any]) -> Mapping[str, Any]:
    names = {fan_out.path[0] for fan_out in files_of(spec).values() if fan_out.source == INPUT}
    return {**input, **{name: str(input[name]) for name in names if isinstance(input.get(name), Path)}}


def read_files(spec: PipelineSpec, input: Mapping[str, Any], kept: Container[str] = ()) -> dict[str, RowCopy]:
    """Read the file of each stage that is not `kept`. Raise `UsageError` for one that is not usable."""
    copies = {}
    for name, fan_out in files_of(spec).items():
        if name not in kept:
            from headway.authoring.row_files import read_rows

            path = path_of_file(spec, fan_out, input)
            copies[name] = RowCopy(path, read_rows(path, fan_out.columns))
    return copies


def blobs_of(copies: Mapping[str, RowCopy]) -> dict[str, Blob]:
    return {name: copy.blob for name, copy in copies.items()}


def store_files(store: Store, artifacts: RunArtifacts, copies: Mapping[str, RowCopy]) -> None:
    with store.db.transaction():
        for copy in copies.values():
            copy.store_in(artifacts)
        artifacts.save(artifacts.unsaved())


def copy_new_files(
    store: Store, record: RunRecord, previous: PipelineSpec, spec: PipelineSpec, input: Mapping[str, Any]
) -> None:
    """Copy the files that a pipeline names and did not name before. A retry keeps the other copies."""
    run, before = record.state.run, files_of(previous)
    kept = {
        name
        for name, now in files_of(spec).items()
        if name in (run.files or ()) and name in before
        if (before[name].path, before[name].items) == (now.path, now.items)
    }
    given = {name: value for name, value in input.items() if value != spec.inputs[name].default}
    if copies := read_files(spec, given, kept):
        store_files(store, record.artifacts, copies)
        run.files = (run.files or {}) | blobs_of(copies)


def path_of_file(spec: PipelineSpec, fan_out: FanOut, input: Mapping[str, Any]) -> Path:
    """A path that was given starts at the working folder, and a default at the pipeline's."""
    if fan_out.source != INPUT:
        return Path(fan_out.items[0])
    [name] = fan_out.path
    default = spec.inputs[name].default
    path = input.get(name, default)
    if not isinstance(path, str) or not path or "\0" in path:
        raise UsageError(f'The input "{name}" takes the path of a file of rows, but got {describe(path)}.')
    return Path(spec.folder if name not in input else "", Path(path).expanduser())
