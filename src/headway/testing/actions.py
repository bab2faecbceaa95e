"""Lists and replaces a stage's actions, by the keys that tests use, such as `publisher.compensate`."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from headway.core.spec import Call, Command, Prompt, StageSpec
from headway.core.status import Role

Action = Command | Call | Prompt
GATE = "gate"


def key_of(stage: str, role: str) -> str:
    return stage if role == Role.MAIN else f"{stage}.{role}"


def actions_of(stage: StageSpec) -> dict[str, Action]:
    """Return the actions that the stage has, by role."""
    actions = {Role.MAIN: stage.action, GATE: stage.gate.check, Role.RESET: stage.reset}
    if stage.effect is not None:
        actions |= {Role.RECONCILE: stage.effect.reconcile, Role.COMPENSATE: stage.effect.compensate}
    return {role: action for role, action in actions.items() if isinstance(action, Command | Call | Prompt)}


def with_actions(stage: StageSpec, change: Callable[[str, Action], Action]) -> StageSpec:
    changed = {role: change(role, action) for role, action in actions_of(stage).items()}
    effect = stage.effect and replace(
        stage.effect, reconcile=changed.get(Role.RECONCILE), compensate=changed.get(Role.COMPENSATE)
    )
    gate = replace(stage.gate, check=changed.get(GATE))
    return replace(
        stage,
        action=changed.get(Role.MAIN, stage.action),
        gate=gate,
        reset=changed.get(Role.RESET),
        effect=effect,
    )
