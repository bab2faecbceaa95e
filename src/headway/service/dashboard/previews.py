"""Cuts an artifact, a log or an input down to the plain text that a page shows."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

import msgspec

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError
from headway.core.state import Attempt, Run
from headway.runtime.inert_text import inert
from headway.runtime.masking import Secrets
from headway.store import Store
from headway.store.artifacts import CHUNK_BYTES
from headway.views.hidden_secrets import secrets_to_hide
from headway.views.records import RunRecord


class Preview(NamedTuple):
    text: str
    size: int
    """This is the full size in bytes, not that of `text`."""
    is_cut: bool = False
    problem: str | None = None


def artifact_preview(record: RunRecord, artifact: Artifact, limit: int) -> Preview:
    """Return the start of an artifact. The digest of a large one is not checked here."""
    blob = artifact.body
    try:
        data = (
            record.artifacts.read(blob) if blob.size <= CHUNK_BYTES else next(record.artifacts.chunks(blob))
        )
        secrets = secrets_to_hide(record.state.run, record.artifacts, artifact)
    except ArtifactError as error:
        return Preview("", blob.size, problem=str(error))
    return _start_of(data, blob.size, limit, secrets, is_json=artifact.format == "json")


def input_preview(record: RunRecord, limit: int) -> Preview:
    data, secrets = record.state.input, secrets_to_hide(record.state.run, record.artifacts)
    return _start_of(data, len(data), limit, secrets, is_json=True)


def log_preview(store: Store, run: Run, attempt: Attempt, limit: int) -> Preview:
    """Return the end of a log. Its secrets were masked as it was written."""
    data, size = b"", 0
    if store.db.remote:
        data = store.files.read_log(run, attempt)
        data, size = data[-limit:], len(data)
    else:
        with suppress(FileNotFoundError), store.files.log_path(run, attempt).open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - limit))
            data = file.read(limit)
    return Preview(inert(data.decode(errors="replace")), size, size > limit)


def _start_of(data: bytes, size: int, limit: int, secrets: Secrets, *, is_json: bool) -> Preview:
    if is_json and size <= limit:
        laid_out = msgspec.json.format(data)
        data = laid_out if len(laid_out) <= limit else data
    # It is masked before it is cut, so that no cut leaves the first half of a secret.
    data = secrets.mask_bytes(data[: 2 * limit])
    return Preview(inert(data[:limit].decode(errors="replace")), size, max(size, len(data)) > limit)
