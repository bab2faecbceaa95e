"""PostgreSQL as a `Database`. Writes that return nothing wait, so that most commits take one round trip."""

from __future__ import annotations

import itertools
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import psycopg
from psycopg.adapt import Transformer

from headway.store.database import Row, Unreachable
from headway.store.migrations import MIGRATIONS, migrate, stored_version
from headway.store.postgres.connections import SCHEMA, Connections
from headway.store.postgres.format import ADDITIONS, TYPES

_PLACEHOLDER = re.compile(r"'[^']*'|%|\?")
_BEGIN_SYNCED = b"BEGIN"
_BEGIN = b"BEGIN; SET LOCAL synchronous_commit = off"
_BEGIN_SNAPSHOT = b"BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0"
_FETCH_ROWS = 2000
_cursor_numbers = itertools.count()


class _Session:
    """A borrowed connection, and the statements that go out with its next query."""

    def __init__(self, connections: Connections, *waiting: bytes) -> None:
        self._connections = connections
        self._connection = connections.take()
        self._quote = Transformer(self._connection).as_literal
        self.waiting = list(waiting)

    def __enter__(self) -> _Session:
        return self

    def __exit__(self, *_: object) -> None:
        if self._connection.pgconn.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._connection.rollback()
        self._connections.give_back(self._connection)

    def add(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        # PostgreSQL's text cannot hold NUL. JSON escapes it, so only a name that is looked up can have one.
        values = [self._quote(p.replace("\0", "␀") if isinstance(p, str) else p) for p in parameters]
        self.waiting.append(_template(sql) % tuple(values))

    def send(self) -> list[Row]:
        """The rows of the last statement."""
        statements, self.waiting = b";".join(self.waiting), []
        try:
            cursor = self._connection.execute(statements)
            while cursor.nextset():
                pass
            return _rows(cursor)
        except psycopg.Error as error:
            raise self._connections.explained(error, self._connection) from error

    def send_binary(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        if self.waiting:
            self.send()
        try:
            return _rows(self._connection.execute(_template(sql), parameters, binary=True))
        except psycopg.Error as error:
            raise self._connections.explained(error, self._connection) from error


class _Current(threading.local):
    session: _Session | None = None


class PostgresDatabase:
    """A thread holds a connection only for one statement or transaction."""

    remote = True

    def __init__(self, url: str, *, patience: float, connections: int = 6) -> None:
        self._connections = Connections(url, patience, connections)
        self._current = _Current()
        self.where = self._connections.where

    def set_up(self) -> None:
        [(has_format,)] = self.execute(f"SELECT to_regclass('{SCHEMA}.format') IS NOT NULL")
        if not has_format or stored_version(self, self.where) < len(MIGRATIONS):
            with self.transaction(sync=True, lock="format"):
                # IF NOT EXISTS would need the right to create a schema even where one was made for us.
                if not self.execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (SCHEMA,)):
                    self.execute(f"CREATE SCHEMA {SCHEMA}")
                migrate(self, TYPES, self.where, ADDITIONS)

    def execute(self, sql: str, parameters: Sequence[Any] = (), *, binary: bool = False) -> list[Row]:
        """`binary` spares large values their trip through hex."""
        if (session := self._current.session) is not None:
            return _execute(session, sql, parameters, binary)
        with _Session(self._connections) as session:
            try:
                return _execute(session, sql, parameters, binary)
            except Unreachable:
                if not sql.startswith("SELECT"):
                    raise
        with _Session(self._connections) as session:
            return _execute(session, sql, parameters, binary)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if (session := self._current.session) is None:
            with self.transaction():
                return self.execute_many(sql, rows)
        for row in rows:
            session.add(sql, row)

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Row]:
        if self._current.session is not None:
            yield from _fetch(self._current.session, sql, parameters)
        else:
            with _Session(self._connections, _BEGIN_SNAPSHOT) as session:
                yield from _fetch(session, sql, parameters)

    def transaction(self, *, sync: bool = False, lock: str | None = None) -> AbstractContextManager[object]:
        return self._between(_BEGIN_SYNCED if sync else _BEGIN, lock)

    def snapshot(self) -> AbstractContextManager[object]:
        return self._between(_BEGIN_SNAPSHOT, None)

    @contextmanager
    def _between(self, begin: bytes, lock: str | None) -> Iterator[None]:
        if (outer := self._current.session) is not None:
            _lock(outer, lock)
            yield
            return
        with _Session(self._connections, begin) as session:
            self._current.session = session
            try:
                _lock(session, lock)
                yield
            finally:
                self._current.session = None
            session.waiting.append(b"COMMIT")
            session.send()


def _execute(session: _Session, sql: str, parameters: Sequence[Any], binary: bool) -> list[Row]:
    if binary:
        return session.send_binary(sql, parameters)
    session.add(sql, parameters)
    return session.send()


def _fetch(session: _Session, sql: str, parameters: Sequence[Any]) -> Iterator[Row]:
    cursor = f"rows_{next(_cursor_numbers)}".encode()
    session.add(sql, parameters)
    session.waiting[-1] = b"DECLARE %s NO SCROLL CURSOR FOR %s" % (cursor, session.waiting[-1])
    while True:
        session.waiting.append(b"FETCH %d FROM %s" % (_FETCH_ROWS, cursor))
        yield from (rows := session.send())
        if len(rows) < _FETCH_ROWS:
            return


def _lock(session: _Session, name: str | None) -> None:
    if name is not None:
        digest = blake2b(name.encode(errors="replace"), digest_size=7, person=b"headway").digest()
        session.add("SELECT pg_advisory_xact_lock(?)", (int.from_bytes(digest),))


def _rows(cursor: psycopg.Cursor[Row]) -> list[Row]:
    return cursor.fetchall() if cursor.pgresult is not None and cursor.pgresult.nfields else []


@lru_cache(maxsize=512)
def _template(sql: str) -> bytes:
    return _PLACEHOLDER.sub(lambda m: "%s" if m[0] == "?" else m[0].replace("%", "%%"), sql).encode()
