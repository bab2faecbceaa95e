"""The live view of a run: each stage against its budget."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from rich.live import Live
from rich.text import Text

from headway.cli.drawing import Span, bar, cell, console_on, look_of, name_width
from headway.cli.narration import Line, Narrator, Weight, words
from headway.cli.output import inert, one_line
from headway.core.quantities import format_duration
from headway.core.state import WHOLE, Unit
from headway.core.status import BUSY, StageStatus

if TYPE_CHECKING:
    from headway.records import RunRecord

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_ROWS = 24
_MIN_FRAME_SECONDS = 0.05
_TIME_WIDTH = 17
_ACTIVE = BUSY | {StageStatus.COMPENSATING}


class LiveScreen:
    """It reads rows that the engine's thread is changing, so it looks them up and never iterates them."""

    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator
        self._console = console_on(sys.stderr)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._drawn_at = 0.0

    def show(self, lines: list[Line]) -> None:
        # The terminal can go away while the run goes on.
        with suppress(OSError):
            for line in lines:
                if line.weight > Weight.ROUTINE:
                    style = "bold" if line.weight is Weight.PERSON else "yellow"
                    self._console.print(Text(inert(line.text), style), soft_wrap=True)
            if time.monotonic() - self._drawn_at > _MIN_FRAME_SECONDS:
                self._redraw()

    def close(self) -> None:
        with suppress(OSError):
            self._redraw()
            self._live.stop()

    def _redraw(self) -> None:
        record = self._narrator.record
        if record is None or (record.finished_at and not record.state.stages):
            return
        frame = Text("\n", no_wrap=True, overflow="ellipsis").join(self._frame(record))
        self._live.start()
        self._live.update(frame, refresh=True)
        self._drawn_at = time.monotonic()

    def _frame(self, record: RunRecord) -> list[Text]:
        width, height = self._console.size
        run = record.state.run
        now = run.finished_at or time.time()
        units = [record.state.stages.get(stage.name) or Unit(stage.name) for stage in record.spec.stages]
        names = name_width([run.pipeline, *(unit.stage for unit in units)], width)
        bars = max(0, min(40, (width - names - _TIME_WIDTH - 8) // 2))

        def row(status: str, name: Text, used: float | None, allowed: float, remark: Text) -> Text:
            mark, style = look_of(status)
            if status == StageStatus.RUNNING:
                mark = _SPINNER[int(now * 10) % len(_SPINNER)]
            spans, times = [], ""
            if used is not None:
                share = used / allowed if allowed > 0 else 1
                spans = [Span(0, share, "━", "yellow" if style == "cyan" and share > 0.8 else style)]
                times = f"{format_duration(used)} / {format_duration(allowed)}"
            gauge = bar(bars, spans, "─")
            return Text.assemble(
                (mark, style), " ", name, "  ", gauge, " ", times.rjust(_TIME_WIDTH), "  ", remark
            )

        # After a retry the run keeps its start, but has a fresh deadline.
        allowed = record.spec.deadline
        used = allowed - (run.deadline_at - now)
        rows = [row(run.status, cell(run.pipeline, names, "bold"), used, allowed, Text(run.run_id, "dim"))]
        shown = _most_relevant(units, max(1, min(_MAX_ROWS, height - 4)))
        for unit in shown:
            name = cell(unit.stage, names, "dim" if unit.started_at is None else "")
            rows.append(row(unit.status, name, *_time_of(unit, now), self._remark(record, unit, now)))
        if len(shown) < len(units):
            rows.append(Text(f"  {_census(units)}", "dim"))
        return rows

    def _remark(self, record: RunRecord, unit: Unit, now: float) -> Text:
        parts = []
        if unit.status is StageStatus.BACKING_OFF and unit.wake_at:
            parts.append(f"retry in {format_duration(max(0, unit.wake_at - now))}")
        elif unit.status is StageStatus.WAITING:
            parts.append("waiting for approval")
        elif unit.status not in (StageStatus.PENDING, StageStatus.RUNNING, StageStatus.SUCCEEDED):
            parts.append(words(unit.status))
        if unit.count is not None and (tally := self._narrator.tallies.get(unit.stage)):
            parts.append(tally.describe(unit.count))
        attempts = record.state.attempts.get((unit.stage, WHOLE))
        if attempts and attempts[-1].number > 1:
            parts.append(f"attempt {attempts[-1].number}")
        calm = unit.status in (StageStatus.RUNNING, StageStatus.SUCCEEDED)
        return Text(one_line(", ".join(parts)), "dim" if calm else look_of(unit.status).style)


def _time_of(unit: Unit, now: float) -> tuple[float | None, float]:
    """What it has used, and what the ledger allows it."""
    if unit.started_at is None or unit.deadline_at is None:
        return None, 0
    return (unit.finished_at or now) - unit.started_at, unit.deadline_at - unit.started_at


def _most_relevant(units: Sequence[Unit], room: int) -> list[Unit]:
    """What is at work or went wrong comes first, then its neighbours. The order is kept."""
    calm = (StageStatus.PENDING, StageStatus.SUCCEEDED, StageStatus.SKIPPED_DEPENDENCY)
    focus = max((index for index, unit in enumerate(units) if unit.started_at is not None), default=0)

    def rank(index: int) -> tuple[bool, bool, int]:
        status = units[index].status
        return status not in _ACTIVE, status in calm, abs(index - focus)

    return [units[index] for index in sorted(sorted(range(len(units)), key=rank)[:room])]


def _census(units: Sequence[Unit]) -> str:
    counts = Counter(unit.status for unit in units).most_common()
    return f"{len(units):,} stages: " + ", ".join(f"{count:,} {words(status)}" for status, count in counts)
