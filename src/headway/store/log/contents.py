"""Reads entries with their content, in bounded memory. It is quickest in the order of the log."""

from __future__ import annotations

from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

from headway.core.errors import StoreError
from headway.core.log import Entry
from headway.store.database import Database, Row
from headway.store.log.rows import ENTRY_COLUMNS, entry_from, id_range

if TYPE_CHECKING:
    from zstandard import ZstdDecompressionObj

_PAGE_ROWS = 128
_LARGEST_IN_A_PAGE = 16 * 1024
_CACHED_BYTES = 8 * 2**20
_OPEN_STREAMS = 4
_PAGE = f"""
    SELECT {ENTRY_COLUMNS}, CASE WHEN length(data) <= {_LARGEST_IN_A_PAGE} THEN data END
    FROM log_entries WHERE path = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT {_PAGE_ROWS}"""
_PIECES = """
    SELECT position, data FROM log_streams WHERE run = ? AND stream = ? AND position BETWEEN ? AND ?
    ORDER BY position, piece"""


class Logged(NamedTuple):
    """Both parts of the content are None if none was kept."""

    entry: Entry
    input: bytes | None
    output: bytes | None


class ContentReader:
    """Reads the log of one unit. One thread at a time may use it."""

    def __init__(self, db: Database, run: int, path: str) -> None:
        self._db = db
        self._run, self._path = run, path
        self._first, self._last = id_range(run)
        self._page: dict[int, Row] = {}
        self._earlier_page: dict[int, Row] = {}
        self._streams: dict[int, tuple[ZstdDecompressionObj, int]] = {}
        self._unpacked: dict[tuple[int, int], bytes] = {}
        self._unpacked_bytes = 0

    def read(self, number: int) -> Logged:
        """Returns the entry with this number. One that was replayed gets the content of its original."""
        id = self._first + number
        entry = entry_from(*self._row(id)[:-1])
        if entry.replay_of is not None:
            return self.read(entry.replay_of)._replace(entry=entry)
        if entry.sizes is None:
            return Logged(entry, None, None)
        data = self._data(id) if entry.packed is None else self._decompressed(id, *entry.packed)
        if len(data) != sum(entry.sizes):
            raise self._damaged(id)
        return Logged(entry, data[: entry.sizes[0]], data[entry.sizes[0] :])

    def _row(self, id: int) -> Row:
        if (row := self._page.get(id) or self._earlier_page.get(id)) is None:
            rows = self._db.execute(_PAGE, (self._path, id, self._last))
            self._earlier_page, self._page = self._page, {each[0]: each for each in rows}
            if (row := self._page.get(id)) is None:
                raise self._damaged(id)
        return row

    def _data(self, id: int) -> bytes:
        if (data := self._row(id)[-1]) is None:
            [(data,)] = self._db.execute("SELECT data FROM log_entries WHERE id = ?", (id,))
        return bytes(data or b"")

    def _decompressed(self, id: int, stream: int, position: int) -> bytes:
        import zstandard

        if (known := self._unpacked.get((stream, position))) is not None:
            return known
        decompressor, reached = self._streams.pop(stream, (None, 0))
        if decompressor is None or reached > position:
            decompressor, reached = zstandard.ZstdDecompressor().decompressobj(), 0
        fetch, data = self._db.execute if reached == position else self._db.stream, b""
        try:
            for at, rows in groupby(fetch(_PIECES, (self._run, stream, reached, position)), itemgetter(0)):
                data = decompressor.decompress(b"".join(piece for _, piece in rows))
                self._remember((stream, at), data)
        except zstandard.ZstdError:
            raise self._damaged(id) from None
        if len(self._streams) >= _OPEN_STREAMS:
            del self._streams[next(iter(self._streams))]
        self._streams[stream] = decompressor, position + 1
        return data

    def _remember(self, place: tuple[int, int], data: bytes) -> None:
        """Keeps the latest contents, since parallel calls are replayed a little out of order."""
        self._unpacked_bytes += len(data) - len(self._unpacked.pop(place, b""))
        self._unpacked[place] = data
        while self._unpacked_bytes > _CACHED_BYTES:
            self._unpacked_bytes -= len(self._unpacked.pop(next(iter(self._unpacked))))

    def _damaged(self, id: int) -> StoreError:
        return StoreError(
            f'Entry {id - self._first} in the log of "{self._path}" is missing or damaged. '
            "Unless its run was just pruned, restore the store from a backup."
        )
