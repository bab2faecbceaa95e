"""Turns reports and advice into the tables and plots that the terminal and the web pages show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from headway.core.quantities import format_duration
from headway.insight.advice import Advice, Estimate
from headway.insight.limits import OTHER_SIZES, Limits
from headway.insight.plots import completion_plot, latency_plot
from headway.insight.slis import Percentiles, Report

NO_DATA = "-"
_LATENCY_HEADINGS = ("COUNT", "CUT OFF", "P50", "P95", "P99")


class Table(NamedTuple):
    """A table whose cells are plain text, which a page must escape."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class StagePlots(NamedTuple):
    """A stage's two plots as escaped SVG. One with nothing to draw is an empty string."""

    latency: str
    completion: str


def headline(report: Report) -> list[tuple[str, str]]:
    lag, cost, leaks = report.termination_lag_seconds, report.cost_usd, report.partial_artifact_leak_ratio
    amplification, unsafe = report.retry_amplification, report.publisher_safety_violation
    spent = NO_DATA if cost.total is None else f"${cost.total:,.4f}"
    spent += "" if cost.per_run is None else f", ${cost.per_run:,.4f} a run"
    spent += f" ({cost.unpriced_calls:,} calls of unknown cost)" * bool(cost.unpriced_calls)
    calls = report.model_calls
    made = f"{calls.made:,} made, {calls.replayed:,} replayed" + f", {calls.hedged:,} hedged" * bool(
        calls.hedged
    )
    lags = f"p50 {_time(lag.p50)}, p99 {_time(lag.p99)}, max {_time(lag.max)}"
    return [
        ("Completed on time", _percent(report.end_to_end_completion_ratio)),
        ("Calls per request", NO_DATA if amplification is None else f"{amplification:.2f}"),
        ("Time to stop", NO_DATA if lag.max is None else lags),
        ("Unvalidated inputs", NO_DATA if leaks is None else f"{leaks * 100:.3g}%" if leaks else "0"),
        ("Unsafe effects", NO_DATA if unsafe is None else f"{unsafe:,}"),
        ("Cost", spent),
        *[("Model calls", made)] * bool(calls.made),
    ]


def runs_sentence(report: Report) -> str:
    statuses = ", ".join(f"{count:,} {status}" for status, count in report.runs_by_status.items())
    return f"{report.pipeline or 'All pipelines'}: {statuses or 'no runs'}"


def stage_table(report: Report) -> Table:
    rows = []
    for name, latency in report.stage_latency_seconds.items():
        left, budgets = report.downstream_budget_preserved_seconds[name], report.stages[name].budget_seconds
        limit = " / ".join(map(_time, budgets)) or NO_DATA
        timed_out = _percent(report.stage_timeout_ratio[name])
        rows.append([name, *_latency_cells(latency), limit, timed_out, _time(left.min), _time(left.p50)])
        if len(latency.by_input_size) > 1:
            rows += [
                [f"· {size}", *_latency_cells(own), *[""] * 4] for size, own in latency.by_input_size.items()
            ]
    return Table(["STAGE", *_LATENCY_HEADINGS, "BUDGET", "TIMED OUT", "MIN LEFT", "P50 LEFT"], rows)


def report_tables(report: Report) -> list[Table]:
    rows = [
        [name, f"{step.count:,}", f"{step.failed:,}", f"{step.replayed:,}", *_latency_cells(step)[2:]]
        for name, step in report.steps.items()
    ]
    steps = Table(["STEP", "RAN", "FAILED", "REPLAYED", *_LATENCY_HEADINGS[2:]], rows)
    return [stage_table(report), steps] if rows else [stage_table(report)]


def finding_lines(report: Report) -> list[str]:
    return [f"Run {found.run_id}: {found.stage} {found.what}." for found in report.findings]


def limits_table(advice: Advice) -> Table:
    rows = []
    for name, stage in advice.stages.items():
        old, new = stage.current.as_written(), stage.recommended.as_written()
        pairs = [(old.get(key, "unset"), new.get(key, "unset")) for key in Limits.__struct_fields__]
        changes = [after if before == after else f"{before} -> {after}" for before, after in pairs]
        seen = _latency_cells(stage.latency_seconds)[:4] if stage.latency_seconds.count else ["-"] * 4
        rows.append([name, *seen, *changes])
    return Table(["STAGE", "SEEN", "CUT OFF", "P50", "P95", "BUDGET", "ATTEMPT_TIMEOUT", "RESERVE"], rows)


def comparison_table(advice: Advice) -> Table:
    judged = (("On held-out attempts", advice.held_out), ("With bursts in order", advice.in_order))
    rows = [
        [label, _estimate(found.before), _estimate(found.after), f"{found.extra_calls_ratio:+.1%}"]
        for label, found in judged
        if found is not None
    ]
    return Table(["COMPLETION (95% INTERVAL)", "BEFORE", "AFTER", "EXTRA CALLS"], rows)


def report_plots(report: Report) -> dict[str, StagePlots]:
    plots = {}
    for name, stage in report.stages.items():
        budgets = [("budget", seconds) for seconds in stage.budget_seconds]
        plots[name] = StagePlots(
            latency_plot(name, report.stage_latency_seconds[name], budgets),
            completion_plot(name, {"completed": stage.completion_by_budget}, budgets),
        )
    return plots


def advice_plots(advice: Advice) -> dict[str, StagePlots]:
    plots = {}
    for name, stage in advice.stages.items():
        budget, timeout = stage.recommended.budget, stage.recommended.attempt_timeout
        tiers = budget if isinstance(budget, dict) else {OTHER_SIZES: budget} if budget else {}
        budgets = [("budget" + f" to {size}:" * (size != OTHER_SIZES), at) for size, at in tiers.items()]
        limits = [*budgets[-2:], *([("attempt timeout", timeout)] if timeout else [])]
        curves = {
            "current timeouts": stage.completion_by_budget["current"] if advice.changed else [],
            "advised": stage.completion_by_budget["recommended"],
        }
        plots[name] = StagePlots(
            latency_plot(name, stage.latency_seconds, limits), completion_plot(name, curves, budgets)
        )
    return plots


def _latency_cells(latency: Percentiles) -> list[str]:
    times = [">" * (p in latency.at_least) + _time(getattr(latency, p)) for p in ("p50", "p95", "p99")]
    return [f"{latency.count:,}", f"{latency.cut_off:,}", *times]


def _estimate(estimate: Estimate) -> str:
    return f"{_percent(estimate.completion)} ({estimate.low:.0%} to {estimate.high:.0%})"


def _time(seconds: float | None) -> str:
    return NO_DATA if seconds is None else "-" * (seconds < 0) + format_duration(abs(seconds))


def _percent(ratio: float | None) -> str:
    """Format a ratio, without ever rounding it to 0% or 100%."""
    if ratio is None:
        return NO_DATA
    return f"{min(max(ratio, 0.001), 0.999) if 0 < ratio < 1 else ratio:.1%}"
