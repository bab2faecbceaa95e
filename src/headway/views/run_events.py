"""Reads what has happened to a run as events, from any process."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from typing import Any, Literal

import msgspec

from headway.core import waits
from headway.core.explain import unit_line
from headway.core.log import Entry
from headway.core.paths import address
from headway.core.run_state import RunState
from headway.core.state import Attempt, Run, Unit
from headway.core.status import RunStatus, StageStatus
from headway.runtime.clock import active_clock
from headway.runtime.masking import mask
from headway.store import Store, journal, tokens
from headway.store.log.contents import ContentReader
from headway.store.shared import FOLLOWED_RUNS
from headway.views.conversations import words_of
from headway.views.effect_endings import EffectEndings
from headway.views.log_records import StepRecord
from headway.views.records import RunRecord
from headway.views.waits import waiting_state

_NOTICE_SECONDS = 20.0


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
    reply: str | None = None
    """The tokens of one reply share this, which tells apart calls that run side by side."""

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
        self._waits_told: set[object] = set()
        self._latest = run.started_at
        self._last_commit = self._last_entry = self._pieces_read = 0
        self._notice_due_at = 0.0
        self._effects = EffectEndings(store.db, run)
        self._contents_of = lru_cache(maxsize=8)(partial(ContentReader, store.db, run.number))

    def read(self) -> list[RunEvent]:
        store = self._store
        with store.db.snapshot():
            run = store.runs.find(self._run.run_id)
            commits = journal.entries_after(store.db, run, self._last_commit)
            entries = list(store.log.entries(run.number, after=self._last_entry))
            effects = [_of_effect(*ended) for ended in self._effects.read(entries)]
            asking = waiting_state(store, run) if run.status is RunStatus.WAITING else None
            pieces = tokens.after(store.db, run.number, self._pieces_read)
        if run.finished_at is None:
            self._ask_for_tokens()
        self._pieces_read += len(pieces)
        events = [*map(_of_piece, pieces), *self._of_log(entries), *effects]
        self._last_entry = entries[-1].number if entries else self._last_entry
        for self._last_commit, units, attempts in commits:
            events += self._of_commit(units, attempts)
        events.sort(key=lambda event: event.at)
        events += self._new_waits(asking) if asking else []
        if run.finished_at is not None:
            self.has_ended = True
            events.append(
                RunEvent("run", _instant(run.finished_at), run.ending_stage, status=run.status.value)
            )
        return events

    def _of_log(self, entries: list[Entry]) -> Iterator[RunEvent]:
        """A reply that was streamed while nobody followed the run is given as one token, before its call."""
        for entry in entries:
            if entry.streamed and entry.status == "SUCCEEDED" and not (entry.was_published or entry.replayed):
                call = StepRecord(entry, self._contents_of(entry.path))
                if text := words_of(call.output):
                    yield RunEvent("token", call.finished_at, entry.path, text=text, reply=str(entry.number))
            if (
                entry.kind != "wait"
                and (entry.was_sent or entry.replayed)
                and not self._effects.covers(entry)
            ):
                yield _of_entry(entry)

    def _new_waits(self, state: RunState) -> Iterator[RunEvent]:
        record = cache(partial(RunRecord.load, self._store, state.run))
        for unit in waits.needing_people(state):
            asking = unit.path, unit.wait.asked_at, unit.approval.review_digest, len(unit.wait.answers)
            if asking in self._waits_told:
                continue
            self._waits_told.add(asking)
            stage, name = (address(unit.path).parent, unit.spec.name) if unit.spec else (unit.path, unit.path)
            text = unit.wait.question or (unit.spec and record().stage(unit.path).question)
            status = "QUESTION" if unit.wait.question else "APPROVAL"
            at = _instant(unit.wait.asked_at or self._latest)
            yield RunEvent("wait", at, stage, name, status, mask(text or unit_line(state, unit)))

    def _ask_for_tokens(self) -> None:
        """Have the run's replies stored as they come, and not only when they end."""
        if (now := active_clock.get().wall()) > self._notice_due_at:
            self._notice_due_at, until = now + _NOTICE_SECONDS / 2, now + _NOTICE_SECONDS
            self._store.shared.set_flag(FOLLOWED_RUNS, self._run.run_id, until=until)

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


def _of_piece(piece: tokens.Piece) -> RunEvent:
    status = "FAILED" if piece.broke_off else None
    return RunEvent(
        "token", _instant(piece.at), piece.path, status=status, text=piece.text, reply=piece.reply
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


def _of_effect(mark: Entry, step: Unit, is_replayed: bool) -> RunEvent:
    at = _instant(mark.finished_at if mark.replayed else max(mark.started_at, step.finished_at or 0.0))
    error = mask(step.failure.message) if step.failure and not step.was_validated else None
    return RunEvent("step", at, mark.path, mark.name, step.status.value, error, is_replayed)


def _instant(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
