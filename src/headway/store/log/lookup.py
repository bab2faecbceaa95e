"""Finds by identity what earlier attempts of a unit logged."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator

from headway.core.log import Entry
from headway.core.status import Role
from headway.store.database import Database
from headway.store.log.contents import ContentReader, Logged
from headway.store.log.rows import LogRows


def earlier_entries(rows: LogRows, run: int, path: str, role: Role, attempt: int) -> Iterator[Entry]:
    """Yields in order what the attempts before `attempt` logged.

    A process may outlive its attempt. What it logs once a later attempt has logged anything is left out.
    """
    latest = 0
    for entry in rows.entries(run, path, role=role):
        if entry.attempt >= attempt:
            return
        if entry.attempt >= latest:
            latest = entry.attempt
            yield entry


class ReplayIndex:
    """Holds a number for each entry that may be replayed, and reads contents on demand, for any thread."""

    def __init__(self, db: Database, run: int, path: str, kept: Iterable[Entry]) -> None:
        """Of the `kept` entries that have one identity, the last counts."""
        self.numbers = {e.identity: e.replay_of or e.number for e in kept if e.identity and e.sizes}
        self._reader = ContentReader(db, run, path)
        self._guard = threading.Lock()

    def find(self, identity: str) -> Logged | None:
        """Returns the original entry with its content. A miss costs no I/O."""
        if (number := self.numbers.get(identity)) is None:
            return None
        with self._guard:
            return self._reader.read(number)
