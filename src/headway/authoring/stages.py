"""This module turns each stage's options into its spec."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headway.authoring import stage_rules
from headway.authoring.attachments import Attachments
from headway.authoring.shell import STRICT_BASH, ShellText
from headway.authoring.signatures import Signature, signature_of
from headway.authoring.stage_rules import Options
from headway.core.errors import UsageError
from headway.core.spec import (
    HUMAN,
    INPUT,
    Call,
    Command,
    Effect,
    FanOut,
    Gate,
    ModelEntry,
    Prompt,
    Redo,
    RetryPolicy,
    StageSpec,
)
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import as_json, python_types
from headway.runtime.option_errors import OptionError, under

if TYPE_CHECKING:
    from headway.authoring.named_functions import NamedFunctions

_AS_WRITTEN = (
    *("budget", "attempt_timeout", "idle_timeout", "min_attempt", "reserve", "optional", "always"),
    *("spend", "env", "cwd", "recovery_budget"),
)


class StageBuilder:
    """This builds the stages of one pipeline, and collects the functions that they use."""

    def __init__(self, settings: Options, stages: Mapping[str, Options], folder: Path) -> None:
        self._settings = settings
        self._stages = stages
        self._folder = folder
        self._attachments = Attachments(folder)
        self.functions: dict[str, Callable[..., Any]] = {}
        self.signatures: dict[str, dict[str, Signature]] = {name: {} for name in stages}
        """These are keyed by stage, and then by the function's key: `call`, `gate`, `reset` and so on."""

    def build(self, name: str, above: str | None) -> StageSpec:
        options = self._stages[name]
        stage_rules.check_stage(options)
        action = self._action(name, options)
        fan_out, effect = self._fan_out(options), self._effect(name, options)
        gate = self._gate(
            name, options.get("gate", {}), repairs=int(isinstance(action, Prompt) and not effect)
        )
        reset = self._hook(name, "reset", options.get("reset"))
        return StageSpec(
            name,
            action,
            needs=self._needs(name, above, fan_out, effect),
            retry=RetryPolicy(**{**self._settings.get("retry", {}), **options.get("retry", {})}),
            gate=gate,
            models=self._models(options) if isinstance(action, Prompt) else self._fallbacks(options),
            gateway=self._gateway(options),
            transcripts=self._transcripts(options),
            replay=options.get("replay", self._settings.get("replay")),
            isolation=self._isolation(name, options) if isinstance(action, Call) else "process",
            reset=reset,
            fan_out=fan_out,
            effect=effect,
            **{key: options[key] for key in _AS_WRITTEN if key in options},
        )

    def _action(self, name: str, options: Options) -> Command | Call | Prompt:
        if "prompt_file" in options:
            with under("prompt_file"):
                return Prompt(self._attachments.prompt(options["prompt_file"]), options.get("system"))
        if "prompt" in options:
            return Prompt(options["prompt"], options.get("system"))
        return self._runnable(name, "call", options.get("run") or options["call"])

    def _hook(self, name: str, key: str, written: Any) -> Command | Call | None:
        return None if written is None else self._runnable(name, key, written)

    def _runnable(self, name: str, key: str, written: Any) -> Command | Call:
        """`written` is a list of arguments, text for the shell, `module:function`, or a function."""
        if isinstance(written, Command):
            return written
        if isinstance(written, ShellText):
            shell = self._stages[name].get("shell") or self._settings.get("shell", STRICT_BASH)
            return written.command(shell)
        with under(key):
            if isinstance(written, Call):
                target, signature = written.target, self._named_functions.signature(written.target)
            else:
                target, signature = name if key == "call" else f"{name}.{key}", signature_of(written)
                self.functions[target] = written
        self.signatures[name][key] = signature
        return Call(target, not isinstance(written, Call), tuple(each.name for each in signature.parameters))

    @cached_property
    def _named_functions(self) -> NamedFunctions:
        from headway.authoring.named_functions import NamedFunctions

        return NamedFunctions(self._folder)

    def _needs(
        self, name: str, above: str | None, fan_out: FanOut | None, effect: Effect | None
    ) -> tuple[str, ...]:
        options = self._stages[name]
        named = {
            key: [
                each.name for each in signature.parameters if each.name in self._stages and each.name != name
            ]
            for key, signature in self.signatures[name].items()
        }
        if "needs" in options:
            with under("needs"):
                listed = [self._name_of(need) for need in options["needs"]]
        else:
            listed = [] if above is None or (named.get("call") and effect is None) else [above]
        implied = (fan_out.source if fan_out else None, effect.approved_by if effect else None)
        listed += chain(*named.values(), (each for each in implied if each and each in self._stages))
        return tuple(dict.fromkeys(listed))

    def _name_of(self, stage: object) -> str:
        """Return the name of a stage that is given by its name or, in Python, by its function."""
        if isinstance(stage, str):
            return stage
        names = [name for name, options in self._stages.items() if options.get("call") is stage]
        if len(names) != 1:
            shown = getattr(stage, "__name__", stage)
            raise UsageError(
                f"{shown} is the function of {len(names)} stages. Give the stage's name as text."
            )
        return names[0]

    def _existing(self, stage: object, special: str) -> str:
        name = self._name_of(stage)
        if name != special and name not in self._stages:
            raise UsageError(f'there is no stage "{name}".{did_you_mean(name, [special, *self._stages])}')
        return name

    def _gate(self, name: str, written: Options, repairs: int) -> Gate:
        schema = None
        if "schema" in written:
            with under("gate", "schema"):
                schema = self._attachments.schema(written["schema"])
        return Gate(
            json=written.get("json", schema is not None),
            schema=schema,
            min_chars=written.get("min_chars", 0),
            contains=written.get("contains", ()),
            check=self._hook(name, "gate", written.get("run") or written.get("call")),
            repairs=written.get("repairs", repairs),
        )

    def _models(self, options: Options) -> tuple[ModelEntry, ...]:
        entries: tuple[ModelEntry, ...] = options.get("models") or self._settings.get("models", ())
        if not entries:
            raise OptionError(
                'a prompt needs "models", here or on the pipeline, such as [openai/gpt-6.2-sol].',
                at="prompt" if "prompt" in options else "prompt_file",
            )
        return entries

    def _fallbacks(self, options: Options) -> tuple[ModelEntry, ...]:
        entries: tuple[ModelEntry, ...] = options.get("models", ())
        if entries and self._gateway(options) is False:
            raise OptionError('they need the gateway. Take this out, or add "gateway: true".', "models")
        for index, entry in enumerate(entries):
            if entry.agent:
                raise OptionError("an agent answers only a prompt. Name a model here.", "models", index)
        return entries

    def _gateway(self, options: Options) -> Any:
        return options.get("gateway", self._settings.get("gateway"))

    def _transcripts(self, options: Options) -> bool:
        keeps: bool = options.get("transcripts", self._settings.get("transcripts", True))
        if options.get("replay") and not keeps:
            raise OptionError('it needs transcripts. Take this out, or add "transcripts: true".', "replay")
        return keeps

    def _isolation(self, name: str, options: Options) -> Any:
        isolation = options.get("isolation") or self._settings.get("isolation", "process")
        if isolation == "task":
            advice = 'or give this stage the isolation "process".'
            if not self.signatures[name]["call"].is_async:
                raise OptionError(
                    f'"task" is for async functions only. Write "async def", {advice}', "isolation"
                )
            for key in ("env", "cwd", "idle_timeout", "models", "gateway"):
                if options.get(key, False) is not False:
                    raise OptionError(f"a task shares the runner's process. Take this out, {advice}", key)
        return isolation

    def _fan_out(self, options: Options) -> FanOut | None:
        if "for_each" not in options:
            return None
        written = options["for_each"]
        rules = {key: options[key] for key in ("strategy", "quorum", "concurrency", "rate") if key in options}
        with under("for_each"):
            if isinstance(written, tuple):
                return FanOut(items=tuple(as_json(written)), item_types=python_types([*written]), **rules)
            source, *path = self._name_of(written).split(".")
            if "" in path or (source == INPUT and not path) or any(mark in source for mark in "{[ "):
                raise UsageError("write stage.path, input.path or a list, such as planner.questions.")
            return FanOut(self._existing(source, INPUT), tuple(path), **rules)

    def _effect(self, name: str, options: Options) -> Effect | None:
        if not stage_rules.is_effect(options):
            return None
        approver = redo = None
        if "approved_by" in options:
            with under("approved_by"):
                approver = self._existing(options["approved_by"], HUMAN)
                if "for_each" in self._stages.get(approver, {}):
                    raise UsageError(
                        f'"{approver}" is a fan-out, which gives no verdict. Add a stage that does.'
                    )
        if "on_reject" in options:
            with under("on_reject", "redo"):
                redo = Redo(self._name_of(options["on_reject"]["redo"]), options["on_reject"].get("times", 1))
        return Effect(
            idempotent=options.get("idempotent", False),
            reconcile=self._hook(name, "reconcile", options.get("reconcile")),
            settle=options.get("settle", 0.0),
            compensate=self._hook(name, "compensate", options.get("compensate")),
            compensate_in_doubt=options.get("in_doubt") == "compensate",
            approved_by=approver,
            on_reject=redo,
        )
