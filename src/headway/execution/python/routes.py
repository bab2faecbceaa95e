"""Where each of a pipeline's functions runs, and where its parameters come from. Worked out before a run."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from inspect import iscoroutinefunction
from itertools import count
from typing import TYPE_CHECKING, Any

from headway.authoring.loading import RunRefused
from headway.core.program import Program
from headway.core.spec import Call, Command, StageSpec
from headway.errors import PipelineError, UsageError
from headway.execution.python.function import Function, hints_of
from headway.execution.python.messages import Definition
from headway.execution.python.modules import file_of, function_in, import_here

if TYPE_CHECKING:
    from headway.execution.python.shipping import Parcel

_serials = count()


class Route:
    """One function of one stage. Either `local` is set, and it runs in the runner, or `definition` is."""

    def __init__(self, call: Call, stages: tuple[str, ...] = ()) -> None:
        self.call = call
        self.stages = stages
        """The parameters that name an ancestor."""
        self.slot = next(_serials)
        self.definition = Definition(call.target)
        self.local: Function | None = None
        self.is_async = False
        self.is_quick = False
        """Its last call in a worker took well under a millisecond."""
        self._parcel: Parcel | None = None

    def refresh(self, program: Program, *, local: bool) -> None:
        folder = program.spec.folder
        function = program.functions[self.call.target] if self.call.inline else _in_script(self.call, folder)
        if local:
            function = function or import_here(self.call.target, folder)
            if self.local is None or self.local.call is not function:
                self.local = Function(function, hints_of(function))
                self.is_async = iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
        elif function is not None and (self._parcel is None or not self._parcel.is_current()):
            from headway.execution.python.shipping import Parcel

            self._parcel = Parcel(function, folder)
            if self._parcel.pickled != self.definition.pickled:
                self.definition = Definition(self.call.target, self._parcel.pickled)


def _in_script(call: Call, folder: str) -> Callable[..., Any] | None:
    """Importing the script that is running would run its top level again."""
    module = call.target.partition(":")[0]
    script = sys.modules.get("__main__")
    file = file_of(script)
    if module == "__main__" or (file and os.path.abspath(file) == f"{folder}/{module}.py"):
        return function_in(script, call.target)
    return None


class Routes:
    def __init__(self, program: Program, *, in_process: bool) -> None:
        self.needs_workers = self.needs_commands = False
        self._routes: dict[tuple[str, str], Route] = {}
        self._to_refresh: list[tuple[StageSpec, Route, bool]] = []
        for stage in program.spec.stages:
            local = in_process or stage.isolation == "task"
            self.needs_workers |= stage.gate.schema is not None and not in_process
            for action in stage.actions:
                self.needs_commands |= isinstance(action, Command)
                if isinstance(action, Call):
                    route = Route(action, _ancestors_among(action.parameters, stage, program))
                    self._routes[stage.name, action.target] = route
                    self._to_refresh.append((stage, route, local))
                    self.needs_workers |= not local

    def of(self, stage: StageSpec, call: Call) -> Route:
        return self._routes[stage.name, call.target]

    def refresh(self, program: Program) -> None:
        changeable = []
        for stage, route, local in self._to_refresh:
            if not (local and route.call.inline):
                changeable.append((stage, route, local))
            try:
                route.refresh(program, local=local)
            except UsageError as error:
                raise PipelineError(f'stage "{stage.name}": {error}', stage=stage.name) from None
            except (Exception, SystemExit, RunRefused) as error:
                message = f'"{route.call.target}" could not be loaded: {type(error).__name__}: {error}'
                raise PipelineError(f'stage "{stage.name}": {message}', stage=stage.name) from error
        self._to_refresh = changeable


def _ancestors_among(names: tuple[str, ...], stage: StageSpec, program: Program) -> tuple[str, ...]:
    stages = [name for name in names if name in program.graph.nodes and name != stage.name]
    if set(stages) <= set(stage.needs):
        return tuple(stages)
    ancestors = program.graph.ancestors(stage.name)
    return tuple(name for name in stages if name in ancestors)
