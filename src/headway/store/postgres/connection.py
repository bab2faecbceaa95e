"""One connection. Statements are sent as text, many at once, with their values quoted by the driver."""

from __future__ import annotations

import re
import select
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ExecStatus, TransactionStatus

from headway.store.database import Row

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_PLACEHOLDER = re.compile(r"'[^']*'|\?")
_NEAR_MILLISECONDS = 1
"""From a server that answers within this, waiting costs less than going through the event loop."""


class Connection:
    """It raises the driver's errors. Cursors are left out, since they cost more than the statements do."""

    def __init__(self, parameters: Mapping[str, Any]) -> None:
        self._driver = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        self._libpq = self._driver.pgconn
        self._values = Transformer(self._driver)
        self._prepared: dict[str, bytes] = {}
        self._is_near = True
        self._poller = select.poll()
        self._poller.register(self._libpq.socket, select.POLLIN)

    @property
    def is_lost(self) -> bool:
        return self._driver.closed

    @property
    def is_idle(self) -> bool:
        return self._libpq.transaction_status == TransactionStatus.IDLE

    def was_dropped(self) -> bool:
        """For an idle one. All that a server says unasked is goodbye."""
        return bool(self._poller.poll(0))

    def statement(self, sql: str, parameters: Sequence[Any], prepare: bool) -> bytes:
        """With `prepare` the server plans it once, and must be able to tell the types of its parameters."""
        quote = self._values.as_literal
        # PostgreSQL's text cannot hold NUL. JSON escapes it, so only a name that is looked up can have one.
        values = [quote(p.replace("\0", "␀") if isinstance(p, str) else p) for p in parameters]
        if not prepare or not values:
            return _template(sql) % tuple(values)
        if sql not in self._prepared:
            name = b"s%d" % len(self._prepared)
            self.send(b"PREPARE %s AS %s" % (name, _numbered(sql)))
            self._prepared[sql] = name
        return b"EXECUTE %s(%s)" % (self._prepared[sql], b",".join(values))

    def send(self, statements: bytes) -> list[Row]:
        """The rows of the last."""
        result = self._libpq.exec_(statements)
        if result.status == ExecStatus.COMMAND_OK:
            return []
        if result.status != ExecStatus.TUPLES_OK:
            raise psycopg.errors.error_from_result(result)
        self._values.set_pgresult(result)
        rows = self._values.load_rows(0, result.ntuples, tuple)
        self._values.set_pgresult(None)
        return rows

    def send_from(self, loop: AbstractEventLoop, statements: bytes, then: Callable[[bool], object]) -> None:
        """`then` is told whether all are known to have run: now if the answer is quick, else on the loop."""
        libpq, socket, went_well = self._libpq, self._libpq.socket, True

        def has_all() -> bool:
            nonlocal went_well
            try:
                libpq.consume_input()
                while not libpq.is_busy() and (result := libpq.get_result()) is not None:
                    went_well &= result.status != ExecStatus.FATAL_ERROR
                return not libpq.is_busy()
            except psycopg.Error:
                went_well = False
                return True

        def read() -> None:
            if has_all():
                loop.remove_reader(socket)
                self._is_near = monotonic() - sent_at < _NEAR_MILLISECONDS / 1000
                then(went_well)

        sent_at = monotonic()
        try:
            libpq.send_query(statements)
            went_well = not libpq.flush()
        except psycopg.Error:
            went_well = False
        if not went_well or (self._is_near and self._poller.poll(_NEAR_MILLISECONDS) and has_all()):
            then(went_well)
        else:
            loop.add_reader(socket, read)

    def send_binary(self, sql: str, parameters: Sequence[Any]) -> list[Row]:
        cursor = self._driver.execute(_template(sql), parameters, binary=True)
        return cursor.fetchall() if cursor.description else []

    def close(self) -> None:
        self._driver.close()


@lru_cache(maxsize=512)
def _template(sql: str) -> bytes:
    return _PLACEHOLDER.sub(lambda m: "%s" if m[0] == "?" else m[0], sql.replace("%", "%%")).encode()


def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return _PLACEHOLDER.sub(lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql).encode()
