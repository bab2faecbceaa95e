"""Counts the items of fan-outs and the stages inside rows, so that a run of any size fits on a screen."""

from __future__ import annotations

import time
from collections import Counter
from math import ceil

from headway.core.nesting import is_batch, is_in_rows
from headway.core.paths import address, is_stage, member_path, path_of
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec, StageSpec
from headway.core.state import Unit
from headway.core.status import BUSY, StageStatus
from headway.views.phrasing import brief

ACTIVE = BUSY | {StageStatus.COMPENSATING}
_SHOWN_FIRST = (StageStatus.IN_DOUBT, StageStatus.COMPENSATION_FAILED, StageStatus.WAITING)
"""A stage that needs a person in any row has that status, however many other rows succeeded."""
_FAILURES = {StageStatus.FAILED, StageStatus.TIMED_OUT, StageStatus.BUDGET_EXHAUSTED, StageStatus.REJECTED}
_ESTIMATE_AFTER_SECONDS = 1.0


def words(status: str) -> str:
    return "skipped" if status == StageStatus.SKIPPED_CONDITION else status.lower().replace("_", " ")


class Tally:
    """Counts units by status, in constant time for each update."""

    def __init__(self) -> None:
        self._statuses: dict[str, StageStatus] = {}
        self._counts: Counter[StageStatus] = Counter()
        self.start_clock()

    def start_clock(self) -> None:
        """Judge the pace only by what ends from now on, since the rest was done by an earlier runner."""
        self._began_at, self._ended_before = time.monotonic(), self.ended

    def count(self, unit: Unit) -> None:
        if unit.path in self._statuses:
            self._counts[self._statuses[unit.path]] -= 1
        self._statuses[unit.path] = unit.status
        self._counts[unit.status] += 1

    @property
    def counts(self) -> dict[StageStatus, int]:
        counts = sorted(dict(self._counts).items())
        return {status: count for status, count in counts if count and status is not StageStatus.PENDING}

    @property
    def ended(self) -> int:
        return sum(count for status, count in self.counts.items() if status not in ACTIVE)

    def seconds_left(self, total: int) -> float | None:
        """Return how long the rest would take at the pace so far, or None if it is too early to say."""
        ended, elapsed = self.ended, time.monotonic() - self._began_at
        if not self._ended_before < ended < total or elapsed < _ESTIMATE_AFTER_SECONDS:
            return None
        return (total - ended) * elapsed / (ended - self._ended_before)

    def describe(self, total: int | None = None) -> str:
        counts = self.counts
        done = counts.pop(StageStatus.SUCCEEDED, 0)
        first = [f"{done:,} succeeded"] * bool(done) if total is None else [f"{done:,}/{total:,} items"]
        return ", ".join([*first, *(f"{count:,} {words(status)}" for status, count in counts.items())])


class Tallies:
    """The engine's thread updates these while another reads them, so a reader never iterates the rows."""

    def __init__(self, spec: PipelineSpec, state: RunState) -> None:
        self._spec, self._state = spec, state
        self.items: dict[str, Tally] = {}
        """These count each fan-out's items, by its path."""
        self.in_rows = {stage.name: Tally() for stage in spec.stages if is_in_rows(spec, stage)}
        """These count the stages that run once in each row, by their full name."""
        for path in list(state.stages):
            for unit in (state.packed or state).below(path):
                self.count(unit)
        for tally in self.items.values():
            tally.start_clock()

    def count(self, unit: Unit) -> str | None:
        """Count a unit if it is an item or a stage in a row, and return `fan_out_around` it."""
        at, fan_out = address(unit.path), self.fan_out_around(unit.path)
        if at.parent == fan_out and at.index is not None:
            (self.items.get(at.parent) or self.items.setdefault(at.parent, Tally())).count(unit)
        elif at.stage in self.in_rows and is_stage(unit.path):
            self.in_rows[at.stage].count(unit)
        return fan_out

    def fan_out_around(self, path: str) -> str | None:
        """Return the path of the outermost fan-out that holds a unit, if one does."""
        at = address(path)
        while at.is_step or at.stage in self.in_rows:
            at = address(at.parent)
        stage = self._spec.by_name.get(at.stage)
        return at.whole if stage and stage.fan_out and at.depth else None

    def units(self) -> list[Unit]:
        """Return a unit for each stage at any depth: its latest round's, or one that sums up its rows."""
        shown: dict[str, Unit] = {}
        for stage in self._spec.stages:
            group = shown.get(stage.group)
            if group is not None and stage.name in self.in_rows:
                shown[stage.name] = Unit(stage.name, self._overall_status(stage, group))
                continue
            holder = "" if group is None else path_of(group.path, self.round_of(group))
            shown[stage.name] = self._state.get(path := member_path(holder, stage.name)) or Unit(path)
        return list(shown.values())

    def round_of(self, unit: Unit) -> int | None:
        """Return the number of a loop's latest round, or None if the unit is no single loop."""
        stage = self._spec.by_name[unit.stage]
        if stage.loop is None or stage.fan_out is not None or stage.name in self.in_rows:
            return None
        number = 1
        while (later := self._state.get(path_of(unit.path, number + 1))) and later.started_at is not None:
            number += 1
        return number

    def progress(self, unit: Unit) -> float | None:
        """Return the share of a batch's rows that have ended, or None if the unit is no batch."""
        tally, total = self.items.get(unit.path), unit.fan_out.count
        return tally.ended / total if tally and total and is_batch(self._spec.by_name[unit.stage]) else None

    def remarks(self, unit: Unit, *, is_live: bool = False) -> list[str]:
        """Describe what is inside a unit: its rows, its items or its rounds."""
        stage = self._spec.by_name[unit.stage]
        if stage.name in self.in_rows:
            return [*filter(None, [self.in_rows[stage.name].describe()])]
        if stage.loop and unit.started_at is not None and (number := self.round_of(unit)):
            return [f"round {number:,} of {stage.loop.rounds:,}"]
        if (total := unit.fan_out.count) is None or (tally := self.items.get(unit.path)) is None:
            return []
        left = tally.seconds_left(total) if is_live and is_batch(stage) and unit.status in BUSY else None
        done, _, rest = tally.describe(total).partition(", ")
        return [*filter(None, [done, f"about {brief(ceil(left))} left" if left else "", rest])]

    def _overall_status(self, stage: StageSpec, group: Unit) -> StageStatus:
        counts = self.in_rows[stage.name].counts
        if not counts:
            return StageStatus.PENDING
        if urgent := next((status for status in _SHOWN_FIRST if status in counts), None):
            return urgent
        if group.status in BUSY:
            return StageStatus.RUNNING
        # A batch that failed shows where it did. Otherwise one row that succeeded is enough.
        failures = [status for status in counts if status in _FAILURES]
        if failures and group.status in _FAILURES:
            return max(failures, key=counts.__getitem__)
        return (
            StageStatus.SUCCEEDED if StageStatus.SUCCEEDED in counts else max(counts, key=counts.__getitem__)
        )
