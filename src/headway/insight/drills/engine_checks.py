"""Checks that the engine kept its promises in each trial."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from headway.core.paths import address, enclosing, is_stage
from headway.core.quantities import format_duration
from headway.core.state import Attempt
from headway.core.status import Role, StageStatus
from headway.insight import audits
from headway.insight.drills.stand_ins import Fault
from headway.insight.drills.trials import TrialResult
from headway.insight.drills.verdicts import ConditionName, Observation

# The engine's own work may add this many seconds of real time, times the trial's `slowdown`.
_SLACK = 0.05
_ROUNDING = 1e-4
TIMED: tuple[ConditionName, ...] = ("stops_on_time", "downstream_reserved")


def failures_in(result: TrialResult) -> list[Observation]:
    checks = (_late_stops, _overspending, _bad_inputs, _starved_stages, _extra_calls)
    found = chain.from_iterable(check(result) for check in checks)
    return [Observation(name, "fail", f"With {result.trial}, {what}.") for name, what in found]


def passes(results: Sequence[TrialResult]) -> Iterator[Observation]:
    """Yield what to report for each condition if no trial failed it."""
    lags = [a.termination_lag for one in results for a in _attempts(one) if a.termination_lag is not None]
    count = Counter(one.trial.fault for one in results if one.injected)
    handed = sum(one.notes("seen").count("whole-") for one in results)
    stopped = f"{len(lags)} attempts were cut off, and each one's processes were dead within the grace."
    said: dict[ConditionName, str] = {
        "stops_on_time": stopped,
        "budget_shared": f"In {count.total()} trials, attempts and backoff stayed inside the budget.",
        "no_partial_leak": f"Output was cut off {count[Fault.CUT_OFF]} times, and reached no other stage.",
        "downstream_reserved": "After each fault, required stages started with their reserves.",
        "amplification_measured": "Under a rate limit, no stage ran more often than its policy allows.",
        "runs_isolated": f"{handed:,} artifacts were handed on in {len(results)} runs, none to another.",
    }
    yield from (Observation(name, "pass", what) for name, what in said.items())
    for one in results:
        if not one.injected:
            missed = f"The trial of {one.trial} never reached it. Try again on a less busy machine."
            yield from (Observation(name, "unknown", missed) for name in said)


def _attempts(result: TrialResult) -> list[Attempt]:
    return list(chain.from_iterable(result.state.attempts.values()))


def _late_stops(result: TrialResult) -> Iterator[tuple[ConditionName, str]]:
    run = result.state.run
    if result.survivors:
        yield "stops_on_time", f"{len(result.survivors)} of its processes outlived their attempt"
    for attempt in _attempts(result):
        late = (attempt.finished_at or 0.0) - attempt.limit_at - run.grace
        if late > _SLACK * result.trial.slowdown and attempt.status is not StageStatus.INTERRUPTED:
            yield "stops_on_time", f"{attempt.stage} ran {format_duration(late)} past its limit and grace"
            return


def _overspending(result: TrialResult) -> Iterator[tuple[ConditionName, str]]:
    name = result.trial.stage
    budget = result.program.graph.nodes[name].spec.budget
    tried = [a for a in _attempts(result) if a.stage == name and a.role is Role.MAIN]
    for whole in {address(attempt.path).whole for attempt in tried} if budget else ():
        own = [attempt for attempt in tried if address(attempt.path).whole == whole]
        granted = max(attempt.limit_at for attempt in own) - min(attempt.started_at for attempt in own)
        if granted > budget[0].seconds + _ROUNDING:
            yield "budget_shared", f"its attempts were given {granted / budget[0].seconds:.0%} of its budget"


def _bad_inputs(result: TrialResult) -> Iterator[tuple[ConditionName, str]]:
    marks = set(re.findall(r"(whole|cut)-([^.]+)\.", result.notes("seen")))
    if any(run_id != result.state.run.run_id for _, run_id in marks):
        yield "runs_isolated", "a stage was handed an artifact of another run"
    elif any(sort == "cut" for sort, _ in marks):
        yield "no_partial_leak", "half of its output reached a later stage"
    elif leaks := audits.leaks(result.state.units(), _attempts(result)):
        yield "no_partial_leak", f"{leaks[0][0].stage} was handed an artifact that was not validated"


def _starved_stages(result: TrialResult) -> Iterator[tuple[ConditionName, str]]:
    graph, stage = result.program.graph, result.trial.stage
    later = graph.descendants(stage, *enclosing(stage))
    for unit in (unit for unit in result.state.units() if unit.stage in later and is_stage(unit.path)):
        name, node = unit.stage, graph.nodes[unit.stage]
        if node.reserve and unit.started_at is not None and unit.deadline_at is not None:
            left = unit.deadline_at - unit.started_at
            if left < node.reserve - _SLACK * result.trial.slowdown:
                share = max(0, left) / node.reserve
                yield "downstream_reserved", f"{name} was left {share:.0%} of its reserve"
                return


def _extra_calls(result: TrialResult) -> Iterator[tuple[ConditionName, str]]:
    state, stage = result.state, result.program.graph.nodes[result.trial.stage].spec
    calls = Counter(
        line
        for line in result.notes("calls").splitlines()
        if address(line.rpartition(" ")[0]).stage == stage.name
    )
    # An attempt that died with its runner costs the stage none of its own.
    allowed = stage.retry.attempts + (result.trial.fault is Fault.CRASH)
    if (most := max(calls.values(), default=0)) > allowed:
        yield "amplification_measured", f"it was called {most} times, and its policy allows {allowed}"
    if stage.effect is not None:
        unsafe = audits.unsafe_effects(state.run, state.units(), _attempts(result), stage.name, stage.effect)
        for _, what in unsafe:
            yield "amplification_measured", f"the effect {what}"
