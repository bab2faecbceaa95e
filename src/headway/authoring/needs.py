"""This module works out what a stage waits for: what it lists, or the stage above, and what it names."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain

from headway.authoring import control_flow
from headway.authoring.namespaces import Namespace
from headway.authoring.signatures import Signature
from headway.core.spec import HUMAN, INPUT, ITEM, Prompt, StageSpec
from headway.runtime.option_errors import under


def needs_of(
    stage: StageSpec,
    names: Namespace,
    above: str | None,
    members: list[str],
    signatures: Mapping[str, Signature],
) -> tuple[str, ...]:
    named = {
        key: [names.at(key, members).stage_called(each.name) for each in signature.parameters]
        for key, signature in signatures.items()
    }
    if "needs" in names.options:
        with under("needs"):
            listed = [names.full_name(need) for need in names.options["needs"]]
    else:
        takes_stages = set(named.get("call", ())) - {None, stage.name}
        listed = [] if above is None or (takes_stages and stage.effect is None) else [above]
    read = chain(*named.values(), *(each.reads for _, each in control_flow.expressions_of(stage)))
    listed += (each for each in read if each and each != stage.name and each not in members)
    if isinstance(stage.action, Prompt):
        listed += (names.stages[each.stage] for each in stage.action.attach if each.stage)
    implied = (stage.fan_out and stage.fan_out.source, stage.approver)
    listed += (each for each in implied if each and each not in (INPUT, ITEM, HUMAN))
    return tuple(dict.fromkeys(listed))
