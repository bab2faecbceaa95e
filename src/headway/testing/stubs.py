"""Rewrites a pipeline for a test: stubs go in, alerts come out, and no effect's command runs."""

from __future__ import annotations

import inspect
import io
import os
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from msgspec.structs import replace

from headway.authoring.signatures import signature_of
from headway.core.errors import PipelineError, UsageError
from headway.core.nesting import batch_of, loop_of
from headway.core.paths import enclosing
from headway.core.program import Program
from headway.core.spec import INDEX, ITEM, PREVIOUS, Call, Command, Group, ModelEntry, Prompt, StageSpec
from headway.core.status import Role
from headway.execution.environment import own_variables, present_environment
from headway.execution.python.function import hints_of
from headway.runtime.loading import RunRefused
from headway.runtime.modules import import_here
from headway.testing.actions import GATE, Action, key_of, with_actions
from headway.testing.faults import inject, is_error
from headway.testing.replies import as_output
from headway.testing.virtual_clock import BlockingCall

Function = Callable[..., Any]


class _Real(Enum):
    REAL = "REAL"


REAL = _Real.REAL
"""Given as a stub, it runs the real action, even a command that is an effect."""


class Stubber:
    def __init__(self, program: Program, stubs: Mapping[str, Any], refuse: Callable[[str], NoReturn]) -> None:
        self._real = program
        self._stubs = stubs
        self._refuse = refuse
        self._functions = dict(program.functions)

    def program(self) -> Program:
        spec = self._real.spec
        kept = (s for s in spec.stages if all(self._stubs.get(g, REAL) is REAL for g in enclosing(s.name)))
        return Program(replace(spec, stages=tuple(map(self._stage, kept)), alerts=()), self._functions)

    def _stage(self, stage: StageSpec) -> StageSpec:
        if isinstance(stage.action, Group) and self._is_stubbed(stage):
            # The stub stands for the group's stages, and for all of its rounds.
            needs = (*stage.needs, *self._real.graph.nodes[stage.name].needs)
            stage = replace(stage, action=Command(()), needs=needs, loop=None)
        # What is stubbed or scripted needs none of its secrets.
        stage = replace(stage, models=tuple(_without_variables(entry) for entry in stage.models))
        withheld = stage.effect and isinstance(stage.action, Command) and stage.name not in self._stubs
        if withheld or self._is_stubbed(stage):
            env = {name: stage.env[name] for name in own_variables(stage, present_environment())}
            stage = replace(stage, env=env, cwd=stage.cwd if self._has_folder(stage) else None)
        return with_actions(stage, partial(self._action, stage))

    def _has_folder(self, stage: StageSpec) -> bool:
        try:
            return os.path.isdir(
                present_environment().of(self._real.spec.folder_of(stage), replace(stage, env={})).cwd
            )
        except UsageError:
            return False

    def _is_stubbed(self, stage: StageSpec) -> bool:
        return isinstance(stage.action, Prompt) or self._stubs.get(stage.name, REAL) is not REAL

    def _action(self, stage: StageSpec, role: str, action: Action) -> Action:
        key = key_of(stage.name, role)
        real = self._function_of(stage, action) if isinstance(action, Call) else None
        stub = self._stubs[key] if key in self._stubs else self._default_stub(stage, role, action)
        if stub is not REAL:
            function = stub if callable(stub) and not is_error(stub) else _returning(stub)
            parameters = self._parameters(stage, role, function, action)
            hints = hints_of(real) if real is not None else {}
            if inspect.isroutine(function):
                hints |= {name: hint for name, hint in hints_of(function).items() if name != "return"}
            prints = real is None and role == Role.MAIN
        elif real is not None and isinstance(action, Call):
            function, parameters, hints, prints = real, action.parameters, hints_of(real), False
        else:
            return action
        self._functions[key] = _on_virtual_time(
            function, hints, _as_printed if prints else lambda value: value
        )
        return Call(key, inline=True, parameters=parameters)

    def _default_stub(self, stage: StageSpec, role: str, action: Action) -> Any:
        if not isinstance(action, Command) or role == GATE or self._stubs.get(stage.name) is REAL:
            return REAL
        if role in (Role.RESET, Role.COMPENSATE) and self._is_stubbed(stage):
            return None  # The real action did nothing, so there is nothing to undo.
        if stage.effect is None:
            return REAL
        key = key_of(stage.name, role)
        return lambda: self._refuse(
            f'"{key}" is a command of an effect, so a test does not run it unasked. '
            f'Add stubs={{"{key}": ...}}, with what it gives, or with headway.testing.REAL to run it.'
        )

    def _function_of(self, stage: StageSpec, call: Call) -> Function:
        if call.inline:
            return self._real.functions[call.target]
        try:
            return import_here(call.target, self._real.spec.folder_of(stage))
        except (Exception, SystemExit, RunRefused) as error:
            cause = f'"{call.target}" could not be loaded: {type(error).__name__}: {error}'
            raise PipelineError(f'stage "{stage.name}": {cause}', stage=stage.name) from error

    def _parameters(self, stage: StageSpec, role: str, stub: Function, real: Action) -> tuple[str, ...]:
        """Return the stub's parameters. If it takes `**kwargs`, as a mock does, add the real function's."""
        listed = signature_of(stub).parameters
        spec = self._real.spec
        used = next(filter(None, (spec.by_name[group].used for group in enclosing(stage.name))), None)
        known = {*self._real.graph.visible(stage.name), *(used or spec).inputs}
        known |= {ITEM, INDEX} if batch_of(spec, stage) else set()
        known |= {PREVIOUS} if loop_of(spec, stage) else set()
        known |= {stage.short_name} if role == Role.COMPENSATE else set()
        for parameter in listed:
            if parameter.required and parameter.name not in known and role != GATE:
                raise UsageError(
                    f'The stub for "{key_of(stage.name, role)}" takes "{parameter.name}", which names no '
                    f"input and no stage before it. It can take: {', '.join(sorted(known)) or 'nothing'}."
                )
        takes_any = any(each.kind is each.VAR_KEYWORD for each in inspect.signature(stub).parameters.values())
        inherited = real.parameters if takes_any and isinstance(real, Call) else ()
        return tuple(dict.fromkeys([*(parameter.name for parameter in listed), *inherited]))


def _without_variables(entry: ModelEntry) -> ModelEntry:
    return replace(entry, base_url=entry.base_url and entry.base_url.replace("${", "{"))


def _as_printed(value: object) -> io.BytesIO:
    """Wrap a value in a file, which is stored like a command's output. `bytes` would stay `bytes`."""
    return io.BytesIO(as_output(value))


def _returning(value: object) -> Function:
    async def give() -> object:
        return await inject(value) if is_error(value) else value

    return give


def _on_virtual_time(function: Function, hints: dict[str, Any], convert: Callable[[Any], Any]) -> Function:
    async def finish(started: Awaitable[Any]) -> Any:
        return convert(await started)

    async def call_async(**arguments: Any) -> Any:
        return await finish(function(**arguments))

    def call_plain(**arguments: Any) -> Any:
        return finish(BlockingCall(partial(function, **arguments)).start())

    call: Function = call_async if signature_of(function).is_async else call_plain
    call.__annotations__ = hints
    vars(call)["__signature__"] = inspect.signature(function)
    return call
