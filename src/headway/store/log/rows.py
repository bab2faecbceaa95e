"""The table of log entries. As in the journal, an id is made of the run's number and a position."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from headway.core.calls import call_of
from headway.core.log import Entry, EntryKind
from headway.core.state import CallRecord
from headway.core.status import Role
from headway.store.database import Database, Row, from_json, where
from headway.store.journal import ENTRIES_PER_RUN

_PAGE_ROWS = 1000
_APPEND = """
    INSERT INTO log_entries VALUES (
        (SELECT COALESCE(MAX(id), ?) + 1 FROM log_entries WHERE id BETWEEN ? AND ?), ?, ?, ?, ?, ?, ?)"""
_ADD_PIECE = "INSERT INTO log_streams VALUES (?, ?, ?, ?, ?)"
_LAST = "SELECT MAX(id) FROM log_entries WHERE id BETWEEN ? AND ?"
_STORED = "SELECT id FROM log_entries WHERE path = ? AND id BETWEEN ? AND ? AND body = ?"
ENTRY_COLUMNS = "id, path, role, attempt, body"
_ROLES = {role.value: role for role in Role}


def id_range(run: int) -> tuple[int, int]:
    return run * ENTRIES_PER_RUN, (run + 1) * ENTRIES_PER_RUN - 1


def entry_from(id: int, path: str, role: str, attempt: int, body: str) -> Entry:
    entry = from_json(body, Entry)
    entry.number, entry.path, entry.role, entry.attempt = id % ENTRIES_PER_RUN, path, _ROLES[role], attempt
    return entry


class LogRows:
    """`run` is always a run's number."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def append(self, run: int, rows: Sequence[Row], pieces: Sequence[Row] = ()) -> int:
        """Commits rows of path, role, attempt, kind, body and data, and returns the last one's number.

        `pieces` are rows of `log_streams`, which holds the compressed content of calls.
        """
        db, (first, last) = self._db, id_range(run)
        values = [(first, first, last, *row) for row in rows]
        if len(rows) == 1 and not (pieces or db.remote):
            return db.insert(_APPEND, values[0]) - first
        was_sent = False

        def send() -> list[Row]:
            nonlocal was_sent
            # The lock makes ids appear in order, so a reader that follows the log misses none.
            with db.transaction(lock=f"log:{run}"):
                if was_sent and (stored := db.execute(_STORED, (rows[-1][0], first, last, rows[-1][-2]))):
                    return stored
                was_sent = True
                db.execute_many(_ADD_PIECE, pieces)
                db.execute_many(_APPEND, values)
                return db.execute(_LAST, (first, last))

        return int(db.patiently(send)[0][0]) - first

    def entries(
        self,
        run: int,
        path: str | None = None,
        *,
        role: Role | None = None,
        attempt: int | None = None,
        kind: EntryKind | None = None,
        after: int = 0,
    ) -> Iterator[Entry]:
        """Yields the entries whose numbers are above `after`, in order, reading a page at a time."""
        while True:
            page = self.page(run, path, role=role, attempt=attempt, kind=kind, after=after)
            yield from page
            if len(page) < _PAGE_ROWS:
                return
            after = page[-1].number

    def page(
        self,
        run: int,
        path: str | None = None,
        *,
        role: Role | None = None,
        attempt: int | None = None,
        kind: EntryKind | None = None,
        after: int = 0,
        offset: int = 0,
        limit: int = _PAGE_ROWS,
    ) -> list[Entry]:
        clause, values = _selection(run, path, role, attempt, kind, after)
        sql = f"SELECT {ENTRY_COLUMNS} FROM log_entries {clause} ORDER BY id LIMIT ? OFFSET ?"
        return [entry_from(*row) for row in self._db.execute(sql, [*values, limit, offset])]

    def calls(self, run: int, path: str, role: Role, attempt: int) -> list[CallRecord]:
        """Returns the model calls that an attempt made, without those that it replayed."""
        entries = self.entries(run, path, role=role, attempt=attempt, kind="call")
        return [call_of(entry) for entry in entries if entry.was_sent]

    def paths(self, run: int) -> set[str]:
        """Returns the paths of the units that have logged anything."""
        sql = "SELECT DISTINCT path FROM log_entries WHERE id BETWEEN ? AND ?"
        return {path for (path,) in self._db.execute(sql, id_range(run))}

    def count(
        self,
        run: int,
        path: str | None = None,
        *,
        role: Role | None = None,
        attempt: int | None = None,
        kind: EntryKind | None = None,
    ) -> int:
        clause, values = _selection(run, path, role, attempt, kind, 0)
        return int(self._db.execute(f"SELECT COUNT(*) FROM log_entries {clause}", values)[0][0])


def _selection(
    run: int, path: str | None, role: Role | None, attempt: int | None, kind: str | None, after: int
) -> tuple[str, list[Any]]:
    first, last = id_range(run)
    unit = {"path = ?": path, "role = ?": role and role.value, "attempt = ?": attempt}
    return where({"id > ?": first + after, "id <= ?": last, **unit, "kind = ?": kind})
