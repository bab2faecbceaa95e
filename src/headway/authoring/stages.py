"""This module turns each stage's options into its spec."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from headway.authoring import control_flow, groups, stage_rules
from headway.authoring.attached_files import attached_by
from headway.authoring.attachments import Attachments
from headway.authoring.namespaces import Namespace
from headway.authoring.needs import needs_of
from headway.authoring.shell import STRICT_BASH, ShellText
from headway.authoring.signatures import Signature, signature_of
from headway.authoring.stage_rules import Options
from headway.core.errors import UsageError
from headway.core.spec import (
    HUMAN,
    MAX_ITEMS,
    Call,
    Command,
    Effect,
    Expression,
    FanOut,
    Gate,
    Loop,
    ModelEntry,
    Prompt,
    Redo,
    RetryPolicy,
    StageSpec,
    Wait,
)
from headway.runtime.option_errors import OptionError, under

if TYPE_CHECKING:
    from headway.authoring.named_functions import NamedFunctions

_AS_WRITTEN = (
    *("budget", "attempt_timeout", "idle_timeout", "wait_limit", "min_attempt", "reserve"),
    *("optional", "always", "spend", "env", "cwd", "recovery_budget"),
)


class StageBuilder:
    """This builds the stages of one pipeline, and collects the functions that they use."""

    def __init__(self, settings: Options, namespaces: Mapping[str, Namespace], folder: Path) -> None:
        self._settings = settings
        self._names = namespaces
        self._stages = {name: names.options for name, names in namespaces.items()}
        self._folder = folder
        self._attachments = Attachments(folder)
        self._last_in_group: dict[str, str] = {}
        self.functions: dict[str, Callable[..., Any]] = {}
        self.signatures: dict[str, dict[str, Signature]] = {name: {} for name in namespaces}
        """These are keyed by stage, and then by the function's key: `call`, `gate`, `reset` and so on."""

    def build(self, name: str) -> list[StageSpec]:
        """Return the stage, then those that it `uses`. Call it for each stage, in the order written."""
        names, options = self._names[name], self._stages[name]
        stage_rules.check_stage(options)
        stage, used = self._group(names) if stage_rules.is_group(options) else (self._single(name), [])
        members = groups.member_names(names, used)
        when, until = (self._condition(names.at(key, members), key) for key in ("when", "until"))
        stage = replace(
            stage,
            when=when,
            loop=until and Loop(until, options["rounds"]),
            fan_out=self._fan_out(names, when),
            **{key: options[key] for key in _AS_WRITTEN if key in options},
        )
        needs = needs_of(stage, names, self._last_in_group.get(stage.group), members, self.signatures[name])
        self._last_in_group[stage.group] = name
        return [replace(stage, needs=needs), *used]

    def _group(self, names: Namespace) -> tuple[StageSpec, list[StageSpec]]:
        if "stages" in names.options:
            return groups.written_group(names), []
        with under("uses"):
            program = groups.load_used(names.options["uses"], self._folder)
        self.functions |= {f"{names.name}/{target}": each for target, each in program.functions.items()}
        return groups.used_group(names, program, self._folder)

    def _condition(self, names: Namespace, key: str) -> Expression | Call | None:
        written = names.options.get(key)
        if not callable(written):
            with under(key):
                return written and control_flow.expression(written, names, sees_itself=key == "until")
        call = self._runnable(names.name, key, written)
        if self.signatures[names.name][key].is_async:
            raise OptionError('a condition is a quick, plain function. Take out "async".', key)
        assert isinstance(call, Call)
        return call

    def _single(self, name: str) -> StageSpec:
        options = self._stages[name]
        action = self._action(name, options)
        effect = self._effect(name, options)
        gate = self._gate(
            name, options.get("gate", {}), repairs=int(isinstance(action, Prompt) and not effect)
        )
        reset = self._hook(name, "reset", options.get("reset"))
        return StageSpec(
            name,
            action,
            retry=RetryPolicy(**{**self._settings.get("retry", {}), **options.get("retry", {})}),
            gate=gate,
            models=self._models(options) if isinstance(action, Prompt) else self._fallbacks(options),
            gateway=self._gateway(options),
            hedge=options.get("hedge", self._settings.get("hedge", False)),
            transcripts=self._transcripts(options),
            replay=options.get("replay", self._settings.get("replay")),
            isolation=self._isolation(name, options) if isinstance(action, Call) else "process",
            reset=reset,
            effect=effect,
        )

    def _action(self, name: str, options: Options) -> Command | Call | Prompt | Wait:
        if "wait_for" in options:
            return Wait(options["wait_for"])
        if not options.keys() & {"prompt", "prompt_file"}:
            return self._runnable(name, "call", options.get("run") or options["call"])
        with under("prompt_file"):
            template = options.get("prompt") or self._attachments.prompt(options["prompt_file"])
        # An earlier stage may write a file, so only a stage that comes first has its files checked now.
        is_first = next(iter(self._stages)) == name and not options.keys() & {"needs", "cwd"}
        attach = attached_by(self._names[name], self._folder if is_first else None)
        return Prompt(template, options.get("system"), attach)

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

    def _fan_out(self, names: Namespace, when: Expression | Call | None) -> FanOut | None:
        if "for_each" not in names.options:
            return None
        with under("for_each"):
            fan_out = control_flow.fan_out(names, when, self._folder, self._settings.get("inputs", {}))
        asks_all_at_once = "wait_for" in names.options and "concurrency" not in names.options
        return replace(fan_out, concurrency=MAX_ITEMS) if asks_all_at_once else fan_out

    def _effect(self, name: str, options: Options) -> Effect | None:
        if not stage_rules.is_effect(options):
            return None
        names, approver, redo = self._names[name], None, None
        if "approved_by" in options:
            with under("approved_by"):
                approver = names.existing(options["approved_by"], HUMAN)
                if "for_each" in self._stages.get(approver, {}):
                    raise UsageError(
                        f'"{approver}" is a fan-out, which gives no verdict. Add a stage that does.'
                    )
        if "on_reject" in options:
            with under("on_reject", "redo"):
                redo = Redo(
                    names.full_name(options["on_reject"]["redo"]), options["on_reject"].get("times", 1)
                )
        return Effect(
            idempotent=options.get("idempotent", False),
            reconcile=self._hook(name, "reconcile", options.get("reconcile")),
            settle=options.get("settle", 0.0),
            compensate=self._hook(name, "compensate", options.get("compensate")),
            compensate_in_doubt=options.get("in_doubt") == "compensate",
            approved_by=approver,
            on_reject=redo,
        )
