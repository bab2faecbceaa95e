"""Reads the rows of a file that was copied into a run, without holding them in memory."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import lru_cache, partial

from msgspec import Raw

from headway.core.artifacts import Blob
from headway.store.artifacts import CHUNK_BYTES, RunArtifacts

_CACHED_CHUNKS = 4


class StoredRows(Sequence[Raw]):
    """The lines of a blob of JSON Lines. Making one checks the blob, and so may raise `ArtifactError`."""

    def __init__(self, artifacts: RunArtifacts, blob: Blob) -> None:
        self._chunk_at = lru_cache(_CACHED_CHUNKS)(partial(artifacts.chunk_at, blob))
        self._starts, position = array("Q", [0]), 0
        for chunk in artifacts.chunks(blob):
            end = 0
            while end := chunk.find(b"\n", end) + 1:
                self._starts.append(position + end)
            position += len(chunk)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> Raw:  # type: ignore[override]
        start, end = self._starts[index], self._starts[index + 1] - 1
        positions = range(start - start % CHUNK_BYTES, end, CHUNK_BYTES)
        return Raw(b"".join(self._chunk_at(at)[max(start - at, 0) : end - at] for at in positions))
