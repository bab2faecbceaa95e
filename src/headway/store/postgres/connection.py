"""One connection, in libpq's pipeline mode: many statements go out together, and share a round trip."""

from __future__ import annotations

import re
import select
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from time import monotonic
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus

from headway.store.database import Row

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from psycopg.pq.abc import PGresult

Statement = tuple[str, Sequence[Any], bool]
"""SQL, its values, and whether the server is to plan it once. If so, it must be able to tell their types."""

_PLACEHOLDER = re.compile(r"'[^']*'|\?")
SILENCE_SECONDS = 3.0
_NEAR_MILLISECONDS = 1
"""From a server that answers within this, waiting costs less than going through the event loop."""
# Looking these up on their enums would cost as much as the rest of a statement.
_TEXT, _BYTES, _BINARY = PyFormat.TEXT, PyFormat.BINARY, Format.BINARY
_FAILED, _END = ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC


class Connection:
    """It raises the driver's errors. Cursors are left out, since they cost more than the statements do.

    Outside an explicit transaction, statements that are sent together are one.
    """

    def __init__(self, parameters: Mapping[str, Any], settings: bytes) -> None:
        self._parameters = parameters
        self._driver = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        self._driver.execute(settings)
        self._libpq = self._driver.pgconn
        self._libpq.enter_pipeline_mode()
        self._values = Transformer(self._driver)
        self._poller = select.poll()
        self._poller.register(self._libpq.socket, select.POLLIN)
        self._prepared: dict[str, bytes] = {}
        self._being_prepared: dict[str, bytes] = {}
        self._names = count()
        self._answer: PGresult | None = None
        self._is_near = True

    @property
    def is_lost(self) -> bool:
        return self._driver.closed

    @property
    def is_idle(self) -> bool:
        return self._libpq.transaction_status == TransactionStatus.IDLE

    @property
    def can_roll_back(self) -> bool:
        return self._libpq.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)

    def was_dropped(self) -> bool:
        """For an idle one. All that a server says unasked is goodbye."""
        return bool(self._poller.poll(0))

    def send(self, statements: Sequence[Statement]) -> list[Row]:
        """The rows of the last."""
        self._queue(statements)
        while self._libpq.flush():
            poller = select.poll()
            poller.register(self._libpq.socket, select.POLLIN | select.POLLOUT)
            self._wait(poller)
            self._libpq.consume_input()
        while not self._read():
            self._wait(self._poller)
        answer = self._take_answer()
        if not answer.ntuples:
            return []
        self._values.set_pgresult(answer)
        rows = self._values.load_rows(0, answer.ntuples, tuple)
        self._values.set_pgresult(None)
        return rows

    def send_from(
        self, loop: AbstractEventLoop, statements: Sequence[Statement], then: Callable[[bool], object]
    ) -> None:
        """`then` is told whether all are known to have run: now if the answer is quick, else on the loop."""
        socket, sent_at = self._libpq.socket, monotonic()

        def finish(went_well: bool) -> None:
            loop.remove_reader(socket)
            giving_up.cancel()
            self._is_near = monotonic() - sent_at < _NEAR_MILLISECONDS / 1000
            then(went_well)

        def read() -> None:
            if (went_well := self._outcome()) is not None:
                finish(went_well)

        try:
            self._queue(statements)
            went_well = False if self._libpq.flush() else None
        except Exception:
            went_well = False
        if went_well is None and self._is_near and self._poller.poll(_NEAR_MILLISECONDS):
            went_well = self._outcome()
        if went_well is None:
            loop.add_reader(socket, read)
            giving_up = loop.call_later(SILENCE_SECONDS, finish, False)
        else:
            then(went_well)

    def close(self) -> None:
        self._driver.close()

    def _wait(self, poller: select.poll) -> None:
        """A slow statement may take as long as it needs, while the server still greets a newcomer."""
        while not poller.poll(SILENCE_SECONDS * 1000):
            try:
                psycopg.connect(**self._parameters).close()
            except psycopg.errors.ConnectionTimeout:
                self.close()
                raise psycopg.OperationalError("the server has stopped answering") from None
            except psycopg.Error:
                pass  # A refusal is an answer too.

    def _queue(self, statements: Sequence[Statement]) -> None:
        libpq, dumper = self._libpq, self._values
        for sql, parameters, prepare in statements:
            # PostgreSQL's text cannot hold NUL. JSON escapes it, so only a name that is looked up has one.
            given = [p.replace("\0", "␀") if isinstance(p, str) else p for p in parameters]
            values = dumper.dump_sequence(given, [_BYTES if isinstance(p, bytes) else _TEXT for p in given])
            if not prepare:
                libpq.send_query_params(_numbered(sql), values, dumper.types, dumper.formats, _BINARY)
                continue
            name = self._prepared.get(sql) or self._being_prepared.get(sql)
            if name is None:
                name = self._being_prepared[sql] = b"s%d" % next(self._names)
                libpq.send_prepare(name, _numbered(sql))
            libpq.send_query_prepared(name, values, dumper.formats, _BINARY)
        libpq.pipeline_sync()

    def _read(self) -> bool:
        """Whether all answers have come. It keeps the first failure, else the last answer."""
        libpq, ended_one = self._libpq, False
        libpq.consume_input()
        while not libpq.is_busy():
            result = libpq.get_result()
            if result is None:
                if ended_one:
                    raise psycopg.OperationalError(libpq.get_error_message())
            elif result.status == _END:
                return True
            elif self._answer is None or self._answer.status != _FAILED:
                self._answer = result
            ended_one = result is None
        return False

    def _take_answer(self) -> PGresult:
        answer, prepared = self._answer, self._being_prepared
        self._answer, self._being_prepared = None, {}
        assert answer is not None
        if answer.status == _FAILED:  # The server skipped all that followed, preparing included.
            raise psycopg.errors.error_from_result(answer)
        self._prepared |= prepared
        return answer

    def _outcome(self) -> bool | None:
        """None while answers are still to come."""
        try:
            if not self._read():
                return None
            self._take_answer()
        except psycopg.Error:
            return False
        return True


@lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return _PLACEHOLDER.sub(lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql).encode()
