"""Appends to the log of one attempt. Each process that works for the attempt has a writer of its own."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence

from msgspec.structs import replace

from headway.core.log import MAX_CONTENT_BYTES, Entry
from headway.core.status import Role
from headway.store.database import Row, to_json
from headway.store.log.rows import LogRows

_MOST_UNSAVED_REPLAYS = 256
_ENTRIES_PER_STREAM = 1000
"""Reading one call means decompressing those before it in its stream, so streams are kept this short."""
_LEAST_WINDOW_BITS = 22
_PIECE_BYTES, _LARGEST_IN_PIECES = 200, 4096
"""SQLite fills a page with whole rows, so rows of about its size would leave up to half of it empty."""


class _Stream:
    """A Zstandard stream of calls. What a request repeats of earlier requests and replies takes no room."""

    def __init__(self, first_size: int) -> None:
        import zstandard

        bits = max(_LEAST_WINDOW_BITS, min(27, (4 * first_size).bit_length()))
        settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=bits, enable_ldm=True)
        self._compressor = zstandard.ZstdCompressor(compression_params=settings).compressobj()
        self._end_of_block = zstandard.COMPRESSOBJ_FLUSH_BLOCK
        self._window = 2**bits
        self.id = int.from_bytes(os.urandom(5))
        self.length = 0

    def has_room_for(self, size: int) -> bool:
        return self.length < _ENTRIES_PER_STREAM and 2 * size <= self._window

    def add(self, data: bytes) -> list[tuple[int, int, int, bytes]]:
        """Returns the pieces to store, each after its stream, its entry's position and its own."""
        packed = self._compressor.compress(data) + self._compressor.flush(self._end_of_block)
        size = _PIECE_BYTES if len(packed) <= _LARGEST_IN_PIECES else len(packed)
        position, self.length = self.length, self.length + 1
        return [(self.id, position, at // size, packed[at : at + size]) for at in range(0, len(packed), size)]


class LogWriter:
    """Any thread may use it. With a store across the network, its methods wait on the network."""

    def __init__(self, rows: LogRows, run: int, path: str, role: Role, attempt: int) -> None:
        self._rows = rows
        self._run = run
        self._attempt = path, role.value, attempt
        self._guard = threading.Lock()
        self._stream: _Stream | None = None
        self._unsaved: list[Row] = []

    def append(self, entry: Entry, content: tuple[bytes, bytes] | None = None) -> int:
        """Commits an entry with its input and output, safe from any kill, and returns its number."""
        data = None
        if content is not None:
            entry.sizes, data = (len(content[0]), len(content[1])), b"".join(content)
            if max(entry.sizes) > MAX_CONTENT_BYTES:
                raise ValueError("The content of a log entry is over 32 MiB.")
        with self._guard:
            stream, pieces = self._stream, []
            if data and entry.kind == "call":
                self._stream = None  # If the commit fails, later entries must not depend on this one.
                if stream is None or not stream.has_room_for(len(data)):
                    stream = _Stream(len(data))
                entry.packed = stream.id, stream.length
                pieces, data = [(self._run, *piece) for piece in stream.add(data)], None
            number = self._save(self._row(entry, data), pieces=pieces)
            self._stream = stream
        return number

    def note_replay(self, original: Entry, at: float) -> bool:
        """Notes that an entry was replayed, with no I/O. Returns whether it is time to `flush`.

        The note is committed with the next entry or flush. A kill may lose it, but never its original.
        """
        note = replace(
            original,
            started_at=at,
            finished_at=at,
            cost_usd=None,
            input_tokens=None,
            output_tokens=None,
            number=0,
            path="",
            attempt=0,
            replay_of=original.number,
            packed=None,
        )
        self._unsaved.append(self._row(note, None))
        return len(self._unsaved) >= _MOST_UNSAVED_REPLAYS

    def flush(self) -> None:
        with self._guard:
            if self._unsaved:
                self._save()

    def close(self) -> None:
        self.flush()

    def _row(self, entry: Entry, data: bytes | None) -> Row:
        return *self._attempt, entry.kind, to_json(entry), data

    def _save(self, *rows: Row, pieces: Sequence[Row] = ()) -> int:
        notes = self._unsaved[:]
        number = self._rows.append(self._run, [*notes, *rows], pieces)
        del self._unsaved[: len(notes)]
        return number
