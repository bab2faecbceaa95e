"""Finds the secrets to mask when a stored run is shown."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from headway.core.artifacts import Artifact
from headway.core.state import Run
from headway.runtime.masking import Secrets, known_secrets
from headway.store.artifacts import RunArtifacts


def secrets_to_hide(run: Run, artifacts: RunArtifacts, artifact: Artifact | None = None) -> Secrets:
    """Return the secrets in a run's input, or in one of its artifacts. This may raise `ArtifactError`."""
    if run.input_secrets is None:
        return known_secrets()  # The run kept no note of its secrets, so only the reader can know them.
    if artifact is None or not artifact.secrets_at:
        return Secrets({})
    start, needed = bytearray(), max(end for _, end in artifact.secrets_at)
    for chunk in artifacts.chunks(artifact.body):
        start += chunk
        if len(start) >= needed:
            break
    return secrets_at(bytes(start), artifact.secrets_at)


def secrets_at(data: bytes, places: Iterable[tuple[int, int]]) -> Secrets:
    texts = [data[begin:end].decode(errors="surrogateescape") for begin, end in places]
    for text in list(texts):
        with suppress(msgspec.DecodeError, UnicodeError):
            texts.append(msgspec.json.decode(f'"{text}"', type=str))
    return Secrets(dict.fromkeys(texts, ""))
