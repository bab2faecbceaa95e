"""`advise` recommends limits that let more runs complete, and says how far to trust them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Unpack

from msgspec.structs import replace

from headway.core.graph import Graph, Kind
from headway.core.quantities import format_duration, format_size
from headway.insight import timeouts
from headway.insight.advice import Advice, Comparison, Estimate, StageAdvice
from headway.insight.evidence import LEAST_SAMPLES, Evidence, EvidenceOptions, load_evidence
from headway.insight.latency import latency_of_samples
from headway.insight.limits import Limits, with_stages
from headway.insight.rewriting import Rewrite
from headway.insight.samples import comes_in_bursts
from headway.insight.saving import check_writable
from headway.insight.search import MOST_TRIALS, Search, hides_durations, is_advised, waits_for_others
from headway.insight.simulation import measure
from headway.insight.sli_counter import must_finish
from headway.insight.slis import Report
from headway.insight.sources import Progress, Source, no_progress
from headway.insight.survival import wilson_interval
from headway.insight.world import SampledWorld, runs_within
from headway.views.phrasing import listed

# A trial simulates this many attempts. Work is bounded by count, not time, so a seed repeats exactly.
_TRIAL_ATTEMPTS = 7_500
_JUDGED_ATTEMPTS = 20_000
_EVALUATION_STEPS = 8
_NOISE = 0.005
_NOTABLE_CALLS = 0.03


def advise(
    pipeline: Source,
    *,
    seed: int = 0,
    write: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
    **options: Unpack[EvidenceOptions],
) -> Advice:
    """Recommend `budget`, `attempt_timeout` and `reserve`. `write` saves a YAML pipeline with them in it."""
    program, _, evidence = load_evidence(pipeline, **options)
    rewrite = None if write is None else Rewrite(program, check_writable(write, options.get("latencies")))
    if scarce := evidence.stages_with_fewer_than(LEAST_SAMPLES):
        counts = listed([f"{name} has {len(evidence.samples[name])}" for name in scarce])
        note = (
            f"Too little data to recommend anything: each stage needs {LEAST_SAMPLES} attempts, and "
            f"{counts}. Run the pipeline more, or add --latencies STAGE=FILE.csv."
        )
        return Advice(program.spec.name, False, False, {}, None, None, [note])
    advice = _Adviser(program.graph, evidence, seed, progress).advice()
    if rewrite is not None:
        limits = {name: stage.recommended for name, stage in advice.stages.items()}
        advice.notes += rewrite.save(limits, has_history=evidence.runs > 0)
    return advice


class _Adviser:
    def __init__(self, graph: Graph, evidence: Evidence, seed: int, progress: Progress) -> None:
        self._graph, self._evidence, self._seed, self._progress = graph, evidence, seed, progress
        self._steps = 0
        self._phase = "Fitting"

    def advice(self) -> Advice:
        graph, evidence = self._graph, self._evidence
        advised, halves = self._fit(evidence), [evidence.half(0), evidence.half(1)]
        fitted = [graph if advised is graph else self._fit(half) for half in halves]
        self._phase, self._steps = "Judging", 3 * MOST_TRIALS
        unseen = [SampledWorld(half) for half in reversed(halves)]
        held_out = self._compare(fitted, unseen)
        notes = []
        world = SampledWorld(evidence)
        if hides_durations(graph, world):
            notes.append(
                "The current limits hide how long attempts need, so they are raised, gain or no gain."
            )
        elif held_out.after.completion < held_out.before.completion - _NOISE:
            notes.append(
                "Other limits did worse on attempts that they were not fitted to "
                f"({held_out.after.completion:.1%} against {held_out.before.completion:.1%}), "
                "so the current ones stay."
            )
            advised, held_out = graph, Comparison(held_out.before, held_out.before, 0.0)
        elif advised is graph:
            notes.append("No other limits did better than the current ones.")
        elif held_out.after.completion < held_out.before.completion + _NOISE:
            notes.append("These limits gain nothing on the attempts seen. They only bound a hang.")
        in_order = self._compare([advised], [SampledWorld(evidence, in_order=True)])
        if abs(in_order.extra_calls_ratio - held_out.extra_calls_ratio) > _NOTABLE_CALLS:
            notes.append(
                "The held-out figures are of limits fitted on half of the attempts, which differ from those "
                f"shown. The limits shown make {in_order.extra_calls_ratio:+.1%} calls."
            )
        stages = self._stages(advised, world)
        notes += [*_cautions(advised, world, stages, held_out, in_order), *evidence.notes]
        self._progress(self._phase, 1, 1)
        changed = any(stage.current != stage.recommended for stage in stages.values())
        return Advice(graph.spec.name, True, changed, stages, held_out, in_order, notes)

    def _step(self) -> None:
        self._steps += 1
        self._progress(self._phase, self._steps, 3 * MOST_TRIALS + _EVALUATION_STEPS + 1)

    def _fit(self, evidence: Evidence) -> Graph:
        runs = runs_within(self._graph.spec, evidence, _TRIAL_ATTEMPTS)
        return Search(self._graph, evidence, runs, self._seed, self._step).best()

    def _measure(self, graph: Graph, world: SampledWorld, attempts: int = _JUDGED_ATTEMPTS) -> Report:
        found = measure(graph, world, runs_within(graph.spec, self._evidence, attempts), self._seed + 1)
        self._step()
        return found

    def _compare(self, advised: Sequence[Graph], worlds: Sequence[SampledWorld]) -> Comparison:
        before = after = self._estimate([self._measure(self._graph, world) for world in worlds])
        if any(graph is not self._graph for graph in advised):
            after = self._estimate(list(map(self._measure, advised, worlds)))
        return Comparison(before, after, after.retry_amplification / before.retry_amplification - 1)

    def _estimate(self, reports: Sequence[Report]) -> Estimate:
        """Average the reports. The interval is as wide as for the runs that the recorded attempts make up."""
        evidence, drawn = self._evidence, Counter[int]()
        for name, samples in evidence.samples.items():
            drawn[id(samples)] += max(1, round(evidence.times_run(self._graph.spec, name)))
        seen = min(len(samples) / drawn[id(samples)] for samples in evidence.samples.values())
        ratio = fmean(report.end_to_end_completion_ratio or 0.0 for report in reports)
        low, high = wilson_interval(ratio, 1 / (1 / seen + 1 / sum(report.runs for report in reports)))
        return Estimate(ratio, low, high, fmean(report.retry_amplification or 1.0 for report in reports))

    def _stages(self, advised: Graph, world: SampledWorld) -> dict[str, StageAdvice]:
        curves = {}
        for label, graph in (("current", self._graph), ("recommended", advised)):
            lifted = {
                name: replace(node.spec, budget=(), reserve=node.reserve)
                for name, node in graph.nodes.items()
                if must_finish(graph.spec, node.spec)
            }
            curves[label] = self._measure(with_stages(graph.spec, lifted), world, _TRIAL_ATTEMPTS).stages
        sources = self._evidence.distinct_samples()
        seen = {id(own): (latency_of_samples(own), comes_in_bursts(own)) for own in sources}
        of_group = latency_of_samples([]), False
        return {
            stage.name: StageAdvice(
                Limits.of(stage),
                Limits.of(advised.nodes[stage.name].spec),
                *seen.get(id(self._evidence.samples.get(stage.name)), of_group),
                {label: own[stage.name].completion_by_budget for label, own in curves.items()},
            )
            for stage in self._graph.spec.stages
            if is_advised(self._graph.spec, self._evidence, stage)
        }


def _cautions(
    advised: Graph,
    world: SampledWorld,
    stages: dict[str, StageAdvice],
    held_out: Comparison,
    in_order: Comparison,
) -> Iterator[str]:
    if bursty := [name for name, stage in stages.items() if stage.bursts]:
        yield (
            f"Slow or failed attempts come in bursts ({listed(bursty)}), so retrying helps less. With "
            f"attempts kept in order, {in_order.after.completion:.1%} of runs complete under these limits."
        )
    if used := [stage.name for stage in advised.spec.stages if stage.used and stage.name in stages]:
        yield f"The stages inside {listed(used)} are left as they are. Run advise on their own pipeline."
    for name, draws in ((name, draws) for name, draws in world.draws.items() if name in stages):
        latency = stages[name].latency_seconds
        if cut := max(map(timeouts.unknown_beyond, draws.classes)):
            yield (
                f"{name}: {latency.cut_off:,} of {latency.count:,} attempts were cut off, at up to "
                f"{format_duration(cut)}. That is a lower bound: they are counted as never finishing, and "
                "may only have needed longer. Run with a higher limit, then advise again."
            )
        if draws.edges:
            yield f"{name}: input size matters, with a step at {listed(list(map(format_size, draws.edges)))}."
    usual, nodes = world.evidence.usual_seconds(advised), [advised.nodes[name] for name in stages]
    short = [
        node.spec.name
        for node in nodes
        if waits_for_others(advised, node.spec) and must_finish(advised.spec, node.spec)
        if node.kinds != (Kind.GROUP,) and node.reserve < usual[node.spec.name]
    ]
    if short and any(stage.current != stage.recommended for stage in stages.values()):
        yield (
            f"Reserving the usual time of {listed(short)} would cost completion, so less is reserved, and "
            "drill may fail downstream_reserved. Follow drill: lengthen the deadline, and advise again."
        )
    if held_out.after.completion < 0.9:
        yield (
            "Limits alone leave many runs incomplete. Look at the failures, the retry policy and the "
            f"deadline ({format_duration(advised.spec.deadline)}) with: headway simulate"
        )
