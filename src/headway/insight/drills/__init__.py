"""`drill` tests whether a pipeline's limits are safe to adopt.

`stand_ins` builds a scaled-down pipeline with one fault, and `trials` runs it on the real engine. The three
`*_checks` modules make observations, which `verdicts` turns into a verdict on each condition.
"""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from headway.core.program import Program
from headway.core.spec import Group
from headway.insight.drills import engine_checks
from headway.insight.drills.evidence_checks import EvidenceChecks
from headway.insight.drills.gate_checks import check_gates
from headway.insight.drills.stand_ins import Fault, Trial
from headway.insight.drills.trials import TrialResult, TrialRunner
from headway.insight.drills.verdicts import Drill, Observation, conditions_from
from headway.insight.evidence import HISTORY_RUNS, EvidenceOptions, load_evidence
from headway.insight.reporting import report
from headway.insight.sources import Progress, Source, no_progress
from headway.observability import telemetry
from headway.runtime.blocking import run_blocking
from headway.store import Store

__all__ = ["Drill", "drill"]

_RETRY_SLOWDOWN = 3.0


def drill(pipeline: Source, *, progress: Progress = no_progress, **options: Unpack[EvidenceOptions]) -> Drill:
    """Inject five faults into each stage, with stand-ins for all of them. History is only read."""
    program, opened, evidence = load_evidence(pipeline, **options)
    progress("Checking the evidence", 0, 1)
    history = report(
        program, since=options.get("since"), limit=options.get("limit") or HISTORY_RUNS, store=opened
    )
    observations = list(EvidenceChecks(program.graph, evidence, history).observations())
    trials = [
        Trial(stage.name, fault)
        for stage in program.spec.stages
        if not isinstance(stage.action, Group)
        for fault in Fault
    ]
    with tempfile.TemporaryDirectory(prefix="headway-drill-", ignore_cleanup_errors=True) as root:
        observations[:0] = run_blocking(_observe(program, opened, trials, Path(root), progress))
    conditions = conditions_from(observations)
    passed = all(condition.verdict != "fail" for condition in conditions.values())
    return Drill(program.spec.name, passed, conditions, len(trials), evidence.notes)


async def _observe(
    program: Program, store: Store, trials: list[Trial], root: Path, progress: Progress
) -> list[Observation]:
    telemetry.muted.set(True)
    runner = TrialRunner(root)

    played = await runner.play(program.graph, trials, partial(progress, "Injecting faults"))
    if again := [replace(one.trial, slowdown=_RETRY_SLOWDOWN) for one in played if _may_be_load(one)]:
        played = [one for one in played if not _may_be_load(one)]
        played += await runner.play(program.graph, again, partial(progress, "Repeating with more time"))
    progress("Trying the gates", 0, 1)
    gates = await check_gates(program, store, runner)
    faults = [fault for one in played for fault in engine_checks.failures_in(one)]
    return [*faults, *engine_checks.passes(played), *gates]


def _may_be_load(played: TrialResult) -> bool:
    """Return whether a busy machine could explain the result: it was late, or ended before its fault."""
    late = any(fault.condition in engine_checks.TIMED for fault in engine_checks.failures_in(played))
    return not played.injected or (late and not played.survivors)
