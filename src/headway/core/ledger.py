"""The rules by which a run's deadline is shared out among its stages and their attempts.

remaining = deadline - elapsed
spendable = remaining - reserved_downstream - grace
attempt   = min(stage budget left, spendable, attempt_timeout)

A group shares out its own time in the same way. Defaults follow from the seconds per stage: the deadline, or
a group's budget, divided by the longest chain of stages within it.
"""

from __future__ import annotations

from math import inf

from headway.core.spec import PipelineSpec, StageSpec

MAX_DEFAULT_GRACE = 10.0


def grace_of(spec: PipelineSpec, seconds_per_stage: float) -> float:
    return min(MAX_DEFAULT_GRACE, seconds_per_stage / 10) if spec.grace is None else spec.grace


def reserve_of(stage: StageSpec, seconds_per_stage: float) -> float:
    if stage.optional:
        return 0.0
    wanted = seconds_per_stage / 5 if stage.reserve is None else stage.reserve
    return min(wanted, max((tier.seconds for tier in stage.budget), default=inf))


def budget_of(stage: StageSpec, input_bytes: int) -> float:
    for tier in stage.budget:
        if tier.up_to_bytes is None or input_bytes <= tier.up_to_bytes:
            return tier.seconds
    return inf


def attempt_limit(stage: StageSpec, start: float, stage_deadline: float) -> float | None:
    """Return when an attempt that starts at `start` must end, or None if there is too little time for it."""
    left = stage_deadline - start
    if left <= 0 or left < stage.min_attempt:
        return None
    if stage.attempt_timeout is None or stage.attempt_timeout >= left:
        return stage_deadline
    return start + stage.attempt_timeout
