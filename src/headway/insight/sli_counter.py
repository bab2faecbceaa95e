"""Counts the SLIs of a report, one run at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import chain
from operator import add

from headway.core.nesting import around
from headway.core.paths import STEP_MARK, enclosing, is_stage
from headway.core.spec import Effect, PipelineSpec, StageSpec
from headway.core.state import CallRecord
from headway.core.status import Role, RunStatus, StageStatus
from headway.insight import audits, latency
from headway.insight.latency import SIZE_EDGES, rounded
from headway.insight.slis import Cost, Finding, Lag, Latency, Report, StageSummary, TimeLeft
from headway.insight.survival import percentile
from headway.store.history import AnyAttempt, AnyRun, AnyUnit
from headway.views.queries import NEVER_STARTED

LEAK, UNSAFE = "partial_artifact_leak_ratio", "publisher_safety_violation"
_MOST_FINDINGS = 100
_REPLAYED_AFTER = (StageStatus.WAITING, StageStatus.INTERRUPTED)
_NO_TIME = (StageStatus.BUDGET_EXHAUSTED, StageStatus.SKIPPED_BUDGET)


def must_finish(spec: PipelineSpec, stage: StageSpec) -> bool:
    """Return whether the run fails whenever this stage is cut short."""
    return not any(
        each.optional or (each.fan_out and each.fan_out.strategy == "best_effort")
        for each in around(spec, stage)
    )


def completed(run: AnyRun) -> bool:
    """Return whether the run succeeded within its deadline."""
    return run.status is RunStatus.SUCCEEDED and (run.finished_at or 0.0) <= run.deadline_at


def calls_and_requests(calls: Sequence[CallRecord]) -> tuple[int, int]:
    """Count an attempt's calls, and those that are not repeats. With none recorded, it counts as one."""
    made = sum(call.count for call in calls)
    return made or 1, made - sum(call.count for call in calls if call.repeat) or 1


class _StageCounts:
    def __init__(self, spec: StageSpec | None = None, is_decisive: bool = False) -> None:
        self.spec, self._is_decisive = spec, is_decisive
        self.longest: list[float] | None = [] if spec and (spec.group or spec.when) else None
        """For a stage that need not run exactly once, this has its longest time in each completed run."""
        # These hold durations by input size: from runs that completed, from other runs, and cut off.
        self.completed: list[list[float]] = [[] for _ in range(len(SIZE_EDGES) + 1)]
        self.finished: list[list[float]] = [[] for _ in self.completed]
        self.cut_off: list[list[float]] = [[] for _ in self.completed]
        self.time_left: list[float] = []
        self.timed_out = self.attempts = self.attempts_cut_off = 0
        self.cost: float | None = None

    def add_unsuccessful(self, unit: AnyUnit, seconds: float, size: int) -> None:
        timed_out = (
            StageStatus.TIMED_OUT in (unit.status, unit.pending_status)
            and unit.status is not StageStatus.CANCELLED
        )
        self.timed_out += timed_out
        was_cut = timed_out or unit.status is StageStatus.CANCELLED or unit.status in _NO_TIME
        (self.cut_off if was_cut else self.finished)[size].append(seconds)

    def latency(self) -> Latency:
        return latency.latency_of(list(map(add, self.completed, self.finished)), self.cut_off)

    def summary(self, runs: int) -> StageSummary:
        spec = self.spec
        each_run = chain(*self.completed) if self.longest is None else self.longest
        decisive = sorted(each_run) if self._is_decisive else []
        return StageSummary(
            [tier.seconds for tier in spec.budget] if spec else [],
            spec.attempt_timeout if spec else None,
            self.attempts,
            self.attempts_cut_off,
            latency.completion_by_budget(decisive, runs),
        )


_PipelineCounts = defaultdict[str, _StageCounts]


class SliCounter:
    def __init__(self, spec_of: Callable[[AnyRun], PipelineSpec]) -> None:
        self._spec_of = spec_of
        self._pipelines: defaultdict[str, _PipelineCounts] = defaultdict(lambda: defaultdict(_StageCounts))
        self._runs: defaultdict[str, int] = defaultdict(int)
        self._definitions: dict[str, tuple[_PipelineCounts, list[tuple[str, Effect]]]] = {}
        self._statuses: defaultdict[RunStatus, int] = defaultdict(int)
        self._completed = self._inputs = self._unpriced = 0
        self._calls = self._requests = 0
        self._lags: list[float] = []
        self._model_costs: defaultdict[str, float] = defaultdict(float)
        self._violations: Counter[str] = Counter()
        self._findings: list[Finding] = []

    def add(self, run: AnyRun, units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> None:
        status, deadline_at = run.status, run.deadline_at
        self._statuses[status] += 1
        if status in NEVER_STARTED:
            return
        stages, effects = self._definitions.get(run.definition) or self._load_definition(run)
        on_time = completed(run)
        self._runs[run.pipeline] += run.finished_at is not None
        self._completed += on_time

        longest: dict[str, float] = {}
        tried: set[str] | None = None
        for unit in units:
            started_at, finished_at, name = unit.started_at, unit.finished_at, unit.path
            if started_at is None or finished_at is None or ("/" in name and not is_stage(name)):
                continue
            name = unit.stage if "/" in name else name
            stage, size = stages[name], bisect_left(SIZE_EDGES, unit.input_bytes)
            seconds = finished_at - started_at + unit.spent
            if unit.status is StageStatus.SUCCEEDED:
                (stage.completed if on_time else stage.finished)[size].append(seconds)
                if stage.longest is not None:
                    longest[name] = max(seconds, longest.get(name, 0.0))
            elif unit.path in (tried := _tried(attempts) if tried is None else tried):
                stage.add_unsuccessful(unit, seconds, size)
            else:
                continue
            if run.retried_at is None or finished_at >= run.retried_at:  # A retry replaces the deadline.
                stage.time_left.append(deadline_at - finished_at)

        for name, stage in stages.items() if on_time else ():
            if stage.longest is not None:
                stage.longest.append(longest.get(name, 0.0))
        self._add_attempts(stages, attempts)
        for attempt, fingerprint in audits.leaks(units, attempts):
            self._add_finding(
                LEAK, run, attempt, f"was handed {fingerprint}, which this run had not validated"
            )
        for name, effect in effects:
            for attempt, what in audits.unsafe_effects(run, units, attempts, name, effect):
                self._add_finding(UNSAFE, run, attempt, what)
        for attempt, what in audits.unsafe_steps(units, attempts):
            self._add_finding(UNSAFE, run, attempt, what)

    def _load_definition(self, run: AnyRun) -> tuple[_PipelineCounts, list[tuple[str, Effect]]]:
        spec, stages = self._spec_of(run), self._pipelines[run.pipeline]
        if not stages:
            stages.update(
                {stage.name: _StageCounts(stage, must_finish(spec, stage)) for stage in spec.stages}
            )
        effects = [(stage.name, stage.effect) for stage in spec.stages if stage.effect is not None]
        self._definitions[run.definition] = stages, effects
        return stages, effects

    def _add_attempts(self, stages: _PipelineCounts, attempts: Sequence[AnyAttempt]) -> None:
        """Count a run's attempts. Retries repeat requests, so a unit counts its attempt with the most."""
        requests: dict[str, int] = {}
        replayed: dict[str, int] = {}
        for attempt in attempts:
            stage = stages[attempt.stage]
            self._inputs += len(attempt.inputs)
            if attempt.termination_lag is not None and attempt.status is not StageStatus.SUCCEEDED:
                self._lags.append(attempt.termination_lag)
            for call in attempt.calls:
                self._add_cost(stage, call)
            is_own = attempt.role is Role.MAIN and STEP_MARK not in attempt.path
            if is_own and attempt.began and attempt.finished_at is not None:
                is_try = int(attempt.status is not StageStatus.WAITING)
                stage.attempts += is_try
                stage.attempts_cut_off += attempt.status is StageStatus.TIMED_OUT
                made, first = calls_and_requests(attempt.calls) if attempt.calls else (is_try, is_try)
                self._calls += made
                first += (earlier := replayed.pop(attempt.path, 0))
                if first > requests.get(attempt.path, 0):
                    requests[attempt.path] = first
                # The next attempt replays this one's answers, so the calls that it makes are new requests.
                if attempt.status in _REPLAYED_AFTER and stage.spec and stage.spec.replays_calls:
                    answered = (c.count for c in attempt.calls if c.model and c.status == "SUCCEEDED")
                    replayed[attempt.path] = earlier + sum(answered)
        self._requests += sum(requests.values())

    def _add_cost(self, stage: _StageCounts, call: CallRecord) -> None:
        if call.cost_usd is not None:
            stage.cost = (stage.cost or 0.0) + call.cost_usd
            if call.model is not None:
                self._model_costs[call.model] += call.cost_usd
        elif call.status == "SUCCEEDED" and not call.tool:
            self._unpriced += call.count

    def _add_finding(self, sli: str, run: AnyRun, attempt: AnyAttempt, what: str) -> None:
        self._violations[sli] += 1
        if len(self._findings) < _MOST_FINDINGS:
            self._findings.append(Finding(sli, run.run_id, attempt.stage, what))

    def report(self, pipeline: str | None) -> Report:
        named = {
            f"{owner}/{name}" if len(self._pipelines) > 1 else name: (stage, self._runs[owner])
            for owner, stages in sorted(self._pipelines.items())
            for name, stage in stages.items()
        }
        runs, lags = sum(self._runs.values()), sorted(self._lags)
        latencies = {name: stage.latency() for name, (stage, _) in named.items()}
        left = {name: sorted(stage.time_left) for name, (stage, _) in named.items()}
        costs = {name: round(stage.cost, 8) for name, (stage, _) in named.items() if stage.cost is not None}
        total = round(sum(costs.values()), 8) if costs else None
        audited = bool(self._pipelines)
        return Report(
            pipeline=pipeline,
            runs=runs,
            runs_by_status={status.value: count for status, count in Counter(self._statuses).most_common()},
            end_to_end_completion_ratio=_ratio(self._completed, runs),
            stage_latency_seconds=latencies,
            stage_timeout_ratio={n: _ratio(s.timed_out, latencies[n].count) for n, (s, _) in named.items()},
            downstream_budget_preserved_seconds={
                name: TimeLeft(rounded(percentile(times, 0)), rounded(percentile(times, 0.5)))
                for name, times in left.items()
            },
            retry_amplification=_ratio(self._calls, self._requests),
            termination_lag_seconds=Lag(*(rounded(percentile(lags, share)) for share in (0.5, 0.99, 1))),
            partial_artifact_leak_ratio=self._violations[LEAK] / max(1, self._inputs) if audited else None,
            publisher_safety_violation=self._violations[UNSAFE] if audited else None,
            cost_usd=Cost(
                total,
                None if total is None else _ratio(total, runs),
                costs,
                {model: round(cost, 8) for model, cost in self._model_costs.items()},
                self._unpriced,
            ),
            stages={name: stage.summary(own_runs) for name, (stage, own_runs) in named.items()},
            findings=self._findings,
        )


def _tried(attempts: Sequence[AnyAttempt]) -> set[str]:
    """Return the paths of the units in or inside which an attempt began."""
    return {
        path for attempt in attempts if attempt.began for path in (attempt.path, *enclosing(attempt.path))
    }


def _ratio(part: float, whole: int) -> float | None:
    return part / whole if whole else None
