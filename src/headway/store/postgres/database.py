"""PostgreSQL as a `Database`. Writes that return nothing wait, so that most commits take one round trip."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, TypeVar

import psycopg

from headway.store.database import Frequent, Row, Unreachable
from headway.store.migrations import MIGRATIONS, migrate, stored_version
from headway.store.postgres.connection import Connection
from headway.store.postgres.format import ADDITIONS, TYPES
from headway.store.postgres.pool import SCHEMA, Pool

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_T = TypeVar("_T")
_BEGIN_SYNCED = b"BEGIN"
_BEGIN = b"BEGIN; SET LOCAL synchronous_commit = off"
_BEGIN_SNAPSHOT = b"BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0"
_FETCH_ROWS = 2000
_cursor_numbers = itertools.count()


class _Session:
    """A borrowed connection, and the statements that go out with its next query."""

    def __init__(self, pool: Pool, *waiting: bytes, connection: Connection | None = None) -> None:
        self._pool = pool
        self._connection = connection or pool.take()
        self.waiting = list(waiting)

    def __enter__(self) -> _Session:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._connection.is_idle:
            with suppress(psycopg.Error):
                self._connection.send(b"ROLLBACK")
        self._pool.give_back(self._connection)

    def add(self, sql: str, parameters: Sequence[Any] = (), *, prepare: bool = False) -> None:
        self.waiting.append(self._ask(self._connection.statement, sql, parameters, prepare))

    def send(self) -> list[Row]:
        statements, self.waiting = b";".join(self.waiting), []
        return self._ask(self._connection.send, statements)

    def query(self, sql: str, parameters: Sequence[Any], binary: bool) -> list[Row]:
        if not binary:
            self.add(sql, parameters, prepare=isinstance(sql, Frequent) or sql.startswith("INSERT"))
            return self.send()
        if self.waiting:
            self.send()
        return self._ask(self._connection.send_binary, sql, parameters)

    def _ask(self, call: Callable[..., _T], *arguments: Any) -> _T:
        try:
            return call(*arguments)
        except psycopg.Error as error:
            raise self._pool.explained(error, self._connection) from error


class _Current(threading.local):
    session: _Session | None = None


class PostgresDatabase:
    """A thread holds a connection only for one statement or transaction."""

    remote = True

    def __init__(self, url: str, *, patience: float, connections: int = 5) -> None:
        self._pool = Pool(url, patience, connections)
        self._current = _Current()
        self.where = self._pool.where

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
            return session.query(sql, parameters, binary)
        with _Session(self._pool) as session:
            try:
                return session.query(sql, parameters, binary)
            except Unreachable:
                if not sql.startswith("SELECT"):
                    raise
        with _Session(self._pool) as session:
            return session.query(sql, parameters, binary)

    def execute_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if (session := self._current.session) is None:
            with self.transaction():
                return self.execute_many(sql, rows)
        for row in rows:
            session.add(sql, row, prepare=True)

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[Row]:
        if self._current.session is not None:
            yield from _fetch(self._current.session, sql, parameters)
        else:
            with _Session(self._pool, _BEGIN_SNAPSHOT) as session:
                yield from _fetch(session, sql, parameters)

    def transaction(self, *, sync: bool = False, lock: str | None = None) -> AbstractContextManager[object]:
        return self._between(_BEGIN_SYNCED if sync else _BEGIN, lock)

    def try_from(
        self,
        loop: AbstractEventLoop,
        write: Callable[[], object],
        then: Callable[[bool], object],
        *,
        sync: bool,
    ) -> None:
        """A transaction without a thread, for a `write` that reads nothing and is safe to repeat.

        `then` is told, now or later, whether it is known to have landed. If not, repeat it to learn why.
        """
        connection = self._pool.take_idle()
        if connection is None:
            then(False)
            return

        def finish(landed: bool) -> None:
            self._pool.put_idle(connection)
            then(landed)

        session = _Session(self._pool, _BEGIN_SYNCED if sync else _BEGIN, connection=connection)
        self._current.session, statements = session, None
        try:
            with suppress(Exception):
                write()
                statements = b";".join([*session.waiting, b"COMMIT"])
        finally:
            self._current.session = None
        if statements is None:
            finish(False)
        else:
            connection.send_from(loop, statements, finish)

    def snapshot(self) -> AbstractContextManager[object]:
        return self._between(_BEGIN_SNAPSHOT, None)

    @contextmanager
    def _between(self, begin: bytes, lock: str | None) -> Iterator[None]:
        if (outer := self._current.session) is not None:
            _lock(outer, lock)
            yield
            return
        with _Session(self._pool, begin) as session:
            self._current.session = session
            try:
                _lock(session, lock)
                yield
            finally:
                self._current.session = None
            session.waiting.append(b"COMMIT")
            session.send()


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
