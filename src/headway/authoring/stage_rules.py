"""This module checks the rules between a stage's keys. A key that would do nothing is refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from headway.authoring.shell import ShellText
from headway.core.errors import UsageError
from headway.core.quantities import format_duration
from headway.core.spec import HUMAN
from headway.runtime.option_errors import OptionError

Options = Mapping[str, Any]

_GROUPS = ("stages", "uses")
_ACTIONS = ("run", "call", "prompt", "prompt_file", "wait_for", *_GROUPS)
_GROUP_KEYS = (
    *("needs", "when", "until", "rounds", "output", "with", "budget", "reserve", "spend", "optional"),
    *("for_each", "strategy", "quorum", "concurrency", "rate"),
)
_PROMPTS = ("prompt", "prompt_file")
_IMPLY_EFFECT = ("idempotent", "reconcile", "compensate", "approved_by")
_USELESS_WITHOUT = {
    "system": _PROMPTS,
    "attach": _PROMPTS,
    "isolation": ("call",),
    "with": ("uses",),
    "output": _GROUPS,
    "rounds": ("until",),
    "strategy": ("for_each",),
    "quorum": ("for_each",),
    "concurrency": ("for_each",),
    "rate": ("for_each",),
    "settle": ("reconcile", "compensate"),
    "on_reject": ("approved_by",),
    "recovery_budget": ("reset", "reconcile", "compensate"),
}


def is_effect(options: Options) -> bool:
    return any(options.get(key) for key in ("effect", *_IMPLY_EFFECT))


def is_group(options: Options) -> bool:
    return any(key in options for key in _GROUPS)


def check_stage(options: Options) -> None:
    actions = [key for key in options if key in _ACTIONS]
    if not actions:
        raise UsageError(
            'it has nothing to do. Give it "run", "call", "prompt", "wait_for", "stages" or "uses".'
        )
    if len(actions) > 1:
        raise OptionError(f'it has both "{actions[0]}" and "{actions[1]}". Keep one.', at=actions[1])
    for key in options if is_group(options) else ():
        if key not in (*_GROUPS, *_GROUP_KEYS):
            raise OptionError("a group does not take this. Put it on the stages inside.", key)
    if "until" in options and "rounds" not in options:
        raise OptionError('it requires "rounds": the most times to run, such as 3.', "until")
    for key, partners in _USELESS_WITHOUT.items():
        if key in options and not any(partner in options for partner in partners):
            wanted = " or ".join(f'"{partner}"' for partner in partners)
            raise OptionError(f"it does nothing without {wanted}. Add that, or take this out.", key)
    _check_gate(options.get("gate", {}))
    _check_wait(options)
    _check_shell(options)
    _check_effect(options)
    _check_quorum(options)
    _check_times(options)


def _check_gate(gate: Options) -> None:
    if "run" in gate and "call" in gate:
        raise OptionError('it has both "run" and "call". Keep one.', "gate", at="call")
    if "schema" in gate and gate.get("json") is False:
        raise OptionError('a "schema" checks JSON, so this cannot be false. Take it out.', "gate", "json")


def _check_wait(options: Options) -> None:
    may_wait = options.keys() & {"wait_for", "call"} or options.get("approved_by") == HUMAN
    if "wait_limit" in options and not may_wait:
        raise OptionError('it does nothing without "wait_for". Add that, or take this out.', "wait_limit")
    if "wait_for" not in options:
        return
    for key in ("effect", *_IMPLY_EFFECT, "reset", "idle_timeout", "spend", "models", "gateway", "replay"):
        if key in options:
            raise OptionError('a "wait_for" stage only asks. Put this on a stage that acts.', key)
    if "repairs" in options.get("gate", {}):
        raise OptionError("a bad answer is refused, and the wait goes on. Take this out.", "gate", "repairs")


def _check_shell(options: Options) -> None:
    written = (*options.values(), options.get("gate", {}).get("run"))
    if "shell" in options and not any(isinstance(value, ShellText) for value in written):
        raise OptionError("it does nothing without a command written as text. Take this out.", "shell")


def _check_effect(options: Options) -> None:
    if options.get("effect") is False and is_effect(options):
        implying = next(key for key in _IMPLY_EFFECT if options.get(key))
        raise OptionError(f'"{implying}" makes this stage an effect. Take one of them out.', "effect")
    if "reconcile" in options and "settle" not in options:
        raise OptionError(
            'it requires "settle": how long a request may still land after its sender stopped, such as 30s.',
            "reconcile",
        )
    if options.get("in_doubt") == "compensate" and "compensate" not in options:
        raise OptionError('it requires "compensate": what undoes the effect.', "in_doubt")
    if "in_doubt" in options and not is_effect(options):
        raise OptionError(
            'only an effect is ever in doubt. Add "effect: true", or take this out.', "in_doubt"
        )
    if options.get("gate", {}).get("repairs") and is_effect(options):
        raise OptionError(
            "an effect is never repaired: that would repeat it. Take this out.", "gate", "repairs"
        )


def _check_quorum(options: Options) -> None:
    if "quorum" not in options:
        return
    if options.get("strategy", "fail_fast") == "fail_fast":
        raise OptionError('it needs "strategy: quorum" or "strategy: best_effort".', "quorum")
    items = options["for_each"]
    if isinstance(items, tuple) and 0 < len(items) < options["quorum"]:
        raise OptionError(f"{options['quorum']} cannot be reached: the list has only {len(items)}.", "quorum")


def _check_times(options: Options) -> None:
    if "budget" not in options or "min_attempt" not in options or options.get("optional"):
        return
    budget = max(tier.seconds for tier in options["budget"])
    if options["min_attempt"] > budget:
        raise OptionError(
            f"it is more than the budget of {format_duration(budget)}, so no attempt could start. Lower it.",
            "min_attempt",
        )
