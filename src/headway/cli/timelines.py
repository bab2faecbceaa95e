"""Draws a time ledger on a terminal: the plan for `check`, and a run's timeline for `show`."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from rich.text import Text

from headway.cli.drawing import (
    Segment,
    axis,
    bar,
    console_on,
    draw,
    indented,
    name_width,
    stage_cell,
    style_of,
)
from headway.cli.output import one_line
from headway.cli.plan import Plan
from headway.cli.tallies import words
from headway.core.nesting import is_in_rows
from headway.core.state import Unit
from headway.core.status import StageStatus
from headway.views.phrasing import brief
from headway.views.queries import time_used
from headway.views.records import RunRecord
from headway.views.timeline import Span, Timeline

_DURATION_WIDTH = 8
_MIN_BAR, _MAX_BAR = 10, 80


def draw_plan(plan: Plan) -> None:
    console = console_on(sys.stdout)
    names = name_width([indented(stage.name) for stage in plan.stages], console.width)
    figures = ["at least", "at most", "ends by"][: 3 if console.width >= 60 else 2]
    width = _bar_width(console.width - names - 2 - len(figures) * (_DURATION_WIDTH + 2))
    deadline = plan.deadline_seconds
    heading = axis(names + 2, width, "0", brief(deadline))
    lines = [heading + Text("".join(name.rjust(_DURATION_WIDTH + 2) for name in figures))]
    for stage in plan.stages:
        start, end = stage.starts_by_seconds / deadline, stage.ends_by_seconds / deadline
        spans = [Segment(end, 1, "·", "yellow")] if stage.reserved_downstream_seconds else []
        spans.append(Segment(start, end, "█", "blue" if stage.optional else "cyan"))
        values = [stage.at_least_seconds, stage.at_most_seconds, stage.ends_by_seconds][: len(figures)]
        numbers = "".join(brief(value).rjust(_DURATION_WIDTH + 2) for value in values)
        lines.append(Text.assemble(stage_cell(stage.name, names), "  ", bar(width, spans), numbers))
    key = Text.assemble(("█", "cyan"), (" worst case  ", "dim"), ("·", "yellow"))
    draw(console, [*lines, Text(), key + Text(" left for later", "dim")])


def draw_run(record: RunRecord, units: list[Unit], remarks: Mapping[str, str], now: float) -> None:
    console, timeline = console_on(sys.stdout), Timeline(record, now, units)
    length = max(timeline.end - timeline.start, 1e-3)
    names = name_width([indented(unit.stage) for unit in units], console.width)
    notes = {unit.stage: _note(unit, remarks[unit.stage]) for unit in units}
    times = {unit.stage: " / ".join(map(brief, time_used(unit, now) or ())) for unit in units}
    times_width = max(map(len, times.values()))
    room = console.width - names - times_width - 7
    width = _bar_width(room - min(max(note.cell_len for note in notes.values()), room * 2 // 3))

    def segment(span: Span) -> Segment:
        start, end = (span.start - timeline.start) / length, (span.end - timeline.start) / length
        if span.status is None or span.kind == "approval":
            return Segment(start, end, "░", "dim")
        solid = span.kind == "items" or span.status in (StageStatus.SUCCEEDED, StageStatus.RUNNING)
        return Segment(start, end, "█" if solid else "▒", style_of(span.status).style)

    lines = [axis(names + 4, width, "retry" if record.state.run.retried_at else "0", brief(length))]
    for unit, spans in timeline.stages:
        mark, style = style_of(unit.status)
        name = Text.assemble((mark, style), " ", stage_cell(unit.stage, names), "  ")
        if is_in_rows(record.spec, record.spec.by_name[unit.stage]):
            lines.append(name + Text(remarks[unit.stage], "dim"))
            continue
        spent = [segment(span) for span in spans if span.kind not in ("budget", "reserve")]
        left = name + bar(width, spent, "·")
        lines.append(Text.assemble(left, " ", times[unit.stage].rjust(times_width), "  ", notes[unit.stage]))
    draw(console, lines)


def _bar_width(room: int) -> int:
    return max(_MIN_BAR, min(_MAX_BAR, room))


def _note(unit: Unit, remark: str) -> Text:
    status = "" if unit.status is StageStatus.SUCCEEDED else words(unit.status)
    separator = ", " if status and remark else ""
    return Text.assemble((status, style_of(unit.status).style), (separator + one_line(remark), "dim"))
