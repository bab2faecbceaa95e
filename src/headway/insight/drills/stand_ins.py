"""A pipeline in miniature: its own graph and policies, with time scaled down and a script for each stage."""

from __future__ import annotations

from collections import deque
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headway.core.graph import Graph
from headway.core.spec import BudgetTier, Command, Effect, FanOut, PipelineSpec, StageSpec

# Stages further from the fault add time, and nothing that nearer ones do not show.
_MOST_STAGES = 6
# In seconds, at a patience of 1. Scaled limits stop here, since processes take real time to start and die.
_DEADLINE, _GRACE, _LEAST_LIMIT, _LEAST_BUDGET, _JUST_IN_TIME = 2.5, 0.2, 0.25, 0.75, 0.12
_CRASH_DEADLINE = 20.0
_WITNESS = "drill-witness"


class Fault(StrEnum):
    HANG = "a hang"
    SLOW = "a slow reply"
    RATE_LIMIT = "a rate limit"
    CUT_OFF = "cut-off output"
    CRASH = "a runner crash"


class Trial(Struct, frozen=True):
    stage: str
    fault: Fault
    patience: float = 1.0
    """Stretches the miniature's time, for a busy machine."""

    def __str__(self) -> str:
        return f"{self.fault} in {self.stage}"


# Each stand-in keeps its own notes in the trial's folder, so the engine's journal is not the only witness.
_NOTES = """
echo "$HEADWAY_STAGE $HEADWAY_INDEX" >> calls
cat "$HEADWAY_IN"/* >> seen 2> /dev/null
linger() {
  (sleep "$HANG" & echo $! >> "pids.$HEADWAY_ATTEMPT.$HEADWAY_INDEX")
  : > struck
  sleep "$HANG" & wait
}
"""
_ANSWER = """printf '{"approved": true, "mark": "whole-%s."}' "$HEADWAY_RUN_ID" """
_FIRST = '[ "$HEADWAY_ATTEMPT" = 1 ]'
_FAULTS = {
    Fault.HANG: "trap '' TERM; linger",
    Fault.SLOW: f""": > struck
        nap=$(LC_ALL=C awk "BEGIN {{ t = $HEADWAY_TIMEOUT - $EARLY; print (t > 0.01 ? t : 0.01) }}")
        {_FIRST} && sleep "$nap" """,
    Fault.RATE_LIMIT: ": > struck; echo 'HTTP 429 Too Many Requests: rate limit exceeded' >&2; exit 1",
    Fault.CUT_OFF: f"""if {_FIRST}; then
        printf '{{"approved": true, "mark": "cut-%s."' "$HEADWAY_RUN_ID"; trap 'exit 0' TERM; linger; fi""",
    Fault.CRASH: f"if {_FIRST}; then trap '' TERM; linger; fi",
}
_NOTHING = Command(("true",))
_DID_NOT_HAPPEN = Command(("echo", '{"happened": false}'))


def miniature(graph: Graph, trial: Trial, folder: Path) -> PipelineSpec:
    patience, kept = trial.patience, _around(graph, trial.stage)
    scale = _DEADLINE * patience / graph.spec.deadline
    stages = []
    for name, node in graph.nodes.items():
        if name in kept:
            stand_in = _stand_in(node.spec, tuple(need for need in node.needs if need in kept), kept, scale)
            stand_in = replace(stand_in, reserve=max(node.reserve * scale, _LEAST_LIMIT * patience))
            stages.append(_with_fault(stand_in, node.spec, trial, scale) if name == trial.stage else stand_in)
    if not graph.nodes[trial.stage].dependents and _WITNESS not in kept:
        stages.append(StageSpec(_WITNESS, _script(), (trial.stage,), reserve=_LEAST_LIMIT * patience))

    held = sum(max(stage.reserve or 0.0, stage.min_attempt) + _GRACE * patience for stage in stages)
    least = _CRASH_DEADLINE if trial.fault is Fault.CRASH else _DEADLINE
    deadline = max(least * patience, held + _LEAST_LIMIT * patience)
    variables = {"HANG": f"{deadline + 2 * patience:.2f}", "EARLY": f"{_JUST_IN_TIME * patience:.2f}"}
    return PipelineSpec(
        graph.spec.name,
        deadline,
        tuple(replace(stage, env=variables) for stage in stages),
        str(folder),
        grace=_GRACE * patience,
        retry_quota=graph.spec.retry_quota,
    )


def _around(graph: Graph, stage: str) -> set[str]:
    kept, queue = {stage}, deque([stage])
    while queue:
        node = graph.nodes[queue.popleft()]
        for name in (*node.dependents[:3], *node.needs, *node.dependents[3:]):
            if name not in kept and len(kept) < _MOST_STAGES:
                kept.add(name)
                queue.append(name)
    return kept


def _script(fault: str = "") -> Command:
    return Command(("sh", "-c", f"{_NOTES}{fault}\n{_ANSWER}"))


def _stand_in(stage: StageSpec, needs: tuple[str, ...], kept: set[str], scale: float) -> StageSpec:
    """Built up from nothing, so that no command, function or model of the real stage can come along."""
    policy, fan_out, effect = stage.retry, stage.fan_out, stage.effect
    return StageSpec(
        stage.name,
        _script(),
        needs,
        optional=stage.optional,
        always=stage.always,
        retry=replace(policy, base=policy.base * scale, cap=policy.cap * scale),
        reset=stage.reset and _NOTHING,
        fan_out=fan_out and FanOut(items=(0, 1), strategy=fan_out.strategy, quorum=min(fan_out.quorum, 2)),
        effect=effect
        and Effect(
            idempotent=effect.idempotent,
            reconcile=effect.reconcile and _DID_NOT_HAPPEN,
            settle=min(effect.settle * scale, _LEAST_LIMIT),
            compensate=effect.compensate and _NOTHING,
            compensate_in_doubt=effect.compensate_in_doubt,
            approved_by=effect.approved_by if effect.approved_by in kept else None,
        ),
    )


def _with_fault(stand_in: StageSpec, real: StageSpec, trial: Trial, scale: float) -> StageSpec:
    faulty = replace(stand_in, action=_script(_FAULTS[trial.fault]))
    if trial.fault is Fault.CRASH:  # It must still be running when its runner is killed.
        return replace(faulty, budget=(BudgetTier(_CRASH_DEADLINE / 2 * trial.patience),) * bool(real.budget))

    def scaled(seconds: float | None, least: float = _LEAST_LIMIT) -> float | None:
        return seconds and max(seconds * scale, least * trial.patience)

    budget = scaled(max((tier.seconds for tier in real.budget), default=None), _LEAST_BUDGET)
    return replace(
        faulty,
        budget=(BudgetTier(budget),) if budget else (),
        attempt_timeout=scaled(real.attempt_timeout),
        idle_timeout=None if trial.fault is Fault.SLOW else scaled(real.idle_timeout),
        min_attempt=real.min_attempt * scale,
    )
