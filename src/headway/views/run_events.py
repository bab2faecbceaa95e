"""Reads what has happened to a run as events, from any process."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from headway.core.log import Entry
from headway.core.state import Attempt, Run, Unit
from headway.core.status import StageStatus
from headway.runtime.masking import mask
from headway.store import Store, journal


class RunEvent(msgspec.Struct, frozen=True):
    kind: Literal["stage", "step", "call", "token", "wait", "run"]
    at: datetime
    stage: str | None = None
    name: str | None = None
    """This names the step, the model or the wait."""
    status: str | None = None
    text: str | None = None
    """This is a piece of a model's reply, a question, or an error."""
    replayed: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the event as JSON data."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data


class EventReader:
    """Each `read` returns the events that are new since the last, starting from the run's beginning."""

    def __init__(self, store: Store, run: Run) -> None:
        self.has_ended = False
        self._store = store
        self._run = run
        self._statuses: dict[str, StageStatus] = {}
        self._latest = run.started_at
        self._last_commit = self._last_entry = 0

    def read(self) -> list[RunEvent]:
        store = self._store
        with store.db.snapshot():
            run = store.runs.find(self._run.run_id)
            commits = journal.entries_after(store.db, run, self._last_commit)
            entries = list(store.log.entries(run.number, after=self._last_entry))
        events = list(map(_of_entry, entries))
        self._last_entry = entries[-1].number if entries else self._last_entry
        for self._last_commit, units, attempts in commits:
            events += self._of_commit(units, attempts)
        events.sort(key=lambda event: event.at)
        if run.finished_at is not None:
            self.has_ended = True
            events.append(
                RunEvent("run", _instant(run.finished_at), run.ending_stage, status=run.status.value)
            )
        return events

    def _of_commit(self, units: list[Unit], attempts: list[Attempt]) -> Iterator[RunEvent]:
        """A commit has no time of its own, so it is dated by the latest instant in its rows."""
        rows: list[Unit | Attempt] = [*units, *attempts]
        instants = (row.finished_at or row.started_at or 0.0 for row in rows)
        self._latest = max([self._latest, *instants])
        for unit in sorted(units, key=lambda unit: unit.finished_at is None):
            if self._statuses.get(unit.path, StageStatus.PENDING) is not unit.status:
                self._statuses[unit.path] = unit.status
                error = unit.failure.message if unit.failure and unit.finished_at else None
                yield RunEvent(
                    "stage", _instant(self._latest), unit.path, status=unit.status.value, text=error
                )


def _of_entry(entry: Entry) -> RunEvent:
    return RunEvent(
        "call" if entry.kind == "call" else "step",
        _instant(entry.finished_at),
        entry.path,
        entry.name,
        entry.status,
        mask(entry.failure.message) if entry.failure else None,
        entry.replayed,
    )


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
