"""Checks the keys of a test's `stubs`, `replies`, `faults`, `approvals` and `answers`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from headway.core.errors import UsageError
from headway.core.explain import no_such_path
from headway.core.graph import Graph
from headway.core.paths import address
from headway.core.spec import HUMAN, Call, Group, PipelineSpec, Prompt, Wait
from headway.core.suggestions import did_you_mean
from headway.models.providers import name_of
from headway.runtime import defined_steps
from headway.testing.actions import GATE, actions_of, key_of
from headway.testing.replies import ANY_STAGE, names_model


def check_keys(
    spec: PipelineSpec,
    stubs: Iterable[str],
    replies: Iterable[str],
    faults: Iterable[str],
    approvals: Iterable[str],
    answers: Iterable[str],
    steps_asked: Collection[str] | None = None,
) -> None:
    """Refuse a key that names nothing, since a typo would let a test pass without testing anything."""
    actions = {key_of(stage.name, role): role for stage in spec.stages for role in actions_of(stage)}
    asking = [stage.name for stage in spec.stages if isinstance(stage.action, Call | Prompt)]
    waiting = [stage.name for stage in spec.stages if stage.effect and stage.effect.approved_by == HUMAN]
    fanning = {stage.name for stage in spec.stages if stage.fan_out}
    models = [name_of(entry) for stage in spec.stages for entry in stage.models]
    # A function may ask models of its own, which the spec does not show.
    any_model = any(isinstance(stage.action, Call) for stage in spec.stages)

    groups = [stage.name for stage in spec.stages if isinstance(stage.action, Group)]

    def is_model(key: object) -> bool:
        return isinstance(key, str) and names_model(key) and key.partition("/")[0] not in groups

    def check(argument: str, keys: Iterable[str], known: Collection[str], *, or_model: bool = False) -> None:
        for key in keys:
            if key not in known and not (or_model and is_model(key)):
                choices = ", ".join(list(known)[:20]) or "nothing"
                advice = did_you_mean(str(key), known) or f" It can name: {choices}."
                raise UsageError(f'{argument} names "{key}", which does not fit "{spec.name}".{advice}')

    def without_item(key: str) -> str:
        path, dot, role = str(key).partition(".")
        if path.partition("/")[0] in groups:
            name = address(path).stage
            if path != name and name in spec.by_name and not Graph(spec).can_have(path):
                raise UsageError(f"faults: {no_such_path(path, spec)}")
            key = f"{name}{dot}{role}"
        return re.sub(r"^(.+)\[\d+\]", lambda match: match[1] if match[1] in fanning else match[0], str(key))

    attempted = [key for key, role in actions.items() if role != GATE]
    steps = sorted({step.name for step in defined_steps.by_address.values()}) if any_model else []
    check("stubs", stubs, [*actions, *groups, *steps])
    check("replies", replies, [*asking, *models, ANY_STAGE], or_model=any_model)
    check("faults", map(without_item, faults), [*attempted, *models], or_model=any_model)
    # Steps and waits inside a function are not known until it has run.
    if steps_asked is not None or not any_model:
        defined = (
            step.name for step in defined_steps.by_address.values() if step.spec and step.spec.approver
        )
        check("approvals", approvals, [*waiting, *(steps_asked or ()), *(defined if any_model else ())])
    if not any_model:
        check("answers", answers, [stage.name for stage in spec.stages if isinstance(stage.action, Wait)])
