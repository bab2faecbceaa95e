"""Prints a run for `show`: a timeline on a terminal or a table when piped, then what went wrong."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator

from headway.cli.narration import advice_lines, attempt_line
from headway.cli.output import is_terminal, print_lines
from headway.cli.tables import local_time, print_table
from headway.cli.tallies import ACTIVE, Tallies
from headway.core.explain import standing_verdict
from headway.core.quantities import format_duration, format_size
from headway.core.state import Unit
from headway.core.status import ArtifactState, RunStatus, StageStatus
from headway.views.queries import last_moment, time_used, went_wrong
from headway.views.records import RunRecord
from headway.views.spend_notes import may_have_cost_more, unseen_lines

_FAILURES_SHOWN = 20


def print_run(record: RunRecord) -> None:
    run = record.state.run
    tallies = Tallies(record.spec, record.state)
    units = tallies.units()
    now = last_moment(record, time.time())
    remarks = _remarks(record, tallies, units)
    print_lines(_heading(record, now))
    if is_terminal(sys.stdout):
        from headway.cli.timelines import draw_run

        draw_run(record, units, remarks, now)
    else:
        rows = [[u.path, u.status, *_times(u, run.started_at, now), remarks[u.stage]] for u in units]
        print_table(["STAGE", "STATUS", "START", "TOOK", "ALLOWED", "NOTES"], rows)
    for paragraph in (
        list(_failed_attempts(record)),
        advice_lines(record),
        list(unseen_lines(record.state, record.spec)),
    ):
        print_lines(["", *paragraph] if paragraph else [])


def _heading(record: RunRecord, now: float) -> list[str]:
    run = record.state.run
    facts = [f"started {local_time(run.started_at)}"]
    if run.finished_at is not None:
        facts.append(f"took {format_duration(now - run.started_at)}")
    left = run.deadline_at - (run.finished_at or time.time())
    facts.append(f"{format_duration(left)} left" if left > 0 else "deadline passed")
    if record.cost_usd is not None:
        at_least = "at least " if may_have_cost_more(record.state, record.status) else ""
        facts.append(f"cost {at_least}${record.cost_usd:.4f}")
    if run.times_retried:
        facts.append(f"retried {run.times_retried}×")
    if run.key is not None:
        facts.append(f"key {run.key}")
    title = f"{run.pipeline} {record.status}{' (partial)' if record.partial else ''}  run {run.run_id}"
    return [title, ", ".join(facts), ""]


def _times(unit: Unit, origin: float, now: float) -> list[str]:
    times = time_used(unit, now)
    if times is None or unit.started_at is None:
        return ["", "", ""]
    return [f"+{format_duration(unit.started_at - origin)}", *map(format_duration, times)]


def _remarks(record: RunRecord, tallies: Tallies, units: list[Unit]) -> dict[str, str]:
    remarks = {}
    for unit in units:
        cut_off = record.status is RunStatus.INTERRUPTED and unit.status in ACTIVE
        parts = ["its runner died"] if cut_off else []
        parts += tallies.remarks(unit)
        attempts = sum(row.status is not StageStatus.WAITING for row in record.state.main_attempts(unit.path))
        if attempts > 1:
            parts.append(f"{attempts} attempts")
        if unit.artifact is not None and unit.artifact_state is not ArtifactState.NONE:
            partial = unit.artifact_state is ArtifactState.PARTIAL_UNVERIFIED
            parts.append(format_size(unit.artifact.size) + (" partial" if partial else ""))
        if verdict := standing_verdict(unit):
            parts.append(f"{'approved' if verdict.approved else 'rejected'} by {verdict.by}")
        remarks[unit.stage] = ", ".join(parts)
    return remarks


def _failed_attempts(record: RunRecord) -> Iterator[str]:
    attempts = record.state.all_attempts()
    wrong = [row for row in attempts if went_wrong(row) and row.status is not StageStatus.CANCELLED]
    wrong.sort(key=lambda row: row.started_at)
    if len(wrong) > _FAILURES_SHOWN:
        yield f"{len(wrong) - _FAILURES_SHOWN:,} earlier attempts are in: headway show {record.run_id} --json"
    yield from map(attempt_line, wrong[-_FAILURES_SHOWN:])
