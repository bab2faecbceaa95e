"""Prints the logs of attempts, whole or as they grow."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from headway.cli.narration import Level, Line, Narrator, Screen
from headway.cli.output import ReaderGone, note, print_bytes
from headway.core.errors import HeadwayError
from headway.core.state import Attempt
from headway.core.status import RunStatus
from headway.runtime.inert_text import inert
from headway.store import Store, open_store
from headway.views.queries import attempt_label, choose_attempts
from headway.views.record_json import list_chunks
from headway.views.records import RunRecord

_POLL_SECONDS = 0.2
_CONTEXT_BYTES = 4096
_LIVE = (RunStatus.RUNNING, RunStatus.WAITING)


class _Position(NamedTuple):
    offset: int = 0
    before: bytes = b""


class LogReader:
    """Reads logs as they grow, and returns each byte only once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._positions: dict[tuple[str, int], _Position | None] = {}

    def read_new(self, record: RunRecord, attempt: Attempt, *, whole_lines: bool = False) -> bytes:
        key, ended = (attempt.path, attempt.sequence), attempt.finished_at is not None
        position = self._positions.get(key, _Position())
        if position is None:
            return b""
        log = self._store.files.read_log(record.state.run, attempt)
        start = _find_again(position, log)
        end = max(start, log.rfind(b"\n") + 1) if whole_lines and not ended else len(log)
        self._positions[key] = None if ended else _Position(end, log[max(0, end - _CONTEXT_BYTES) : end])
        return log[start:end]


def _find_again(position: _Position, log: bytes) -> int:
    """Find the place that was reached. It can move, since a log at its size limit loses its middle."""
    if position.offset <= len(log) and log.endswith(position.before, 0, position.offset):
        return position.offset
    if (found := log.rfind(position.before)) >= 0:
        return found + len(position.before)
    from headway.execution.logs import MAX_LOG_BYTES

    return min(position.offset, MAX_LOG_BYTES // 2)


def print_logs(run: str, stage: str | None, *, item: int | None, attempt: int | None, follow: bool) -> None:
    store = open_store()
    reader, last_label = LogReader(store), None
    while True:
        began = time.monotonic()
        record = RunRecord.load(store, run)
        run, more = record.run_id, follow and record.status in _LIVE
        attempts = choose_attempts(record, stage, item=item, attempt=attempt)
        # The log of one stage's only attempt needs no heading.
        alone = stage is not None and len(attempts) == 1
        for row in attempts:
            if data := reader.read_new(record, row, whole_lines=more):
                label = attempt_label(row)
                heading = "" if alone or label == last_label else f"==> {label} <==\n"
                text = inert(heading + data.decode(errors="replace")).removesuffix("\n")
                print_bytes([text.encode(), b"\n"])
                last_label = label
        if not more:
            break
        # A run with very many items is slow to read, and so is read less often.
        time.sleep(_POLL_SECONDS + time.monotonic() - began)
    if last_label is None:
        note("Nothing was logged. A stage's log is what it writes to stderr.")


def print_logs_as_json(run: str, stage: str | None, *, item: int | None, attempt: int | None) -> None:
    store = open_store()
    record = RunRecord.load(store, run)

    def entry(attempt: Attempt) -> Iterator[bytes]:
        yield msgspec.json.encode(
            {
                "stage": attempt.stage,
                "item": attempt.index,
                "role": attempt.role,
                "attempt_number": attempt.number,
                "log": store.files.read_log(record.state.run, attempt).decode(errors="replace"),
            }
        )

    print_bytes(list_chunks(map(entry, choose_attempts(record, stage, item=item, attempt=attempt))))


class CommandScreen(Screen):
    """The screen of `exec`. It passes on the command's own stderr, and adds a line for each retry."""

    def __init__(self, narrator: Narrator) -> None:
        super().__init__(Level.TROUBLE)
        self._narrator = narrator
        self._reader: LogReader | None = None

    def show(self, lines: list[Line]) -> None:
        record = self._narrator.record
        if record is not None:
            self._reader = self._reader or LogReader(open_store())
            for attempt in list(record.state.attempts.get(record.output_stage.path, ())):
                with suppress(ReaderGone, HeadwayError):
                    data = self._reader.read_new(record, attempt, whole_lines=sys.stderr.isatty())
                    print_bytes([data], sys.stderr)
        # Once the run has ended, its last lines say why it failed.
        if record is None or record.finished_at is None:
            super().show(lines)
