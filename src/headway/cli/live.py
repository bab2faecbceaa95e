"""Draws the live view of a run, with each stage against its budget."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rich.live import Live
from rich.text import Text

from headway.cli.drawing import Segment, bar, cell, console_on, indented, name_width, stage_cell, style_of
from headway.cli.narration import Level, Line, Narrator, Screen
from headway.cli.output import one_line
from headway.cli.tallies import ACTIVE, words
from headway.core.explain import unit_line
from headway.core.quantities import format_duration
from headway.core.state import Unit
from headway.core.status import Role, StageStatus
from headway.runtime.inert_text import inert
from headway.views.phrasing import brief
from headway.views.queries import time_used
from headway.views.records import RunRecord

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MAX_ROWS = 24
_MIN_FRAME_SECONDS = 0.05
_TIME_WIDTH = 16
_MIN_BAR, _MAX_BAR = 6, 40
_WARNING_SHARE = 0.8
_UNEVENTFUL = (StageStatus.RUNNING, StageStatus.SUCCEEDED)


class LiveScreen(Screen):
    """Redraws a run as it goes. The engine's thread is changing the rows, so it never iterates them."""

    def __init__(self, narrator: Narrator) -> None:
        super().__init__(Level.TROUBLE)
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
                if line.level >= self._least:
                    # A command is left in one line, so that it can be copied.
                    asks = line.level is Level.PERSON
                    self._console.print(Text(inert(line.text), "bold" if asks else "yellow"), soft_wrap=asks)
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
        if not self._live.is_started:
            self._live.start()
            # The cursor stays visible, since Ctrl-Z or a kill would give no chance to restore it.
            self._console.show_cursor(True)
        self._live.update(frame, refresh=True)
        self._drawn_at = time.monotonic()

    def _frame(self, record: RunRecord) -> list[Text]:
        width, height = self._console.size
        run, tallies = record.state.run, self._narrator.tallies
        units = tallies.units()
        now = run.finished_at or time.time()
        names = name_width([run.pipeline, *(indented(unit.stage) for unit in units)], width)
        bars = min(_MAX_BAR, (width - names - _TIME_WIDTH - 20) * 2 // 3)

        def row(
            status: str,
            name: Text,
            times: tuple[float, float] | None,
            remark: Text,
            done: float | None = None,
        ) -> Text:
            figures = " / ".join(map(brief, times or ())).rjust(_TIME_WIDTH)
            gauge = _gauge(bars, times, status, done) if bars >= _MIN_BAR else ""
            return Text.assemble(_mark(status, now), " ", name, " ", gauge, figures, "  ", remark)

        # After a retry the run keeps its start, but has a fresh deadline.
        whole = (record.spec.deadline - (run.deadline_at - now), record.spec.deadline)
        rows = [row(run.status, cell(run.pipeline, names, "bold"), whole, Text(run.run_id, "dim"))]
        shown = _most_relevant(units, max(1, min(_MAX_ROWS, height - 4)))
        for unit in shown:
            name = stage_cell(
                unit.stage, names, "dim" if unit.started_at is None and unit.status not in _UNEVENTFUL else ""
            )
            if unit.stage in tallies.in_rows:
                counts = ", ".join(tallies.remarks(unit))
                rows.append(Text.assemble(_mark(unit.status, now), " ", name, "  ", (counts, "dim")))
            else:
                remark = self._remark(record, unit, now)
                rows.append(row(unit.status, name, time_used(unit, now), remark, tallies.progress(unit)))
        if len(shown) < len(units):
            rows.append(Text(f"  {_status_counts(units)}", "dim"))
        return rows

    def _remark(self, record: RunRecord, unit: Unit, now: float) -> Text:
        tallies, parts = self._narrator.tallies, []
        if unit.status is StageStatus.BACKING_OFF and unit.wake_at:
            parts.append(f"retry in {format_duration(max(0, unit.wake_at - now))}")
        elif unit.status is StageStatus.WAITING:
            parts.append(unit_line(record.state, unit).removeprefix(f"{unit.path} is ").removesuffix("."))
        elif unit.status not in (StageStatus.PENDING, StageStatus.RUNNING, StageStatus.SUCCEEDED):
            parts.append(words(unit.status))
        parts += tallies.remarks(unit, is_live=True)
        attempts = record.state.attempts.get(unit.path)
        if attempts and attempts[-1].role is Role.MAIN and attempts[-1].number > 1:
            parts.append(f"attempt {attempts[-1].number}")
        return Text(
            one_line(", ".join(parts)), "dim" if unit.status in _UNEVENTFUL else style_of(unit.status).style
        )


def _mark(status: str, now: float) -> tuple[str, str]:
    mark, style = style_of(status)
    return _SPINNER[int(now * 10) % len(_SPINNER)] if status == StageStatus.RUNNING else mark, style


def _gauge(width: int, times: tuple[float, float] | None, status: str, done: float | None) -> Text:
    """Draw the share of a batch that is `done`, or else the share of a stage's time that it has used."""
    segments = []
    if done is not None:
        segments = [Segment(0, done, "█", style_of(status).style)] if done else []
    elif times is not None:
        share = times[0] / times[1] if times[1] > 0 else 1
        running_out = status == StageStatus.RUNNING and share > _WARNING_SHARE
        segments = [Segment(0, share, "━", "yellow" if running_out else style_of(status).style)]
    return Text.assemble(" ", bar(width, segments, "─"), " ")


def _most_relevant(units: Sequence[Unit], room: int) -> list[Unit]:
    """Choose the stages that fit: those that are busy or went wrong, then their neighbours."""
    uneventful = (
        StageStatus.PENDING,
        StageStatus.SUCCEEDED,
        StageStatus.SKIPPED_CONDITION,
        StageStatus.SKIPPED_DEPENDENCY,
    )
    focus = max((index for index, unit in enumerate(units) if unit.started_at is not None), default=0)

    def rank(index: int) -> tuple[bool, bool, int]:
        status = units[index].status
        return status not in ACTIVE, status in uneventful, abs(index - focus)

    return [units[index] for index in sorted(sorted(range(len(units)), key=rank)[:room])]


def _status_counts(units: Sequence[Unit]) -> str:
    counts = Counter(unit.status for unit in units).most_common()
    return f"{len(units):,} stages: " + ", ".join(f"{count:,} {words(status)}" for status, count in counts)
