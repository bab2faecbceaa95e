"""The record that `advise` returns."""

from __future__ import annotations

from msgspec import Struct

from headway.insight.limits import Limits
from headway.insight.slis import Latency, Record


class Estimate(Struct):
    completion: float
    low: float
    high: float
    """With `low`, a 95% interval that allows for how few attempts were seen."""
    retry_amplification: float


class Comparison(Struct):
    before: Estimate
    after: Estimate
    extra_calls_ratio: float
    """0.1 is a tenth more calls for each request."""


class StageAdvice(Struct):
    current: Limits
    recommended: Limits
    latency_seconds: Latency
    """Of single attempts, as seen."""
    bursts: bool
    completion_by_budget: dict[str, list[tuple[float, float]]]
    """With the `current` and the `recommended` attempt timeouts and reserves."""


class Advice(Record):
    pipeline: str
    enough_data: bool
    changed: bool
    """Whether any recommended limit differs from the current one."""
    stages: dict[str, StageAdvice]
    """Empty with too little data."""
    held_out: Comparison | None
    """Limits fitted on each half of the attempts, judged on the other half."""
    in_order: Comparison | None
    """The recommended limits, with attempts replayed as they followed each other, so with bursts kept."""
    notes: list[str]
