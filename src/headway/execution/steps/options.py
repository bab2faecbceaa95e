"""Reads a step's options, by the rules for the same options of a stage."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from headway.authoring import stage_rules
from headway.authoring.options import STAGE_KEYS
from headway.authoring.shell import STRICT_BASH, ShellText
from headway.authoring.signatures import signature_of
from headway.core.errors import UsageError
from headway.core.spec import HUMAN, Call, Command, Effect, RetryPolicy, StageSpec
from headway.policies.stage import SCRIPT_STAGE, current_stage
from headway.runtime.option_errors import OptionError
from headway.runtime.option_kinds import check_name, table

if TYPE_CHECKING:
    from headway.execution.steps.decorator import Step

_KEYS = ("retry", "effect", "idempotent", "reconcile", "settle", "compensate", "approved_by")
_OPTIONS = table(
    {key: STAGE_KEYS[key] for key in _KEYS},
    "{effect: true}",
    elsewhere=dict.fromkeys(STAGE_KEYS, " It is a key of a stage, not of a step."),
)


def apply_options(step: Step, written: Mapping[str, Any]) -> None:
    try:
        check_name(step.name)
        options = _OPTIONS.read({key: value for key, value in written.items() if value is not None})
        stage_rules.check_stage({"call": step.function, **options})
        step.retry = RetryPolicy(**options["retry"]) if "retry" in options else None
        if stage_rules.is_effect(options):
            step.spec = _spec(step, options)
    except UsageError as error:
        raise UsageError(f'step "{step.name}": {error}') from None


def _spec(step: Step, options: Mapping[str, Any]) -> StageSpec:
    if options.get("approved_by", HUMAN) != HUMAN:
        raise OptionError(f'only a person can approve a step. Write "{HUMAN}".', "approved_by")
    effect = Effect(
        idempotent=options.get("idempotent", False),
        reconcile=_hook(step, "reconcile", options.get("reconcile")),
        settle=options.get("settle", 0.0),
        compensate=_hook(step, "compensate", options.get("compensate")),
        approved_by=options.get("approved_by"),
    )
    return StageSpec(step.name, Call(step.address), retry=step.retry or RetryPolicy(), effect=effect)


def _hook(step: Step, key: str, written: Any) -> Command | Call | None:
    if written is None or isinstance(written, Command):
        return written
    if isinstance(written, ShellText):
        return written.command(STRICT_BASH)
    if not callable(written):
        raise OptionError("give the function itself, or a command.", key)
    if (stage := current_stage()) is not None and (stage is SCRIPT_STAGE or "<locals>" in step.address):
        raise OptionError(
            "it may be needed after this process is gone, and could not be found then. Give it as a command, "
            "or define the step at the top of a module that a function stage uses.",
            key,
        )
    offered = {*inspect.signature(step.function).parameters} - {*step.ignored}
    offered |= {step.name} if key == "compensate" else set()
    parameters = signature_of(written).parameters
    if missing := [each.name for each in parameters if each.required and each.name not in offered]:
        raise OptionError(
            f'nothing fills its parameter "{missing[0]}". It can have: {", ".join(sorted(offered))}.', key
        )
    step.hooks[key] = written
    return Call(key, parameters=tuple(each.name for each in parameters if each.name in offered))
