"""Describes a run in sentences: what each commit changed, and how the run ended."""

from __future__ import annotations

import shlex
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple

from headway.cli.output import note, one_line
from headway.cli.tallies import ACTIVE, Tallies, words
from headway.core import explain, waits
from headway.core.failures import FailureKind
from headway.core.paths import enclosing, seen_from
from headway.core.quantities import format_duration
from headway.core.run_state import RunState
from headway.core.state import Attempt, Unit
from headway.core.status import BUSY, StageStatus
from headway.views.effect_steps import questions
from headway.views.phrasing import counted
from headway.views.queries import attempt_label, went_wrong
from headway.views.waits import asking_lines

if TYPE_CHECKING:
    from headway.engines.updates import Update
    from headway.views.records import RunRecord

_ITEM_FAILURES_TOLD = 10
_ITEM_WAITS_TOLD = 20
_COUNTS_EVERY_SECONDS = 5.0
_REASON_CHARS = 300
_REVIEWS_OFFERED = 3
_UNEVENTFUL = (
    StageStatus.SUCCEEDED,
    StageStatus.SKIPPED_CONDITION,
    StageStatus.SKIPPED_DEPENDENCY,
    StageStatus.CANCELLED,
)
_CONDITIONS = {
    "--happened": "if you find that it took place:",
    "--not-happened": "if it did not take place, or you have undone it yourself:",
    "--undone": "if you have checked that it does not stand, or have undone it yourself:",
    "--fresh-deadline": "the same with a new deadline and budgets, if too little time is left:",
    "--repeat-effects": "only if running its effect again is safe:",
}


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


class Narrator:
    tallies: Tallies
    """It is set before `record` is."""

    def __init__(self) -> None:
        self.record: RunRecord | None = None
        self._told: dict[str, tuple[StageStatus, int]] = {}
        self._failures_told: set[tuple[str, int]] = set()
        self._item_failures: Counter[str] = Counter()
        self._item_waits: Counter[str] = Counter()
        self._counted_at = time.monotonic()

    def lines(self, update: Update) -> list[Line]:
        """Return the lines for an update. Rows may be sent again unchanged, and are described only once."""
        state, first = update.record.state, self.record is None
        if first:
            self.tallies = Tallies(update.record.spec, state)
        self.record = update.record
        units: Iterable[Unit] = update.units
        lines = []
        if first:
            if state.run.finished_at is not None:
                return []
            units = [*(unit for unit in state.stages.values() if unit.status in BUSY), *units]
            left = _time_until(state.run.deadline_at)
            lines.append(Line(Level.ROUTINE, f"{state.run.pipeline}: run {state.run.run_id}, {left} left."))
        fan_outs = [(unit, self.tallies.count(unit)) for unit in units]
        for attempt in filter(went_wrong, update.attempts):
            key = (attempt.path, attempt.sequence)
            if key not in self._failures_told:
                self._failures_told.add(key)
                lines += self._failed_attempt(state, attempt)
        for unit, fan_out in fan_outs:
            if fan_out is None:
                lines += self._stage(update.record, unit)
            elif unit.status is StageStatus.WAITING:
                lines += self._waiting_item(update.record, unit)
            elif time.monotonic() - self._counted_at > _COUNTS_EVERY_SECONDS:
                self._counted_at = time.monotonic()
                if remarks := self.tallies.remarks(state.unit(fan_out), is_live=True):
                    lines.append(Line(Level.ROUTINE, f"{fan_out}: {', '.join(remarks)}."))
        return lines

    def _failed_attempt(self, state: RunState, attempt: Attempt) -> Iterator[Line]:
        if self.tallies.fan_out_around(attempt.path) is None:
            if state.unit(attempt.path).status in ACTIVE:
                yield Line(Level.TROUBLE, attempt_line(attempt))
        elif attempt.status is not StageStatus.CANCELLED:
            self._item_failures[attempt.stage] += 1
            told = self._item_failures[attempt.stage]
            if told <= _ITEM_FAILURES_TOLD:
                yield Line(Level.TROUBLE, attempt_line(attempt))
            elif told == _ITEM_FAILURES_TOLD + 1:
                yield Line(Level.TROUBLE, f"{attempt.stage}: more failures follow, and are only counted.")

    def _waiting_item(self, record: RunRecord, unit: Unit) -> Iterator[Line]:
        """Many items may wait at once, so each is given only its own commands, and only the first few are."""
        standing = unit.status, len(unit.approval.verdicts) + len(unit.wait.answers)
        if self._told.get(unit.path) == standing or not (
            waits.needs_verdict(unit) or waits.needs_answer(unit)
        ):
            return
        self._told[unit.path] = standing
        self._item_waits[unit.stage] += 1
        show = f"headway show {record.run_id}"
        if (told := self._item_waits[unit.stage]) <= _ITEM_WAITS_TOLD:
            own = [step for step in record.next_steps if f" {shlex.quote(unit.path)} " in step]
            steps = [*_ways_to_review(record, unit), *(own or [show])]
            yield Line(Level.PERSON, "\n  ".join([explain.unit_line(record.state, unit), *steps]))
        elif told == _ITEM_WAITS_TOLD + 1:
            yield Line(Level.PERSON, f"{unit.stage}: more items wait, and are only counted. See: {show}")

    def _stage(self, record: RunRecord, unit: Unit) -> Iterator[Line]:
        standing = (unit.status, len(record.state.attempts.get(unit.path, ())))
        if self._told.get(unit.path) == standing:
            return
        self._told[unit.path] = standing
        if unit.status in (StageStatus.PENDING, StageStatus.STOPPING):
            return
        text = explain.unit_line(record.state, unit)
        if unit.status is StageStatus.WAITING:
            if unit.wait.waits_on:  # Its steps have asked already.
                return
            question = record.stage(unit.path).question
            lines = [
                *(question.splitlines() if question else _ways_to_review(record, unit)),
                *record.next_steps,
            ]
            yield Line(Level.PERSON, "\n".join([text, *(f"  {line}" for line in lines)]))
        elif unit.status is StageStatus.RUNNING and unit.deadline_at is not None:
            yield Line(Level.ROUTINE, f"{text} It has {_time_until(unit.deadline_at)}.")
        elif unit.status is StageStatus.BACKING_OFF and unit.wake_at is not None:
            yield Line(Level.ROUTINE, f"{unit.path} tries again in {_time_until(unit.wake_at)}.")
        else:
            if unit.fan_out.count and (tally := self.tallies.items.get(unit.path)):
                text += f" ({tally.describe(unit.fan_out.count)})"
            # The stage that ends the run is described again in the run's last lines.
            routine = (
                unit.status in _UNEVENTFUL or unit.path.partition("/")[0] == record.state.run.ending_stage
            )
            yield Line(Level.ROUTINE if routine else Level.TROUBLE, text)


def _ways_to_review(record: RunRecord, unit: Unit) -> list[str]:
    stages = (record.spec.by_name[name] for name in (unit.stage, *enclosing(unit.stage)))
    needs = next((stage.needs for stage in stages if stage.needs), ())[-_REVIEWS_OFFERED:]
    return [f"headway artifact {record.run_id} {seen_from(unit.path, need)}" for need in needs]


def _time_until(instant: float) -> str:
    return format_duration(instant - time.time())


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
        *questions(record),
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
