"""Prints reports, advice and drills on a terminal."""

from __future__ import annotations

import sys
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from headway.cli.output import is_terminal, note, one_line, print_lines
from headway.cli.tables import print_table
from headway.core.quantities import format_duration
from headway.insight import views
from headway.insight.slis import Latency, Report

if TYPE_CHECKING:
    from rich.progress import Progress

    from headway.insight import Advice, Drill

_BAR_WIDTH = 40
_MOST_FINDINGS = 10
_PLAIN_LINE_SECONDS = 2.0


class ProgressBar(ExitStack):
    """Shows progress on stderr: as a bar on a terminal, and otherwise as a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Progress | None = None
        self._phase = ""
        self._due = 0.0

    def __call__(self, phase: str, done: int, steps: int) -> None:
        now = time.monotonic()
        if now < self._due and phase == self._phase:
            return
        self._phase, self._due = phase, now + (0.05 if is_terminal(sys.stderr) else _PLAIN_LINE_SECONDS)
        if not is_terminal(sys.stderr):
            return note(f"{phase}: {done / steps:.0%}")
        if self._bar is None:
            from rich.progress import Progress

            from headway.cli.drawing import console_on

            self._bar = Progress(console=console_on(sys.stderr), transient=True, redirect_stdout=False)
            self._bar.add_task(phase)
            self.enter_context(self._bar)
        self._bar.update(self._bar.task_ids[0], description=phase, completed=done, total=steps)


def print_record(record: Report | Advice) -> None:
    if isinstance(record, Report):
        _print_report(record)
    elif record.enough_data:
        print_table(*views.limits_table(record))
        print_lines([""])
        print_table(*views.comparison_table(record))
        print_lines([""] * bool(record.notes))
    print_lines(record.notes)


def _print_report(report: Report) -> None:
    if not report.runs_by_status:
        return
    figures = [f"  {label:<20}{value}" for label, value in views.headline(report)]
    findings = views.finding_lines(report)[:_MOST_FINDINGS]
    print_lines([one_line(views.runs_sentence(report)), *figures, *map(one_line, findings)])
    for table in views.report_tables(report):
        print_lines([""])
        print_table(*table)
    for name, latency in report.stage_latency_seconds.items():
        if latency.count > 1:
            print_lines(["", one_line(name), *_histogram(latency)])
    print_lines([""] * bool(report.notes))


def _histogram(latency: Latency) -> list[str]:
    solid, shaded = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#x"
    rows: dict[str, tuple[int, int]] = {}
    for part in latency.histogram:  # Bins too narrow to tell apart in writing share a row.
        label = format_duration(part.to_seconds)
        finished, cut_off = rows.get(label, (0, 0))
        rows[label] = finished + part.finished, cut_off + part.cut_off
    scale = _BAR_WIDTH / max(map(sum, rows.values()))
    lines: list[str] = []
    for label, (finished, cut_off) in rows.items():
        bar = "".join(c * max(1, round(n * scale)) for c, n in ((solid, finished), (shaded, cut_off)) if n)
        counts = [f"{finished:,}"] * bool(finished) + [f"{cut_off:,} cut off"] * bool(cut_off)
        if bar or lines:
            lines.append(f"  to {label:>8} {bar} {' + '.join(counts)}".rstrip())
    return lines


def print_drill(drill: Drill) -> None:
    lines = []
    for name, condition in drill.conditions.items():
        lines.append(f"{condition.verdict.upper():<8} {name}")
        lines += [f"{'':<9}{one_line(line)}" for line in condition.evidence.split("\n")]
    verdicts = [condition.verdict for condition in drill.conditions.values()]
    summary = ", ".join(f"{verdicts.count(v)} {v}" for v in ("pass", "fail", "unknown") if v in verdicts)
    print_lines([*lines, "", *drill.notes, f"{drill.pipeline}: {summary}, in {drill.trials} trials."])
