"""The inbox carries cancels and verdicts from any process to a run's owner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from headway.core.events import Signal
from headway.core.state import Run
from headway.store.database import Database, from_json, to_json


class Inbox:
    def __init__(self, db: Database) -> None:
        self._db = db

    def send(self, run: Run, signal: Signal) -> None:
        with self._db.transaction(sync=True):
            self._db.execute("INSERT INTO inbox (run, body) VALUES (?, ?)", (run.number, to_json(signal)))

    def waiting(self) -> list[tuple[int, int, Signal]]:
        """Returns each signal with its id and its run's number, oldest first."""
        rows = self._db.execute("SELECT id, run, body FROM inbox ORDER BY id")
        return [(id, run, from_json(body, cast(type[Signal], Signal))) for id, run, body in rows]

    def waiting_for(self, run: Run) -> list[tuple[int, Signal]]:
        rows = self._db.execute("SELECT id, body FROM inbox WHERE run = ? ORDER BY id", (run.number,))
        return [(id, from_json(body, cast(type[Signal], Signal))) for id, body in rows]

    def remove(self, ids: Sequence[int]) -> None:
        """Call it in the transaction that commits what the signals caused."""
        self._db.execute_many("DELETE FROM inbox WHERE id = ?", [(id,) for id in ids])

    def clear(self, run: Run) -> None:
        self._db.execute("DELETE FROM inbox WHERE run = ?", (run.number,))
