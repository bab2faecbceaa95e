"""Reads the images and PDFs that a `prompt:` stage attaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from headway.core.artifacts import Artifact
from headway.core.errors import PermanentError, UsageError
from headway.core.spec import Attached
from headway.execution.environment import environment_of
from headway.execution.job import Job
from headway.models.media import KINDS, Media, check_size, media_of, read_media, type_of, within_limits


def media_for(job: Job, attached: Sequence[tuple[Attached, Artifact | None]]) -> list[Media]:
    """Each path has been filled in, and each stage is paired with its artifact, if it has one."""
    try:
        return within_limits(media for source, artifact in attached for media in _read(job, source, artifact))
    except UsageError as error:
        raise PermanentError(str(error), kind="invalid_request") from None


def _read(job: Job, source: Attached, artifact: Artifact | None) -> Iterator[Media]:
    if source.stage is None:
        if not source.path:
            raise UsageError("A path in attach is empty once it is filled in. Fix the template or its data.")
        yield read_media(Path(environment_of(job).cwd, Path(source.path).expanduser()))
    elif artifact is not None:
        yield from _from_artifact(job, source.stage, source.path, artifact)


def _from_artifact(job: Job, stage: str, path: str, artifact: Artifact) -> Iterator[Media]:
    files = artifact.files or {}
    if path and path not in files:
        raise UsageError(
            f'"{stage}" left no file {path} in HEADWAY_OUT. For a file in a folder of that name, '
            f'write "./{stage}/{path}".'
        )
    if path:
        chosen = {f"{stage}/{path}": files[path]}
    else:
        blobs = {stage: artifact.body} | {f"{stage}/{name}": files[name] for name in sorted(files)}
        chosen = {name: blob for name, blob in blobs.items() if type_of(job.artifacts.chunk_at(blob, 0))}
    if not chosen:
        raise UsageError(
            f'Neither the output of "{stage}" nor a file in its HEADWAY_OUT is {KINDS}. '
            f'If its output is a path, attach "{{{{ {stage.replace("-", "_")} }}}}".'
        )
    for name, blob in chosen.items():
        check_size([blob.size], name)
        yield media_of(name, job.artifacts.read(blob))
