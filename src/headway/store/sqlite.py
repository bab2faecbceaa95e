"""SQLite in WAL mode: a commit survives a kill without a disk sync, and readers never wait."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from headway.errors import StoreError
from headway.store.database import Row
from headway.store.migrations import MIGRATIONS, migrate, stored_version

_TYPES = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "integer": "INTEGER",
    "real": "REAL",
    "bytes": "BLOB",
    "name": "TEXT",
    "clustered": "WITHOUT ROWID",
}
_BUSY_SECONDS = 120
_ADVICE = {
    sqlite3.SQLITE_FULL: "Nothing stored was lost. Free some disk space.",
    sqlite3.SQLITE_IOERR: "Nothing stored was lost. Check that its disk is not full or failing.",
    sqlite3.SQLITE_BUSY: f"Another process has held it for {_BUSY_SECONDS}s. Is one stopped (Ctrl-Z)?",
    sqlite3.SQLITE_CORRUPT: "It is damaged. Restore it from a backup, or move it aside to start afresh.",
    sqlite3.SQLITE_NOTADB: "It is damaged. Restore it from a backup, or move it aside to start afresh.",
}


class _Sessions(threading.local):
    connection: sqlite3.Connection | None = None
    syncing = False


class SqliteDatabase:
    remote = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sessions = _Sessions()
        # Turning WAL on ignores the busy timeout, so processes that open a new home take turns.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            self._set_up()
        finally:
            os.close(folder)

    def _set_up(self) -> None:
        if not self.path.exists():
            self.path.touch(mode=0o600)
        has_format = self.execute("SELECT 1 FROM sqlite_master WHERE name = 'format'")
        if not has_format or stored_version(self, str(self.path)) < len(MIGRATIONS):
            self.execute("PRAGMA journal_mode = WAL")
            migrate(self, _TYPES, str(self.path))

    def _connection(self) -> sqlite3.Connection:
        connection = self._sessions.connection
        if connection is None:
            connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain fsync stops short of the disk.
            self._sessions.connection = connection
        return connection

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        try:
            return self._connection().execute(sql, parameters).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            self._connection().executemany(sql, rows)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Row]:
        try:
            yield from self._connection().execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from error

    def transaction(self, *, sync: bool = False, lock: str | None = None) -> AbstractContextManager[object]:
        # SQLite has one writer at a time, which is every `lock` at once.
        return self._between("BEGIN IMMEDIATE", sync)

    def snapshot(self) -> AbstractContextManager[object]:
        return self._between("BEGIN", self._sessions.syncing)

    @contextmanager
    def _between(self, begin: str, sync: bool) -> Iterator[None]:
        session = self._sessions
        if session.connection is not None and session.connection.in_transaction:
            yield
            return
        if sync != session.syncing:
            self.execute("PRAGMA synchronous = FULL" if sync else "PRAGMA synchronous = NORMAL")
            session.syncing = sync
        try:
            self.execute(begin)
            yield
            self.execute("COMMIT")
        except BaseException:
            if session.connection is not None:
                session.connection.rollback()
            raise

    def _explained(self, error: sqlite3.DatabaseError) -> StoreError:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        advice = _ADVICE.get(primary_code, "Check its permissions, or set HEADWAY_HOME to another folder.")
        return StoreError(f"Cannot use {self.path}: {error}. {advice}")
