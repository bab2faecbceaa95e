"""A run's timeline as spans of time for each stage. The terminal and the dashboard both draw it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from headway.core.explain import standing_verdict
from headway.core.graph import Graph, Kind, Node
from headway.core.paths import seen_from
from headway.core.quantities import format_duration
from headway.core.spec import HUMAN
from headway.core.state import Unit
from headway.core.status import StageStatus
from headway.views.queries import attempt_label, last_moment, stage_units
from headway.views.records import RunRecord

_MOST_ATTEMPTS = 100


class Span(NamedTuple):
    kind: Literal["budget", "reserve", "approval", "backoff", "items", "attempt"]
    start: float
    end: float
    title: str
    status: StageStatus | None = None


class Timeline:
    """It starts when the run last got a deadline, since the time before a retry would crowd out the rest."""

    def __init__(self, record: RunRecord, now: float, units: list[Unit] | None = None) -> None:
        """By default it has the stages at the top of the pipeline."""
        self._state, run, nodes = record.state, record.state.run, Graph(record.spec).nodes
        self.start, self.end = run.retried_at or run.started_at, last_moment(record, now)
        self.stages = [
            (unit, [span for span in self._spans(nodes[unit.stage], unit) if span.end >= self.start])
            for unit in units or stage_units(record)
        ]

    def _spans(self, node: Node, unit: Unit) -> Iterator[Span]:
        """Yield a stage's spans in drawing order, so that later ones cover earlier ones."""
        deadline_at, started_at = self._state.run.deadline_at, unit.started_at
        if started_at is not None and unit.deadline_at is not None:
            title = f"Budget: {format_duration(unit.deadline_at - started_at)}"
            yield Span("budget", started_at, unit.deadline_at, title)
        if held := node.reserved_downstream:
            title = f"Reserved for later stages: {format_duration(held)}"
            yield Span("reserve", deadline_at - held, deadline_at, title)
        yield from self._approval(node, unit)
        if unit.fan_out.count is not None and started_at is not None:
            title = f"{unit.fan_out.count:,} items"
            yield Span("items", started_at, unit.finished_at or self.end, title, unit.status)
        elif node.kinds[0] in (Kind.GROUP, Kind.LOOP) and started_at is not None:
            title = "Its rounds" if node.kinds[0] is Kind.LOOP else "Its stages"
            yield Span("items", started_at, unit.finished_at or self.end, title, unit.status)
        attempts = self._state.attempts.get(unit.path, [])[-_MOST_ATTEMPTS:]
        for attempt in attempts:
            start, end = attempt.started_at, attempt.finished_at or self.end
            if backoff := attempt.backoff:
                yield Span("backoff", start - backoff, start, f"Backoff: {format_duration(backoff)}")
            title = f"{attempt_label(attempt)}: {attempt.status}, {format_duration(end - start)}"
            status = StageStatus.FAILED if attempt.status is StageStatus.INTERRUPTED else attempt.status
            yield Span("attempt", start, end, title, status)
        if unit.status is StageStatus.BACKING_OFF and unit.wake_at is not None and attempts:
            yield Span("backoff", attempts[-1].finished_at or self.end, unit.wake_at, "Backoff")

    def _approval(self, node: Node, unit: Unit) -> Iterator[Span]:
        if node.spec.effect and node.spec.effect.approved_by == HUMAN and unit.approval.review_digest:
            before = (self._state.get(seen_from(unit.path, need)) for need in node.needs)
            start = max((need.finished_at or self.end for need in before if need), default=self.start)
            verdict = standing_verdict(unit)
            end = verdict.at if verdict else unit.finished_at or self.end
            end = self.end if unit.status is StageStatus.WAITING else end
            if start < end:
                title = f"Waiting for approval: {format_duration(end - start)}"
                yield Span("approval", start, end, title, StageStatus.WAITING)
