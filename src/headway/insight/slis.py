"""The record that `report` and `simulate` return. Durations are seconds; with no data a figure is None."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field, to_builtins


class Record(Struct):
    def to_dict(self) -> dict[str, Any]:
        """Return the plain data that `--json` prints."""
        plain: dict[str, Any] = to_builtins(self)
        return plain


class Percentiles(Struct):
    p50: float | None
    p95: float | None
    p99: float | None
    count: int
    cut_off: int
    at_least: list[str]
    """It names the percentiles that fall among cut-off attempts, and so are only lower bounds."""


class Bin(Struct):
    from_seconds: float
    to_seconds: float
    finished: int
    cut_off: int


class Latency(Percentiles):
    by_input_size: dict[str, Percentiles]
    histogram: list[Bin]


class TimeLeft(Struct):
    min: float | None
    p50: float | None


class Lag(Struct):
    p50: float | None
    p99: float | None
    max: float | None


class Cost(Struct):
    total: float | None
    """The total covers only the calls whose cost is known."""
    per_run: float | None
    by_stage: dict[str, float]
    by_model: dict[str, float]
    unpriced_calls: int


class StageSummary(Struct):
    budget_seconds: list[float]
    """There is one budget for each tier, as set in the newest run."""
    attempt_timeout_seconds: float | None
    attempts: int
    attempts_cut_off: int
    completion_by_budget: list[tuple[float, float]]
    """It pairs budgets with the completion ratio under each, and is empty for a stage that may be cut."""


class StepSummary(Percentiles):
    """The count and the durations are of the steps that ran, and not of those that were replayed."""

    failed: int
    replayed: int


class ModelCalls(Struct):
    made: int = 0
    replayed: int = 0
    hedged: int = 0


class Finding(Struct):
    """A violation that an audit found, with the run and stage that it is in."""

    sli: str
    run_id: str
    stage: str
    what: str


class Report(Record):
    pipeline: str | None
    """It is None in a report on all pipelines. If there are several, stages are named `pipeline/stage`."""
    runs: int
    """This counts the runs that started and have ended."""
    runs_by_status: dict[str, int]
    end_to_end_completion_ratio: float | None
    stage_latency_seconds: dict[str, Latency]
    stage_timeout_ratio: dict[str, float | None]
    downstream_budget_preserved_seconds: dict[str, TimeLeft]
    retry_amplification: float | None
    termination_lag_seconds: Lag
    partial_artifact_leak_ratio: float | None
    publisher_safety_violation: int | None
    cost_usd: Cost
    stages: dict[str, StageSummary]
    findings: list[Finding]
    """Only the first hundred findings are kept."""
    model_calls: ModelCalls = field(default_factory=ModelCalls)
    steps: dict[str, StepSummary] = {}
    notes: list[str] = []
