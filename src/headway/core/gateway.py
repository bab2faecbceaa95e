"""Decides which stages' model requests go through the gateway."""

from __future__ import annotations

from headway.core.spec import Call, Command, Prompt, StageSpec


def wants_gateway(stage: StageSpec, *, is_capped: bool, defines_steps: bool = False) -> bool:
    """`defines_steps` says that the stage's program defines a step, so that its model calls must replay."""
    if stage.gateway is not None:
        return bool(stage.gateway)
    has_fallbacks = bool(stage.models) and not isinstance(stage.action, Prompt)
    replays = stage.replays_calls and (stage.replay or (defines_steps and isinstance(stage.action, Call)))
    return is_capped or has_fallbacks or replays


def starts_programs(stage: StageSpec) -> bool:
    """Return whether it has a command, or a function in a worker. Only those have an environment to set."""
    kinds = Command if stage.isolation == "task" else Command | Call
    return any(isinstance(action, kinds) for action in stage.actions)
