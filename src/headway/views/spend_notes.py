"""Says what a run's spend caps refused without failing a stage, and what they could not see."""

from __future__ import annotations

from collections.abc import Iterator

from headway.core.failures import FailureKind
from headway.core.gateway import starts_programs, wants_gateway
from headway.core.run_state import RunState
from headway.core.spec import Call, PipelineSpec, StageSpec
from headway.core.status import Role, RunStatus, StageStatus

UNSEEN = "a hard-coded address, another protocol, a container or a subscription login"
_MOST_NAMED = 5
_CUT_OFF = (None, FailureKind.TIMEOUT, FailureKind.NETWORK)


def is_capped(spec: PipelineSpec, stage: StageSpec) -> bool:
    has_own_cap = (stage.spend, spec.spend_run, spec.spend_day) != (None, None, None)
    return has_own_cap or bool(stage.group and is_capped(spec, spec.by_name[stage.group]))


def attempt_warnings(state: RunState) -> Iterator[str]:
    """Yield a line for each of the first units whose last attempt, in any role, left a warning."""
    found = [
        f"{path}: {last.warning}"
        for path, attempts in state.unpacked_attempts().items()
        if any(attempt.warning for attempt in attempts)
        for last in {attempt.role: attempt for attempt in attempts}.values()
        if last.warning
    ]
    yield from found[:_MOST_NAMED]
    if len(found) > _MOST_NAMED:
        yield f"{len(found) - _MOST_NAMED:,} more have such a warning, in their attempts' records."


def may_have_cost_more(state: RunState, status: RunStatus) -> bool:
    """Tell whether a request may have been billed that never reported a cost, since it was cut off."""
    attempts = [each for attempts in state.unpacked_attempts().values() for each in attempts]
    return status is RunStatus.INTERRUPTED or any(
        attempt.status is StageStatus.INTERRUPTED or (call.cost_usd is None and call.failure_kind in _CUT_OFF)
        for attempt in attempts
        for call in attempt.calls
        if call.model is not None
    )


def blind_spot(spec: PipelineSpec, stage: StageSpec) -> str | None:
    """Describe what a capped stage's own settings keep its cap from seeing."""
    if not is_capped(spec, stage):
        return None
    if isinstance(stage.action, Call) and stage.isolation == "task":
        return "as a task, its cap sees only Models and govern"
    has_agent = any(entry.agent for entry in stage.models)
    if not wants_gateway(stage, is_capped=True) and (has_agent or starts_programs(stage)):
        return "with gateway: false, its cap does not see its programs' model requests"
    return None


def unseen_lines(state: RunState, spec: PipelineSpec) -> Iterator[str]:
    """Yield what the caps could not see of the stages that ran."""
    has_calls: dict[str, bool] = {}
    has_cap = any(is_capped(spec, stage) for stage in spec.stages)
    for attempt in state.all_attempts() if has_cap else ():
        if attempt.role is Role.MAIN and attempt.finished_at is not None and attempt.began:
            has_calls[attempt.stage] = has_calls.get(attempt.stage, False) or bool(attempt.calls)
    silent = []
    for stage in (stage for stage in spec.stages if stage.name in has_calls and stage.spend != 0):
        if reason := blind_spot(spec, stage):
            yield f"{stage.name}: {reason}."
        elif is_capped(spec, stage) and starts_programs(stage) and not has_calls[stage.name]:
            silent.append(stage.name)
    if silent:
        more = f" and {len(silent) - _MOST_NAMED:,} more" if len(silent) > _MOST_NAMED else ""
        names = ", ".join(silent[:_MOST_NAMED]) + more
        yield f"The spend cap saw no model call from {names}. It cannot see {UNSEEN}."
