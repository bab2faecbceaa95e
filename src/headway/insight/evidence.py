"""Collects what is known of a pipeline's stages, from its history and from latency files."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import ceil, prod
from pathlib import Path
from statistics import fmean, median
from typing import TypeAlias, TypedDict, Unpack

from msgspec import Struct

from headway.authoring.row_files import read_rows
from headway.core.errors import UsageError
from headway.core.explain import no_such_stage
from headway.core.graph import Graph
from headway.core.nesting import around, is_used
from headway.core.paths import Addressed, address, is_stage
from headway.core.program import Program
from headway.core.spec import HUMAN, INPUT, MAX_ITEMS, Group, PipelineSpec, StageSpec, Wait
from headway.core.status import Role, StageStatus
from headway.engines.row_copies import path_of_file
from headway.insight import sources
from headway.insight.conditions import Conditions
from headway.insight.latency_files import read_latencies
from headway.insight.samples import Sample, duration_at
from headway.insight.sli_counter import calls_and_requests
from headway.insight.sources import Home, Since, Source, StoreLike
from headway.store import Store
from headway.store.history import AttemptFacts, UnitFacts, read_history

EVERY_STAGE = "*"
LEAST_SAMPLES = 20
"""Fewer samples than this give no meaningful p95."""
HISTORY_RUNS = 2_000
"""Older runs say little about how a stage behaves now."""
_MOST_SAMPLES = 20_000
_CUT_OFF = (StageStatus.TIMED_OUT, StageStatus.CANCELLED)
_ENDED = (StageStatus.SUCCEEDED, StageStatus.FAILED, StageStatus.REJECTED, *_CUT_OFF)

LatencyFiles: TypeAlias = "Mapping[str, str | os.PathLike[str]] | str | os.PathLike[str] | None"


class Evidence(Struct):
    samples: dict[str, list[Sample]]
    """Each stage's samples are listed oldest first. Stages that use the same file share one list.

    A group has no entry, nor does a stage without samples that history shows to be always skipped.
    """
    conditions: Conditions
    runs: int = 0
    """This many runs were read from history."""
    item_counts: dict[str, list[int]] = {}
    approval_rates: dict[str, float] = {}
    most_calls_per_request: dict[str, float] = {}
    """For each stage that records its calls, this is the highest ratio in any one run."""
    notes: list[str] = []
    """Each note tells the user of an assumption that had to be made."""

    def stages_with_fewer_than(self, count: int) -> list[str]:
        return [name for name, samples in self.samples.items() if len(samples) < count]

    def distinct_samples(self) -> list[list[Sample]]:
        return list({id(samples): samples for samples in self.samples.values()}.values())

    def usual_seconds(self, graph: Graph) -> dict[str, float]:
        """Return how long each stage usually takes if it runs, or 0 if unknown. The run's is under ""."""
        usual: dict[str, float] = {}

        def longest_chain(group: str) -> float:
            ends: dict[str, float] = {}
            for name, node in graph.members(group).items():
                once = duration_at(self.samples[name], 0.5) if name in self.samples else longest_chain(name)
                usual[name] = once * self.conditions.mean_rounds(node.spec) * self._turns(node.spec)
                start = max((ends[need] for need in node.needs), default=0.0)
                ends[name] = start + usual[name] * self._share_of_all(node.spec)
            return max(ends.values(), default=0.0)

        usual[""] = longest_chain("")
        return usual

    def times_run(self, spec: PipelineSpec, name: str) -> float:
        """Return how many first attempts a stage makes in a run, on average."""
        return prod(
            fmean(self.item_counts.get(stage.name, [1]))
            * self.conditions.share_run(stage)
            * self.conditions.mean_rounds(stage)
            for stage in around(spec, spec.by_name[name])
        )

    def _share_of_all(self, stage: StageSpec) -> float:
        return 1.0 if stage.fan_out and stage.fan_out.filters else self.conditions.share_run(stage)

    def _turns(self, stage: StageSpec) -> int:
        """Return how many times a fan-out fills its `concurrency`."""
        if (fan_out := stage.fan_out) is None:
            return 1
        wanted = median(self.item_counts[stage.name]) * (
            self.conditions.share_run(stage) if fan_out.filters else 1
        )
        return ceil((fan_out.quorum if fan_out.strategy == "quorum" else wanted) / fan_out.concurrency)

    def half(self, start: int) -> Evidence:
        """Return every second sample from `start`, so that both halves span the whole period."""
        parts = {id(samples): samples[start::2] for samples in self.distinct_samples()}
        own = {name: parts[id(samples)] for name, samples in self.samples.items()}
        return Evidence(own, self.conditions, self.runs, self.item_counts, self.approval_rates)


class EvidenceOptions(TypedDict, total=False):
    """The keyword arguments that `simulate`, `advise` and `drill` pass on to `load_evidence`."""

    latencies: LatencyFiles
    items: Mapping[str, int] | None
    since: Since
    limit: int | None
    home: Home
    store: StoreLike


def load_evidence(pipeline: Source, **options: Unpack[EvidenceOptions]) -> tuple[Program, Store, Evidence]:
    """Load a pipeline, open its store and read its samples. A latency file replaces its stage's history."""
    if unknown := options.keys() - EvidenceOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    program = sources.program_of(pipeline)
    store = sources.store_of(pipeline, options.get("home"), options.get("store"))
    spec, source = program.spec, sources.source_of_history(program)
    since, limit = sources.instant_of(options.get("since")), options.get("limit")
    from_files = _read_files(spec, options.get("latencies"))
    evidence = Evidence({stage.name: [] for stage in _acting(spec)}, Conditions(program.graph))
    verdicts: defaultdict[str, list[bool]] = defaultdict(list)
    runs = read_history(store.db, spec.name, since=since, limit=limit or HISTORY_RUNS, source=source)
    for run, units, attempts in runs:
        evidence.runs += 1
        evidence.conditions.add_run(units)
        wholes = {unit.path: unit for unit in units if is_stage(unit.path) and unit.stage in spec.by_name}
        for attempt in sorted(attempts, key=lambda attempt: (attempt.started_at, attempt.sequence))[::-1]:
            whole, own = wholes.get(address(attempt.path).whole), evidence.samples.get(attempt.stage)
            if whole is not None and own is not None and len(own) < _MOST_SAMPLES:
                own += _samples_of(attempt, whole)
        if run.retried_at is None:
            _update_most_calls(evidence.most_calls_per_request, attempts)
        for unit in wholes.values():
            verdicts[unit.stage] += (verdict.approved for verdict in unit.approval.verdicts)
            if unit.fan_out.count is not None:
                evidence.item_counts.setdefault(unit.stage, []).append(unit.fan_out.count)
    for samples in evidence.samples.values():
        samples.reverse()
    evidence.samples.update(from_files)
    for name in evidence.stages_with_fewer_than(LEAST_SAMPLES):
        if evidence.conditions.never_runs(spec.by_name[name]):
            del evidence.samples[name]
    evidence.approval_rates = {name: sum(given) / len(given) for name, given in verdicts.items() if given}
    _add_assumptions(evidence, spec, options.get("items") or {})
    return program, store, evidence


def _acting(spec: PipelineSpec) -> list[StageSpec]:
    return [stage for stage in spec.stages if not isinstance(stage.action, Group)]


def _samples_of(attempt: AttemptFacts, stage_unit: UnitFacts) -> list[Sample]:
    ran = attempt.role is Role.MAIN and attempt.began and attempt.status in _ENDED
    if not ran or attempt.finished_at is None:
        return []
    cut_off = attempt.status in _CUT_OFF
    lag = attempt.termination_lag if cut_off else None
    seconds = max(0.0, attempt.finished_at - attempt.started_at - (lag or 0.0))
    failure = None if cut_off else attempt.failure
    return [Sample(seconds, cut_off, failure, stage_unit.input_bytes, attempt.calls, lag)]


def _update_most_calls(most: dict[str, float], attempts: Sequence[AttemptFacts]) -> None:
    totals: dict[str, tuple[int, int]] = {}
    for attempt in attempts:
        if attempt.calls and attempt.role is Role.MAIN:
            calls, requests = totals.get(attempt.path, (0, 0))
            made, first = calls_and_requests(attempt.calls)
            totals[attempt.path] = calls + made, max(requests, first)
    for path, (calls, requests) in totals.items():
        stage = Addressed(path).stage
        most[stage] = max(most.get(stage, 0.0), calls / requests)


def _read_files(spec: PipelineSpec, latencies: LatencyFiles) -> dict[str, list[Sample]]:
    files = {EVERY_STAGE: latencies} if isinstance(latencies, str | os.PathLike) else latencies or {}
    names = [stage.name for stage in _acting(spec)]
    for name in files:
        if name != EVERY_STAGE and (members := spec.members(name)):
            raise UsageError(f'latencies: "{name}" is a group. Name its stages, such as "{members[0].name}".')
        if name != EVERY_STAGE and name not in names:
            raise UsageError(f"latencies: {no_such_stage(name, spec)}")
    paths = {name: Path(file).expanduser() for name, file in files.items()}
    read = {path: read_latencies(path) for path in dict.fromkeys(paths.values())}
    return {name: read[path] for name in names if (path := paths.get(name) or paths.get(EVERY_STAGE))}


def _add_assumptions(evidence: Evidence, spec: PipelineSpec, items: Mapping[str, int]) -> None:
    stages = {stage.name: stage for stage in spec.stages}
    for name, count in items.items():
        if name not in stages:
            raise UsageError(f"items: {no_such_stage(name, spec)}")
        if stages[name].fan_out is None or not 0 <= count <= MAX_ITEMS:
            raise UsageError(f'items: "{name}" must be a stage with for_each, and have 0 to {MAX_ITEMS:,}.')
    evidence.notes += evidence.conditions.notes()
    for name, stage in stages.items():
        if stage.fan_out is not None:
            evidence.item_counts[name] = (
                [items[name]] if name in items else _item_counts(evidence, spec, stage)
            )
        if isinstance(stage.action, Wait):
            evidence.samples[name] = [Sample(0.0)] * LEAST_SAMPLES
            evidence.notes.append(f"The person who answers {name} is taken to do so at once.")
        if stage.effect is not None and stage.effect.approved_by == HUMAN:
            evidence.notes.append(f"The person who approves {name} is taken to answer at once.")


def _item_counts(evidence: Evidence, spec: PipelineSpec, stage: StageSpec) -> list[int]:
    fan_out = stage.fan_out
    assert fan_out is not None
    if fan_out.source is None and not fan_out.file:
        return [len(fan_out.items)]
    if stage.name in evidence.item_counts:
        return evidence.item_counts[stage.name]
    if fan_out.file:
        with suppress(UsageError):  # The file may not be there yet, or may be a required input.
            return [sum(1 for _ in read_rows(path_of_file(spec, fan_out, {}), fan_out.columns))]
    is_input = fan_out.source == INPUT and fan_out.path and not is_used(spec, stage)
    declared = spec.inputs.get(fan_out.path[0]) if is_input else None
    if declared is not None and isinstance(declared.default, list):
        return [len(declared.default)]
    count = max(fan_out.concurrency, fan_out.quorum)
    evidence.notes.append(f"{stage.name} is taken to have {count} items. Say with: --items {stage.name}=N")
    return [count]
