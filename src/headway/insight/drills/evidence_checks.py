"""Checks a pipeline's limits against the recorded durations and calls of its stages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf, sqrt

from headway.core import ledger
from headway.core.graph import Graph, Kind, Node
from headway.core.nesting import around
from headway.core.quantities import format_duration, format_size
from headway.core.spec import Prompt, StageSpec
from headway.insight.draws import Distribution
from headway.insight.drills.verdicts import Observation
from headway.insight.evidence import LEAST_SAMPLES, Evidence
from headway.insight.latency import SIZE_EDGES, latency_of_samples
from headway.insight.limits import without_limits
from headway.insight.samples import SizeClass, duration_at, split_at
from headway.insight.search import waits_for_others
from headway.insight.sli_counter import LEAK, completed, must_finish
from headway.insight.slis import Report
from headway.insight.timeouts import can_retry, unknown_beyond
from headway.insight.world import SampledWorld, runs_within
from headway.views.phrasing import listed

_SIMULATED_ATTEMPTS = 15_000
_NOTABLE_CHANGE = 0.005
# An attempt that was cut off at its limit is recorded a moment short of it.
_AT_THE_LIMIT = 0.98

_Late = tuple[float, str]
"""This is a late instant, with the slow stage that causes it."""


class EvidenceChecks:
    def __init__(self, graph: Graph, evidence: Evidence, history: Report) -> None:
        self._graph, self._evidence, self._history = graph, evidence, history
        self._usual = evidence.usual_seconds(graph)
        self._usual_starts: dict[str, float] = {}
        self._plan_usual("", 0.0)

    def _plan_usual(self, group: str, first_start: float) -> None:
        ends: dict[str, float] = {}
        for name, node in self._graph.members(group).items():
            start = self._usual_starts[name] = max((ends[need] for need in node.needs), default=first_start)
            ends[name] = self._end(node, start, self._usual[name], self._usual_starts)
            self._plan_usual(name, start)

    def observations(self) -> Iterator[Observation]:
        yield from self._check_normal_runs()
        yield from self._check_stopping()
        yield from self._check_reserves()
        yield from self._check_calls()
        for found in self._history.findings:
            if found.sli == LEAK:
                yield Observation(
                    "no_partial_leak", "fail", f"In run {found.run_id}, {found.stage} {found.what}."
                )

    def _ends_by(self, node: Node, starts: Mapping[str, float]) -> float:
        """Return the latest end of a stage, given when the groups around it start."""
        if (group := self._graph.nodes.get(node.spec.group)) is None:
            return self._graph.spec.deadline - node.reserved_downstream - self._graph.grace
        return self._end(group, starts[group.spec.name], inf, starts) - node.reserved_downstream

    def _end(self, node: Node, start: float, seconds: float, starts: Mapping[str, float]) -> float:
        budget = max((tier.seconds for tier in node.spec.budget), default=inf)
        return max(start, min(start + min(seconds, budget), self._ends_by(node, starts)))

    def _check_normal_runs(self) -> Iterator[Observation]:
        gain = 0.0
        if not self._evidence.stages_with_fewer_than(1):
            world, runs = (
                SampledWorld(self._evidence),
                runs_within(self._graph.spec, self._evidence, _SIMULATED_ATTEMPTS),
            )
            limited, bare = (
                [completed(state.run) for state in world.play(graph, runs, 0)]
                for graph in (self._graph, without_limits(self._graph.spec))
            )
            won, differing = sum(limited) - sum(bare), sum(a != b for a, b in zip(limited, bare, strict=True))
            gain = won / runs if abs(won) > max(_NOTABLE_CHANGE * runs, 3 * sqrt(differing)) else 0.0
            what = (
                f"{sum(limited) / runs:.1%} of runs complete, and "
                f"{sum(bare) / runs:.1%} with no stage limits."
            )
            yield Observation("normal_runs_fit", "fail" if gain < 0 else "pass", what)
        remarks = [found for node in self._graph.nodes.values() for found in self._check_p95(node, gain > 0)]
        yield from remarks
        if scarce := self._evidence.stages_with_fewer_than(LEAST_SAMPLES):
            what = (
                f"Under {LEAST_SAMPLES} attempts are known of {listed(scarce)}. Run more, or add --latencies."
            )
            yield Observation("normal_runs_fit", "unknown", what)
        elif not remarks:
            yield Observation("normal_runs_fit", "pass", "Each stage's p95 is within all of its limits.")

    def _check_p95(self, node: Node, limits_help: bool) -> Iterator[Observation]:
        """Yield an observation for each size class whose p95 is unknown or over one of its limits."""
        stage, samples = node.spec, self._evidence.samples.get(node.spec.name, [])
        edges = sorted({*SIZE_EDGES, *(t.up_to_bytes for t in stage.budget if t.up_to_bytes is not None)})
        by_size = split_at(SizeClass(None, samples), edges) if samples else []
        for own in (part.samples for part in by_size):
            size = max(sample.input_bytes or 0 for sample in own)
            limit = min(
                ledger.budget_of(stage, size),
                self._ends_by(node, self._usual_starts) - self._usual_starts[stage.name],
            )
            timeout, p95 = stage.attempt_timeout or inf, duration_at(own, 0.95)
            is_bound = "p95" in latency_of_samples(own).at_least
            reach = p95 / _AT_THE_LIMIT if is_bound else p95
            inputs = f" on inputs up to {format_size(size)}" * (len(by_size) > 1)
            said = f"{stage.name}: its p95{inputs} is {'over ' * is_bound}{format_duration(p95)}"
            # Cut-off attempts count as hangs, which favours a timeout unfairly if they were nearly done.
            on_purpose = limits_help and can_retry(stage) and not unknown_beyond(Distribution(own))
            if reach > min(limit, timeout) and not (on_purpose and timeout < limit):
                what = f"{said}, and its limit is {format_duration(min(limit, timeout))}."
                yield Observation("normal_runs_fit", "fail", what)
            elif is_bound:
                yield Observation("normal_runs_fit", "unknown", f"{said}: too many were cut off to say more.")
            elif reach > timeout:
                what = (
                    f"{said}, past its attempt_timeout of {format_duration(timeout)}. That is allowed only "
                    "because cutting off and retrying completes more runs."
                )
                yield Observation("normal_runs_fit", "pass", what)

    def _check_stopping(self) -> Iterator[Observation]:
        for stage in self._graph.spec.stages:
            if stage.isolation == "task":
                what = (
                    f'{stage.name} cannot be stopped by force, as it is a task. Give it isolation "process".'
                )
                yield Observation("stops_on_time", "fail", what)
        if (lag := self._history.termination_lag_seconds.max) is not None:
            grace = self._graph.grace
            what = f"In history, stopping took up to {format_duration(lag)}, of {format_duration(grace)}."
            yield Observation("stops_on_time", "fail" if lag > grace else "pass", what)

    def _check_reserves(self) -> Iterator[Observation]:
        """Check the time left to each stage when one before it takes all it may, and others their usual."""
        graph = self._graph
        yield from self._check_group("", None, {}, {})
        if unseen := [
            name
            for name in self._evidence.stages_with_fewer_than(1)
            if waits_for_others(graph, graph.nodes[name].spec)
        ]:
            yield Observation(
                "downstream_reserved", "pass", f"Not checked: the usual time of {listed(unseen)}."
            )

    def _check_group(
        self, group: str, first: _Late | None, starts: dict[str, float], latest: dict[str, _Late]
    ) -> Iterator[Observation]:
        """Fill in the latest starts and ends of a group's stages. `first` is its own start, if late."""
        for name, node in self._graph.members(group).items():
            stage, usual = node.spec, self._usual[name]
            late = max((latest[need] for need in node.needs), default=first)
            starts[name] = self._usual_starts[name] if late is None else late[0]
            yield from self._check_group(name, late, starts, latest)
            if node.kinds == (Kind.GROUP,):
                latest[name] = max(latest[member] for member in self._graph.members(name))
                continue
            latest[name] = (
                self._end(node, self._usual_starts[name], _longest(stage), self._usual_starts),
                name,
            )
            if late is None:
                continue
            start, slow = late
            latest[name] = max(latest[name], (self._end(node, start, usual, starts), slow))
            left = self._ends_by(node, starts) - start
            wanted = max(node.reserve, usual if must_finish(self._graph.spec, stage) else 0.0)
            if left < wanted - 1e-6 and not any(each.optional for each in around(self._graph.spec, stage)):
                what = (
                    f"After a slow {slow}, {name} is left {format_duration(left)}, and usually takes "
                    f"{format_duration(usual)}. Give it that as its reserve, or {slow} a smaller budget."
                )
                yield Observation("downstream_reserved", "fail", what)

    def _check_calls(self) -> Iterator[Observation]:
        stages, invisible = self._graph.spec.stages, []
        redos = sum(s.effect.on_reject.times for s in stages if s.effect and s.effect.on_reject)
        for stage in (each for each in stages if each.name in self._evidence.samples):
            allowed = (stage.retry.attempts + stage.gate.repairs) * max(1, len(stage.models)) * (1 + redos)
            most = self._evidence.most_calls_per_request.get(stage.name, 0.0)
            if most > allowed:
                what = f"In history, {stage.name} made {most:g} calls for a request; {allowed} are allowed."
                yield Observation("amplification_measured", "fail", what)
            is_ours = isinstance(stage.action, Prompt) and not any(entry.agent for entry in stage.models)
            if not is_ours and not most:
                invisible.append(stage.name)
        if invisible:
            what = (
                f"No calls are recorded for {listed(invisible)}. If they make any, use headway.govern or "
                "@headway.retry, or append to $HEADWAY_USAGE."
            )
            yield Observation("amplification_measured", "unknown", what)


def _longest(stage: StageSpec) -> float:
    """Return the longest that a stage's timeout and retry policy let it take."""
    if stage.attempt_timeout is None or stage.fan_out is not None or stage.loop is not None:
        return inf
    tries = stage.retry.attempts + stage.gate.repairs
    return tries * stage.attempt_timeout + (stage.retry.attempts - 1) * stage.retry.cap
