"""Works out, before a run, the least and the most time that each stage can get."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from msgspec import Struct

from headway.core.backoff import ITEMS_PER_EXTRA_RETRY
from headway.core.errors import UsageError
from headway.core.gateway import starts_programs, wants_gateway
from headway.core.graph import Graph, Kind, Node
from headway.core.program import Program
from headway.core.quantities import format_duration, format_size
from headway.core.spec import Call, Expression, Prompt, StageSpec
from headway.execution.step_programs import defines_steps
from headway.views.phrasing import counted
from headway.views.spend_notes import blind_spot, is_capped

if TYPE_CHECKING:
    from headway.runtime.gateway_variables import Provider


class ModelLimit(Struct):
    model: str
    limit_seconds: float


class StagePlan(Struct, kw_only=True):
    name: str
    needs: tuple[str, ...]
    optional: bool
    budget_seconds: float | None
    """If the budget depends on input size, this is the largest."""
    attempt_timeout_seconds: float | None
    reserve_seconds: float
    reserved_downstream_seconds: float
    starts_by_seconds: float
    ends_by_seconds: float
    at_least_seconds: float
    """The stage gets this long if every stage before it takes all that it may."""
    at_most_seconds: float
    """The stage gets this long if those before it take no time."""
    models: list[ModelLimit]
    gateway: dict[str, str] | None = None
    """If its programs are behind the gateway, this has the address that each provider's requests go on to."""


class Plan(Struct, kw_only=True):
    pipeline: str
    deadline_seconds: float
    termination_grace_seconds: float
    stages: list[StagePlan]


def plan_of(program: Program) -> Plan:
    graph = program.graph
    planned: dict[str, StagePlan] = {}
    _plan_group(graph, "", 0.0, graph.spec.deadline - graph.grace, graph.spec.deadline - graph.grace, planned)
    for stage in graph.spec.stages:
        planned[stage.name].gateway = _gateway_addresses(program, stage)
    return Plan(
        pipeline=graph.spec.name,
        deadline_seconds=graph.spec.deadline,
        termination_grace_seconds=graph.grace,
        stages=[planned[stage.name] for stage in graph.spec.stages],
    )


def _plan_group(
    graph: Graph, group: str, start: float, end: float, most: float, planned: dict[str, StagePlan]
) -> None:
    """Plan a group, or its first row, that has from `start` to `end` at worst and `most` at best."""
    for name, node in graph.members(group).items():
        ready = max((planned[need].ends_by_seconds + graph.grace for need in node.needs), default=start)
        own = planned[name] = _stage_plan(
            node, ready, end - node.reserved_downstream, most - node.reserved_downstream
        )
        _plan_group(graph, name, own.starts_by_seconds, own.ends_by_seconds, own.at_most_seconds, planned)
        if node.kinds == (Kind.GROUP,):
            own.ends_by_seconds = max(planned[member].ends_by_seconds for member in graph.members(name))


def _stage_plan(node: Node, start: float, latest: float, longest: float) -> StagePlan:
    stage = node.spec
    budgets = [tier.seconds for tier in stage.budget] or [inf]
    end = max(0.0, min(start + max(budgets), latest))
    most = max(0.0, min(max(budgets), longest))
    return StagePlan(
        name=stage.name,
        needs=node.needs,
        optional=stage.optional,
        budget_seconds=max(budgets) if stage.budget else None,
        attempt_timeout_seconds=stage.attempt_timeout,
        reserve_seconds=node.reserve,
        reserved_downstream_seconds=node.reserved_downstream,
        starts_by_seconds=min(start, end),
        ends_by_seconds=end,
        at_least_seconds=max(0.0, min(end - start, *budgets)),
        at_most_seconds=most,
        models=_model_limits(stage, min(most, stage.attempt_timeout or inf)),
    )


def _model_limits(stage: StageSpec, attempt_seconds: float) -> list[ModelLimit]:
    if not isinstance(stage.action, Prompt):
        return []
    from headway.models.limits import entry_limits
    from headway.models.providers import name_of

    limits = entry_limits(stage.models, attempt_seconds)
    return [ModelLimit(name_of(entry), limit) for entry, limit in zip(stage.models, limits, strict=True)]


def _gateway_addresses(program: Program, stage: StageSpec) -> dict[str, str] | None:
    has_cap, has_steps = is_capped(program.spec, stage), defines_steps(stage, program.spec.folder)
    if not (starts_programs(stage) and wants_gateway(stage, is_capped=has_cap, defines_steps=has_steps)):
        return None
    from headway.execution.environment import present_environment
    from headway.execution.program_files import upstreams_of
    from headway.models.endpoints import public_url
    from headway.runtime.gateway_variables import BASE_URL_VARIABLES, PUBLIC_URLS
    from headway.runtime.masking import mask

    def address(provider: Provider) -> str:
        try:
            env = present_environment().of(program.spec.folder_of(stage), stage)
            upstreams = upstreams_of(program, env, stage.action)
            url = upstreams.base_url(BASE_URL_VARIABLES[provider][0]) or PUBLIC_URLS[provider]
        except UsageError as error:
            return f"an unknown address ({error})"
        if provider not in upstreams.providers:
            return f"no address (a container's or Azure's {provider} requests go round the gateway)"
        if path := upstreams.overriding_file(provider):
            return f"no address (it loads {path} over its environment, so its requests go round the gateway)"
        return mask(public_url(url), env.own)

    return {provider: address(provider) for provider in BASE_URL_VARIABLES}


def stage_notes(graph: Graph, plan: StagePlan) -> list[str]:
    """Describe the limits and rules of a stage that the ledger's columns do not show."""
    stage = graph.nodes[plan.name].spec
    parts = [word for word, holds in (("optional", stage.optional), ("always runs", stage.always)) if holds]
    if len(stage.budget) > 1:
        for tier in stage.budget:
            size = "otherwise" if tier.up_to_bytes is None else f"up to {format_size(tier.up_to_bytes)}"
            parts.append(f"{format_duration(tier.seconds)} {size}")
    if stage.attempt_timeout is not None:
        parts.append(f"{format_duration(stage.attempt_timeout)} an attempt")
    if stage.retry.attempts > (most := graph.retry_quota + 1):
        grows = graph.spec.retry_quota is None and any(other.fan_out for other in graph.spec.stages)
        parts.append(
            f"retry_quota allows only {most:,} of its {stage.retry.attempts:,} attempts"
            + (f" (and 1 more for every {ITEMS_PER_EXTRA_RETRY} items fanned out)" if grows else "")
        )
    if stage.when is not None:
        parts.append(f"when {_condition(stage.when)}")
    if stage.used is not None:
        parts.append(f"uses {stage.used.name}")
    if stage.fan_out is not None:
        parts.append(f"{stage.fan_out.concurrency} {'rows' if stage.fan_out.file else 'items'} at a time")
    if stage.loop is not None:
        parts.append(f"up to {counted(stage.loop.rounds, 'round')} until {_condition(stage.loop.until)}")
    if (stage.fan_out or stage.loop) and graph.members(stage.name):
        parts.append(f"its stages' times are those of the first {'item' if stage.fan_out else 'round'}")
    if stage.effect is not None:
        parts.append(f"effect approved by {by}" if (by := stage.effect.approved_by) else "effect")
    if plan.models:
        parts.append(" then ".join(f"{m.model} ({format_duration(m.limit_seconds)})" for m in plan.models))
    if plan.gateway:
        parts.append(f"gateway to {' and '.join(plan.gateway.values())}")
        if stage.models and not plan.models:
            parts.append(f"falls back to {' then '.join(entry.model or '' for entry in stage.models)}")
    return [*parts, *filter(None, [blind_spot(graph.spec, stage)])]


def _condition(condition: Expression | Call) -> str:
    return " ".join(condition.text.split()) if isinstance(condition, Expression) else "its function says so"
