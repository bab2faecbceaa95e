"""This module makes OpenTelemetry spans for a run, its stages, their attempts, and model and tool calls.

Spans carry names, times, counts and kinds of failure. They never carry inputs, outputs or error text.
"""

from __future__ import annotations

import logging
import os
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from headway import __version__
from headway.core.calls import call_of
from headway.core.log import Entry
from headway.core.state import Attempt, CallRecord, Unit
from headway.core.status import RunStatus, StageStatus
from headway.runtime.clock import active_clock

if TYPE_CHECKING:
    from headway.views.records import RunRecord

_W3C = TraceContextTextMapPropagator()
_GEN_AI_PROVIDERS = {"gemini": "gcp.gemini", "claude": "anthropic", "codex": "openai"}
_AGENTS = ("claude", "codex")
_NO_ERROR = {
    StageStatus.WAITING,
    *(StageStatus.SUCCEEDED, StageStatus.REJECTED, StageStatus.CANCELLED),
    *(StageStatus.SKIPPED_DEPENDENCY, StageStatus.SKIPPED_BUDGET, StageStatus.SKIPPED_CONDITION),
}
# A command has to wait this long to exit when the collector is down. The SDK's own default is 10.
_EXPORT_SECONDS = 2


def tracer_in_use(export_is_asked: bool) -> Tracer | None:
    """Return the application's tracer if it set one up, or else one that follows the OTEL_* variables."""
    provider: trace.TracerProvider | None = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        provider = _provider_from_environment() if export_is_asked else None
    return None if provider is None else provider.get_tracer("headway", __version__)


@cache
def _provider_from_environment() -> trace.TracerProvider | None:
    """Build a provider that flushes at exit. Only the application may choose the global one."""
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    resource = Resource.create()
    if str(resource.attributes.get("service.name")).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "headway"}))
    provider = TracerProvider(resource=resource)
    for name in (os.environ.get("OTEL_TRACES_EXPORTER") or "otlp").lower().replace(" ", "").split(","):
        if name == "console":
            provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=sys.stderr)))
        elif name == "otlp" and setting("PROTOCOL") != "grpc":
            exporter = OTLPSpanExporter(timeout=None if setting("TIMEOUT") else _EXPORT_SECONDS)
            provider.add_span_processor(BatchSpanProcessor(exporter))
        elif name != "none":
            logging.getLogger("headway").warning(
                "Spans are not exported: set OTEL_TRACES_EXPORTER to otlp or console, and "
                "OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf."
            )
    return provider


class RunSpans:
    """Spans take their times from the journal. A run that is resumed gets a new span with the same run id."""

    def __init__(self, tracer: Tracer, record: RunRecord) -> None:
        self._tracer, self._state = tracer, record.state
        run, parent = record.state.run, context.get_current()
        if not trace.get_current_span(parent).get_span_context().is_valid:
            inherited = {name: os.environ.get(name.upper(), "") for name in ("traceparent", "tracestate")}
            parent = _W3C.extract(inherited, parent)
        self._parent = parent
        self._began_at = active_clock.get().wall() if record.state.stages else run.started_at
        self._identity = {"headway.run_id": run.run_id, "headway.pipeline": run.pipeline}
        self._root: Span | None = None
        self._stages: dict[str, Span] = {}
        self._attempts: dict[tuple[str, int], Span] = {}

    def start_attempt(self, attempt: Attempt) -> Span:
        key = attempt.path, attempt.sequence
        if key not in self._attempts:
            step = self._state.unit(attempt.path).spec
            attributes = {
                "headway.stage": attempt.stage,
                "headway.item": attempt.index,
                "headway.path": attempt.path if "/" in attempt.stage or step else None,
                "headway.role": attempt.role.value,
                "headway.attempt": attempt.number,
                "headway.limit_seconds": attempt.limit_at - attempt.started_at,
                "headway.backoff_seconds": attempt.backoff,
            }
            whole = self._state.stages[attempt.path.partition("/")[0]]
            # A reconcile or compensate that starts after its stage has ended goes under the run's span.
            is_late = whole.path not in self._stages and whole.finished_at is not None
            is_late = is_late and attempt.started_at >= (whole.finished_at or 0.0)
            action = "attempt" if attempt.role == "main" else attempt.role.value
            if step is not None and attempt.role == "main":
                action = "execute_tool"
                attributes |= {"gen_ai.operation.name": action, "gen_ai.tool.name": step.name}
            name = f"{action} {attempt.stage if step is None else step.name}"
            parent = self._run() if is_late else self._stage(whole)
            self._attempts[key] = self._start(name, parent, attempt.started_at, attributes)
        return self._attempts[key]

    def enter(self, attempt: Attempt) -> str | None:
        span = self._attempts.get((attempt.path, attempt.sequence))
        carrier: dict[str, str] = {}
        if span is not None:
            context.attach(trace.set_span_in_context(span))
            _W3C.inject(carrier)
        return carrier.get("traceparent")

    def end_attempt(self, attempt: Attempt) -> None:
        span = self.start_attempt(attempt)
        del self._attempts[attempt.path, attempt.sequence]
        for call in attempt.calls:
            self._add_call(span, attempt, call)
        if attempt.termination_lag is not None:
            span.set_attribute("headway.termination_lag_seconds", attempt.termination_lag)
        self._end(span, attempt)

    def add_steps(self, attempt: Attempt, steps: list[Entry]) -> None:
        if (span := self._attempts.get((attempt.path, attempt.sequence))) is not None:
            for step in steps:
                call = replace(call_of(step), model=None, tool=step.name)
                self._add_call(span, attempt, call, replayed=step.replayed)

    def end_stage(self, unit: Unit) -> None:
        self._end(self._stage(unit), unit)
        del self._stages[unit.stage]

    def close(self) -> None:
        left_as = RunStatus.INTERRUPTED if self._state.run.idle_until is None else RunStatus.WAITING
        for span in (*self._attempts.values(), *self._stages.values()):
            span.set_attribute("headway.status", left_as.value)
            span.end()
        if (root := self._root) is not None:
            run = self._state.run
            root.set_attributes(
                _known({"headway.status": run.status.value, "headway.cost_usd": run.cost_usd})
            )
            if run.finished_at is not None and run.status.value not in _NO_ERROR:
                _fail(root, run.status.value.lower())
            root.end(None if run.finished_at is None else self._nanoseconds(run.finished_at))

    def _run(self) -> Span:
        if self._root is None:
            run = self._state.run
            attributes = {"headway.deadline_seconds": run.deadline_at - (run.retried_at or run.started_at)}
            self._root = self._start(f"run {run.pipeline}", None, self._began_at, attributes)
        return self._root

    def _stage(self, unit: Unit) -> Span:
        if unit.stage not in self._stages:
            attributes = {"headway.stage": unit.stage, "headway.input_bytes": unit.input_bytes}
            at = unit.started_at or unit.finished_at or self._began_at
            self._stages[unit.stage] = self._start(f"stage {unit.stage}", self._run(), at, attributes)
        return self._stages[unit.stage]

    def _add_call(
        self, parent: Span, attempt: Attempt, call: CallRecord, replayed: bool | None = None
    ) -> None:
        provider, _, model = (call.model or "").partition("/")
        attributes: dict[str, Any] = {
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "headway.cost_usd": call.cost_usd,
            "headway.calls": call.count,
            "headway.repeat": call.repeat,
            "headway.replayed": replayed,
        }
        if call.tool:
            operation, subject, key = "execute_tool", call.tool, "gen_ai.tool.name"
        elif provider in _AGENTS and not model:
            operation, subject, key = "invoke_agent", provider, "gen_ai.agent.name"
        elif call.model:
            operation, subject, key = "chat", model or provider, "gen_ai.request.model"
        else:
            return
        attributes |= {"gen_ai.operation.name": operation, key: subject}
        if model or operation == "invoke_agent":
            attributes["gen_ai.provider.name"] = _GEN_AI_PROVIDERS.get(provider, provider)
        # A call that was reported without its times is shown as an instant, at the attempt's end.
        ended_at = call.finished_at or attempt.finished_at or attempt.started_at
        kind = SpanKind.INTERNAL if call.tool else SpanKind.CLIENT
        span = self._start(f"{operation} {subject}", parent, call.started_at or ended_at, attributes, kind)
        if call.status == "FAILED":
            _fail(span, call.failure_kind.value if call.failure_kind else "_OTHER")
        span.end(self._nanoseconds(ended_at))

    def _start(
        self,
        name: str,
        parent: Span | None,
        at: float,
        attributes: dict[str, Any],
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        inside = self._parent if parent is None else trace.set_span_in_context(parent, self._parent)
        known = _known(self._identity | attributes)
        return self._tracer.start_span(name, inside, kind, known, start_time=self._nanoseconds(at))

    def _end(self, span: Span, row: Unit | Attempt) -> None:
        span.set_attribute("headway.status", row.status.value)
        if row.status not in _NO_ERROR:
            _fail(span, row.failure.kind.value if row.failure else row.status.value.lower())
        span.end(self._nanoseconds(row.finished_at or self._began_at))

    def _nanoseconds(self, instant: float) -> int:
        """Convert a time for a span. What began under an earlier owner starts when this one took over."""
        return int(max(instant, self._began_at) * 1e9)


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
