"""Follows a run's effect steps to their ends. The log marks only where each was called."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from headway.core.log import Entry
from headway.core.paths import step_path
from headway.core.state import Run, Unit
from headway.store.database import Database
from headway.store.overview import inner_unit


class EffectEndings:
    def __init__(self, db: Database, run: Run) -> None:
        self._read_unit = partial(inner_unit, db, run)
        self._open: list[Entry] = []
        self._marked: set[tuple[str, str, float]] = set()
        self._told: set[tuple[str, float]] = set()
        self._paths: dict[tuple[str, str | None], str] = {}
        self._units_read: Counter[tuple[str, str]] = Counter()

    def covers(self, entry: Entry) -> bool:
        """Return whether the entry is an effect's mark, or the error that the effect gave its caller."""
        return entry.kind == "effect" or (entry.path, entry.name, entry.started_at) in self._marked

    def read(self, new: Iterable[Entry]) -> Iterator[tuple[Entry, Unit, bool]]:
        """Yield each mark whose step has ended by now, with that step, and whether it was replayed."""
        marks = [entry for entry in new if entry.kind == "effect"]
        self._marked.update((mark.path, mark.name, mark.started_at) for mark in marks)
        marks, self._open = [*self._open, *marks], []
        for mark in marks:
            step, is_replayed = self._step_of(mark), mark.replayed
            if step is not None and step.step.same_as not in (None, step.path):
                step, is_replayed = self._read_unit(step.step.same_as or ""), True
            if step is None or step.finished_at is None:
                self._open.append(mark)
            elif is_replayed:
                yield mark, step, True
            elif step.step.entry < mark.number and step.finished_at < mark.started_at:
                self._open.append(mark)  # This is the end of an earlier call, which is about to be repeated.
            elif (step.path, step.finished_at) not in self._told:
                self._told.add((step.path, step.finished_at))
                yield mark, step, False

    def _step_of(self, mark: Entry) -> Unit | None:
        """The steps of one name are numbered as they come, so only those not yet seen are searched."""
        if (path := self._paths.get((mark.path, mark.identity))) is not None:
            return self._read_unit(path)
        named = mark.path, mark.name
        while step := self._read_unit(step_path(mark.path, f"{mark.name}-{self._units_read[named] + 1}")):
            self._units_read[named] += 1
            self._paths[mark.path, step.step.identity] = step.path
            if step.step.identity == mark.identity:
                return step
        return None
