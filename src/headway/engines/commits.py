"""Writes decisions to the store. Runs that decide at the same moment share one commit and one sync."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sized
from itertools import islice
from typing import Protocol

from msgspec import Struct, field

from headway.core.state import Run
from headway.runtime.lease import Lease
from headway.store import Store, journal
from headway.store.letters import DeadLetter, LetterStatus
from headway.store.outbox import Alert
from headway.store.runs import RunRows

_MOST_RUNS_IN_A_COMMIT = 64
"""A larger batch would save little, and would start so many attempts at once that each became slower."""


class Commit(Struct):
    rows: RunRows = field(default_factory=RunRows)
    letters: list[tuple[Run, DeadLetter]] = []
    letter_marks: list[tuple[str, LetterStatus]] = []
    alerts: list[Alert] = []
    handled_signals: list[int] = []
    sync: bool = False
    lease: Lease | None = None
    ends_run: bool = False
    """Only a shared store uses `lease` and `ends_run`. There, each `Commit` holds a single run's rows."""

    def write(self, store: Store) -> None:
        has_more = self.sync or self.letters or self.letter_marks or self.alerts or self.handled_signals
        if not has_more and self.rows.is_one_row():
            return journal.append(store.db, self.rows.entries)
        with store.db.transaction(sync=self.sync):
            store.runs.save(self.rows)
            for letter_id, status in self.letter_marks:
                store.letters.mark(letter_id, status)
            for run, letter in self.letters:
                store.letters.file(run, letter)
            if self.alerts:
                store.outbox.add(self.alerts)
            if self.handled_signals:
                store.inbox.remove(self.handled_signals)


class Committer(Protocol):
    def add_to(self, commit: Commit) -> Callable[[], None]:
        """Add its decision, and return what to do once that is stored."""

    def crash(self, error: BaseException) -> None: ...


class CommitQueue:
    """Batches the commits of the runs on one event loop."""

    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop, committers: Sized) -> None:
        """`committers` is a live collection of all the runs that are being driven on the loop."""
        self._committers = committers
        self._store = store
        self._loop = loop
        self._waiting: dict[Committer, None] = {}
        self._busy = False

    @property
    def is_shared(self) -> bool:
        return len(self._committers) > 1

    def request(self, committer: Committer) -> None:
        self._waiting[committer] = None
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._flush)

    def commit_now(self, committer: Committer) -> None:
        """Commit at once if this is the only run on the loop, and otherwise join the next batch."""
        if self._busy or self.is_shared:
            return self.request(committer)
        self._commit_or_crash([committer])

    def commit_in_place(self, committer: Committer) -> None:
        """Commit before returning, for a caller that blocks the event loop until it has its reply."""
        if committer in self._waiting:
            self.withdraw(committer)
            self._commit_or_crash([committer])

    def withdraw(self, committer: Committer) -> None:
        self._waiting.pop(committer, None)

    def _flush(self) -> None:
        if not self._waiting:  # They were committed in place, or have crashed.
            self._busy = False
            return
        taken = list(islice(self._waiting, _MOST_RUNS_IN_A_COMMIT))
        for committer in taken:
            del self._waiting[committer]
        self._commit_or_crash(taken)

    def _commit_or_crash(self, waiting: list[Committer]) -> None:
        try:
            self._busy = True
            self._commit(waiting)
        except BaseException as error:  # Even if a signal's handler raised, the queue must not stay busy.
            for committer in waiting:
                committer.crash(error)
            self._finish({})
            if not isinstance(error, Exception):
                raise

    def _commit(self, waiting: list[Committer]) -> None:
        commit = Commit()
        follow_ups = {committer: committer.add_to(commit) for committer in waiting}
        commit.write(self._store)
        self._finish(follow_ups)

    def _finish(self, follow_ups: dict[Committer, Callable[[], None]]) -> None:
        for committer, follow_up in follow_ups.items():
            try:
                follow_up()
            except Exception as fault:
                committer.crash(fault)
        self._busy = bool(self._waiting)
        if self._busy:
            self._loop.call_soon(self._flush)
