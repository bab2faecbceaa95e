"""This module logs a run's structured events, and passes them to `spans` if tracing is set up.

With neither logging nor OpenTelemetry set up, a run pays for one call to `observer_of`, and no import.
"""

from __future__ import annotations

import logging
import os
import sys
from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from headway.core.paths import address
from headway.core.state import Attempt, Unit
from headway.runtime.extras import needs_extra
from headway.store.threads import ask_store

if TYPE_CHECKING:
    from headway.core.decision import Decision
    from headway.observability.spans import RunSpans
    from headway.store import Store
    from headway.views.records import RunRecord

events = logging.getLogger("headway.events")
muted = ContextVar("headway_telemetry_muted", default=False)
"""This is set for drills, whose runs are not reported."""

_EXPORT_VARIABLES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
)


def observer_of(record: RunRecord) -> Observer | None:
    logged = events.isEnabledFor(logging.INFO)
    may_trace = "opentelemetry.trace" in sys.modules or _export_is_asked()
    if not (logged or may_trace) or muted.get():
        return None
    spans = None
    if may_trace:
        from headway.observability.spans import RunSpans, tracer_in_use

        tracer = tracer_in_use(_export_is_asked())
        spans = None if tracer is None else RunSpans(tracer, record)
    return Observer(record, spans, logged) if logged or spans else None


@cache
def _export_is_asked() -> bool:
    """Tell whether the OTEL_* variables ask for export. They are read once, as the SDK reads them."""
    if not any(map(os.environ.get, _EXPORT_VARIABLES)):
        return False
    try:
        import opentelemetry.exporter.otlp.proto.http  # noqa: F401
        import opentelemetry.sdk.trace  # noqa: F401
    except ImportError:
        logging.getLogger("headway").warning(needs_extra("OTEL_* is set, but tracing", "otel"))
        return False
    return True


class Observer:
    """An observer is told of rows once they are committed, so it reports only what the journal holds."""

    def __init__(self, record: RunRecord, spans: RunSpans | None, logged: bool) -> None:
        self._spans, self._logged = spans, logged
        self._run = record.state.run
        self._open_stages: set[str] = set()
        self._ended_stages = {name: unit.finished_at for name, unit in record.state.stages.items()}
        self._open_attempts: set[tuple[str, int]] = set()
        self._opening: str | None = "run.resumed" if record.state.stages else "run.started"

    def committed(self, decision: Decision) -> None:
        try:
            self._tell(decision)
        except Exception:
            logging.getLogger("headway").exception("Telemetry of run %s failed.", self._run.run_id)

    def traceparent(self, attempt: Attempt) -> str | None:
        """Make an attempt's span the current one, and return its header. Call it in the attempt's task."""
        return self._spans.enter(attempt) if self._spans else None

    async def add_steps(self, store: Store, attempt: Attempt) -> None:
        """Make spans for the steps of an attempt whose work has ended."""
        if self._spans:
            own = partial(store.log.page, role=attempt.role, attempt=attempt.number, kind="step")
            self._spans.add_steps(attempt, await ask_store(store, own, self._run.number, attempt.path))

    def close(self) -> None:
        """Report that the run has ended, or that this process has released it."""
        run = self._run
        if self._opening is None and run.finished_at is not None:
            seconds = run.finished_at - run.started_at
            self._log("run.finished", status=run.status.value, seconds=seconds, cost_usd=run.cost_usd)
        elif self._opening is None:
            self._log("run.released")
        if self._spans:
            self._spans.close()

    def _tell(self, decision: Decision) -> None:
        if self._opening is not None:
            self._log(self._opening, deadline_at=self._run.deadline_at)
            self._opening = None
        # Events are reported as they happened: an attempt ends, its stage ends, and the next ones start.
        stages = [unit for unit in decision.units.values() if unit.is_top]
        for attempt in decision.attempts.values():
            if attempt.finished_at is not None:
                self._attempt_finished(attempt)
        for unit in stages:
            self._stage_changed(unit)
        for key, attempt in decision.attempts.items():
            if attempt.finished_at is None and key not in self._open_attempts:
                self._open_attempts.add(key)
                limit = attempt.limit_at - attempt.started_at
                self._log("attempt.started", **_identity(attempt), limit_seconds=limit)
                if self._spans:
                    self._spans.start_attempt(attempt)

    def _stage_changed(self, unit: Unit) -> None:
        name, finished_at = unit.stage, unit.finished_at
        if finished_at is None and unit.started_at is not None and name not in self._open_stages:
            self._open_stages.add(name)
            self._log("stage.started", stage=name, deadline_at=unit.deadline_at)
        elif finished_at is not None and self._ended_stages.get(name) != finished_at:
            self._open_stages.discard(name)
            self._ended_stages[name] = finished_at
            seconds = None if unit.started_at is None else finished_at - unit.started_at
            self._log("stage.finished", stage=name, **_ending(unit), seconds=seconds)
            if self._spans:
                self._spans.end_stage(unit)

    def _attempt_finished(self, attempt: Attempt) -> None:
        self._open_attempts.discard((attempt.path, attempt.sequence))
        seconds = (attempt.finished_at or 0.0) - attempt.started_at
        self._log("attempt.finished", **_identity(attempt), **_ending(attempt), seconds=seconds)
        if self._spans:
            self._spans.end_attempt(attempt)

    def _log(self, event: str, **fields: Any) -> None:
        if self._logged:
            known = {"run_id": self._run.run_id, "pipeline": self._run.pipeline}
            known |= {name: value for name, value in fields.items() if value is not None}
            text = " ".join(f"{k}={round(v, 3) if isinstance(v, float) else v}" for k, v in known.items())
            events.info("%s %s", event, text, extra={"event": event, **known})


def _identity(attempt: Attempt) -> dict[str, Any]:
    return {
        "stage": address(attempt.path).whole,
        "item": attempt.index,
        "role": attempt.role.value,
        "attempt": attempt.number,
    }


def _ending(row: Unit | Attempt) -> dict[str, Any]:
    """Return the status and kind of failure. Error text is left out, since it may quote a prompt."""
    return {"status": row.status.value, "failure_kind": row.failure and row.failure.kind.value}
