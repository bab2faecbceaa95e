"""Builds a scaled-down pipeline: the same graph and policies, with a shell script for each stage."""

from __future__ import annotations

from collections import deque
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headway.core.graph import Graph
from headway.core.paths import enclosing
from headway.core.spec import (
    BudgetTier,
    Command,
    Effect,
    Expression,
    FanOut,
    Group,
    Loop,
    PipelineSpec,
    StageSpec,
)

# Only the stages nearest to the fault are kept. The rest would add time and show nothing new.
_MOST_STAGES = 6
# These are seconds, times `slowdown`. Limits shrink no further, since processes take time to start and die.
_DEADLINE, _GRACE, _LEAST_LIMIT, _LEAST_BUDGET, _JUST_IN_TIME = 2.5, 0.2, 0.25, 0.75, 0.12
_CRASH_DEADLINE = 20.0
_CONSUMER = "drill-witness"


class Fault(StrEnum):
    HANG = "a hang"
    SLOW = "a slow reply"
    RATE_LIMIT = "a rate limit"
    CUT_OFF = "cut-off output"
    CRASH = "a runner crash"


class Trial(Struct, frozen=True):
    stage: str
    fault: Fault
    slowdown: float = 1.0
    """Every time limit is multiplied by this, which helps on a busy machine."""

    def __str__(self) -> str:
        return f"{self.fault} in {self.stage}"


# Each stand-in writes what it saw to the trial's folder, so the checks need not trust the engine's journal.
_PRELUDE = """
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


def scaled_pipeline(graph: Graph, trial: Trial, folder: Path) -> PipelineSpec:
    slowdown, kept = trial.slowdown, _nearest_stages(graph, trial.stage)
    scale = _DEADLINE * slowdown / graph.spec.deadline
    groups = list(enclosing(trial.stage))
    batch = next((name for name in (trial.stage, *groups) if graph.nodes[name].spec.fan_out), None)
    stages = []
    for name, node in ((name, graph.nodes[name]) for name in graph.spec.by_name if name in kept):
        stand_in = _stand_in(node.spec, tuple(need for need in node.needs if need in kept), kept, scale)
        stand_in = replace(stand_in, reserve=max(node.reserve * scale, _LEAST_LIMIT * slowdown))
        if name in groups:
            stand_in = _as_group(stand_in, node.spec, fans_out=name == batch)
        stages.append(_with_fault(stand_in, node.spec, trial, scale) if name == trial.stage else stand_in)
    outermost = trial.stage.partition("/")[0]
    if not graph.nodes[outermost].dependents and _CONSUMER not in kept:
        stages.append(StageSpec(_CONSUMER, _script(), (outermost,), reserve=_LEAST_LIMIT * slowdown))

    held = sum(max(stage.reserve or 0.0, stage.min_attempt) + _GRACE * slowdown for stage in stages)
    least = _CRASH_DEADLINE if trial.fault is Fault.CRASH else _DEADLINE
    deadline = max(least * slowdown, held + _LEAST_LIMIT * slowdown)
    variables = {"HANG": f"{deadline + 2 * slowdown:.2f}", "EARLY": f"{_JUST_IN_TIME * slowdown:.2f}"}
    return PipelineSpec(
        graph.spec.name,
        deadline,
        tuple(replace(stage, env=variables) for stage in stages),
        str(folder),
        grace=_GRACE * slowdown,
        retry_quota=graph.spec.retry_quota,
    )


def _nearest_stages(graph: Graph, stage: str) -> set[str]:
    """Return the stage, the groups around it, and their nearest neighbours. Another group is one stand-in."""
    queue = deque([stage, *enclosing(stage)])
    kept, most = set(queue), _MOST_STAGES + stage.count("/")
    while queue:
        node = graph.nodes[queue.popleft()]
        for name in (*node.dependents[:3], *node.needs, *node.dependents[3:]):
            if name not in kept and len(kept) < most:
                kept.add(name)
                queue.append(name)
    return kept


def _script(fault: str = "") -> Command:
    return Command(("sh", "-c", f"{_PRELUDE}{fault}\n{_ANSWER}"))


def _stand_in(stage: StageSpec, needs: tuple[str, ...], kept: set[str], scale: float) -> StageSpec:
    """Build a stand-in from scratch, so that no command, function or model of the real stage can run."""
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


def _as_group(stand_in: StageSpec, real: StageSpec, *, fans_out: bool) -> StageSpec:
    """A group around the fault keeps its shape, with one round. Only the nearest fan-out has items."""
    loop = real.loop and Loop(Expression("true"), 1)
    return replace(stand_in, action=Group(), loop=loop, fan_out=stand_in.fan_out if fans_out else None)


def _with_fault(stand_in: StageSpec, real: StageSpec, trial: Trial, scale: float) -> StageSpec:
    faulty = replace(stand_in, action=_script(_FAULTS[trial.fault]))
    if trial.fault is Fault.CRASH:  # It must still be running when its runner is killed.
        return replace(faulty, budget=(BudgetTier(_CRASH_DEADLINE / 2 * trial.slowdown),) * bool(real.budget))

    def scaled(seconds: float | None, least: float = _LEAST_LIMIT) -> float | None:
        return seconds and max(seconds * scale, least * trial.slowdown)

    budget = scaled(max((tier.seconds for tier in real.budget), default=None), _LEAST_BUDGET)
    return replace(
        faulty,
        budget=(BudgetTier(budget),) if budget else (),
        attempt_timeout=scaled(real.attempt_timeout),
        idle_timeout=None if trial.fault is Fault.SLOW else scaled(real.idle_timeout),
        min_attempt=real.min_attempt * scale,
    )
