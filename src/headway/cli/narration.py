"""Describes a run in sentences: what each commit changed, and how the run ended."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from headway.cli.output import note, one_line
from headway.core import explain
from headway.core.failures import FailureKind
from headway.core.quantities import format_duration
from headway.core.state import Attempt, RunState, Unit
from headway.core.status import BUSY, StageStatus
from headway.views.phrasing import counted
from headway.views.queries import attempt_label, went_wrong
from headway.views.waits import asking_lines

if TYPE_CHECKING:
    from headway.engines.updates import Update
    from headway.views.records import RunRecord

_ITEM_FAILURES_TOLD = 10
_COUNTS_EVERY_SECONDS = 5.0
_REASON_CHARS = 300
_REVIEWS_OFFERED = 3
_UNEVENTFUL = (StageStatus.SUCCEEDED, StageStatus.SKIPPED_DEPENDENCY, StageStatus.CANCELLED)
_CONDITIONS = {
    "--happened": "if you find that it took place:",
    "--not-happened": "if it did not take place, or you have undone it yourself:",
    "--undone": "if you have checked that it does not stand, or have undone it yourself:",
    "--fresh-deadline": "the same with a new deadline and budgets, if too little time is left:",
    "--repeat-effects": "only if running its effect again is safe:",
}
ACTIVE = BUSY | {StageStatus.COMPENSATING}


class Level(IntEnum):
    ROUTINE = 0
    """The live view shows such a line's news already, so it does not print it."""
    TROUBLE = 1
    PERSON = 2
    """A person must act, so even `--quiet` prints it."""


class Line(NamedTuple):
    level: Level
    text: str


class Screen:
    """Prints the lines of level `least` and above on stderr. Its subclasses show more of the run."""

    def __init__(self, least: Level) -> None:
        self._least = least

    def show(self, lines: list[Line]) -> None:
        """Draw one frame, given the lines that are new since the last."""
        if wanted := [line.text for line in lines if line.level >= self._least]:
            note("\n".join(wanted))

    def close(self) -> None:
        pass


class ItemCounts:
    """Counts a fan-out's items by status, in constant time for each update."""

    def __init__(self, items: Iterable[Unit] = ()) -> None:
        self._statuses = {item.path: item.status for item in items}
        self._counts = Counter(self._statuses.values())

    def count(self, item: Unit) -> None:
        if item.path in self._statuses:
            self._counts[self._statuses[item.path]] -= 1
        self._statuses[item.path] = item.status
        self._counts[item.status] += 1

    def describe(self, total: int) -> str:
        counts = dict(self._counts)
        done = counts.pop(StageStatus.SUCCEEDED, 0)
        counts.pop(StageStatus.PENDING, None)
        others = [f"{count:,} {words(status)}" for status, count in sorted(counts.items()) if count]
        return ", ".join([f"{done:,}/{total:,} items", *others])


class Narrator:
    def __init__(self) -> None:
        self.record: RunRecord | None = None
        self.item_counts: dict[str, ItemCounts] = {}
        self._told: dict[str, tuple[StageStatus, int]] = {}
        self._failures_told: set[tuple[str, int]] = set()
        self._item_failures: Counter[str] = Counter()
        self._counted_at = time.monotonic()

    def lines(self, update: Update) -> list[Line]:
        """Return the lines for an update. Rows may be sent again unchanged, and are described only once."""
        state, first = update.record.state, self.record is None
        self.record = update.record
        units: Iterable[Unit] = update.units
        lines = []
        if first:
            self.item_counts = count_items(state)
            if state.run.finished_at is not None:
                return []
            units = [*(unit for unit in state.stages.values() if unit.status in BUSY), *units]
            left = _time_until(state.run.deadline_at)
            lines.append(Line(Level.ROUTINE, f"{state.run.pipeline}: run {state.run.run_id}, {left} left."))
        for attempt in filter(went_wrong, update.attempts):
            key = (attempt.path, attempt.sequence)
            if key not in self._failures_told:
                self._failures_told.add(key)
                lines += self._failed_attempt(state, attempt)
        # Items come first, so that a stage's line has its final count.
        for unit in sorted(units, key=lambda unit: unit.index is None):
            lines += self._stage(update.record, unit) if unit.index is None else self._item(state, unit)
        return lines

    def _failed_attempt(self, state: RunState, attempt: Attempt) -> Iterator[Line]:
        if attempt.index is None:
            if state.stages[attempt.stage].status in ACTIVE:
                yield Line(Level.TROUBLE, attempt_line(attempt))
        elif attempt.status is not StageStatus.CANCELLED:
            self._item_failures[attempt.stage] += 1
            told = self._item_failures[attempt.stage]
            if told <= _ITEM_FAILURES_TOLD:
                yield Line(Level.TROUBLE, attempt_line(attempt))
            elif told == _ITEM_FAILURES_TOLD + 1:
                yield Line(Level.TROUBLE, f"{attempt.stage}: more failures follow, and are only counted.")

    def _stage(self, record: RunRecord, unit: Unit) -> Iterator[Line]:
        standing = (unit.status, len(record.state.attempts.get(unit.path, ())))
        if self._told.get(unit.stage) == standing:
            return
        self._told[unit.stage] = standing
        if unit.status in (StageStatus.PENDING, StageStatus.STOPPING):
            return
        text = explain.unit_line(record.state, unit)
        if unit.status is StageStatus.WAITING:
            steps = [*_ways_to_review(record, unit.stage), *record.next_steps]
            yield Line(Level.PERSON, "\n".join([text, *(f"  {step}" for step in steps)]))
        elif unit.status is StageStatus.RUNNING and unit.deadline_at is not None:
            yield Line(Level.ROUTINE, f"{text} It has {_time_until(unit.deadline_at)}.")
        elif unit.status is StageStatus.BACKING_OFF and unit.wake_at is not None:
            yield Line(Level.ROUTINE, f"{unit.stage} tries again in {_time_until(unit.wake_at)}.")
        else:
            if unit.fan_out.count and unit.stage in self.item_counts:
                text += f" ({self.item_counts[unit.stage].describe(unit.fan_out.count)})"
            # The stage that ends the run is described again in the run's last lines.
            routine = unit.status in _UNEVENTFUL or unit.stage == record.state.run.ending_stage
            yield Line(Level.ROUTINE if routine else Level.TROUBLE, text)

    def _item(self, state: RunState, item: Unit) -> Iterator[Line]:
        counts = self.item_counts.setdefault(item.stage, ItemCounts())
        counts.count(item)
        if time.monotonic() - self._counted_at > _COUNTS_EVERY_SECONDS:
            self._counted_at = time.monotonic()
            total = state.stages[item.stage].fan_out.count or 0
            yield Line(Level.ROUTINE, f"{item.stage}: {counts.describe(total)}.")


def _ways_to_review(record: RunRecord, stage: str) -> list[str]:
    needs = next(spec.needs for spec in record.spec.stages if spec.name == stage)
    return [f"headway artifact {record.run_id} {need}" for need in needs[-_REVIEWS_OFFERED:]]


def _time_until(instant: float) -> str:
    return format_duration(instant - time.time())


def count_items(state: RunState) -> dict[str, ItemCounts]:
    return {stage: ItemCounts(items.values()) for stage, items in state.items.items()}


def words(status: str) -> str:
    return status.lower().replace("_", " ")


def attempt_line(attempt: Attempt) -> str:
    text = f"{attempt_label(attempt)}, {words(attempt.status)}"
    if attempt.finished_at is not None:
        text += f" after {format_duration(attempt.finished_at - attempt.started_at)}"
    if attempt.failure is not None and attempt.failure.kind not in (FailureKind.UNKNOWN, FailureKind.TIMEOUT):
        text += f" ({attempt.failure.kind})"
    if attempt.processes_stopped:
        text += f"; {counted(attempt.processes_stopped, 'process', 'processes')} stopped"
        if attempt.termination_lag is not None:
            text += f" in {format_duration(attempt.termination_lag)}"
    if attempt.artifact is not None:
        text += "; partial output set aside"
    if attempt.failure is not None and attempt.status is StageStatus.FAILED:
        reason = one_line(attempt.failure.message)
        if len(reason) > _REASON_CHARS:
            reason = f"{reason[: _REASON_CHARS // 2]} … {reason[-_REASON_CHARS // 2 :]}"
        return f"{text}: {reason}"
    return text + "."


def ending_lines(record: RunRecord) -> list[str]:
    run = record.state.run
    text = f"{run.pipeline} {record.status}" + (" (partial)" if record.partial else "")
    if run.finished_at is not None:
        text += f" after {format_duration(run.finished_at - run.started_at)}"
        if run.deadline_at > run.finished_at:
            text += f", with {format_duration(run.deadline_at - run.finished_at)} left"
    if record.cost_usd is not None:
        text += f", for ${record.cost_usd:.4f}"
    return [f"{text} (run {run.run_id}).", *advice_lines(record)]


def advice_lines(record: RunRecord) -> list[str]:
    """Say why the run did not succeed, what it lost, and what to type next."""
    return [
        *filter(None, [record.error, record.warning]),
        *asking_lines(record.state),
        *step_lines(record.next_steps),
    ]


def step_lines(steps: list[str]) -> list[str]:
    """Format the next steps with each command on a line of its own, so that it can be copied."""
    lines = ["Next:"] if steps else []
    for step in steps:
        if condition := _CONDITIONS.get(step.rpartition(" ")[2]):
            lines.append(f"  # {condition}")
        lines.append(f"  {step}")
    return lines
