"""Where each of a pipeline's functions runs, and where its parameters come from. Worked out before a run."""

from __future__ import annotations

import copy
import marshal
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any

from headway.core.errors import PipelineError, UsageError
from headway.core.nesting import loop_of
from headway.core.program import Program
from headway.core.spec import PREVIOUS, Call, StageSpec
from headway.core.state import Run
from headway.execution.environment import RunnerEnvironment, present_environment
from headway.execution.python.function import Function, hints_of
from headway.execution.python.messages import Definition
from headway.execution.python.state.callers import Callers
from headway.execution.python.state.process_settings import changed_settings
from headway.runtime.loading import RunRefused
from headway.runtime.modules import drop_edited_modules, file_of, function_in, import_here

if TYPE_CHECKING:
    from headway.execution.python.state.snapshot import Snapshot


class Route:
    """One function of one stage. Either `local` is set, and it runs in the runner, or `snapshot` is."""

    stage: StageSpec
    snapshot: Snapshot

    def __init__(self, call: Call, stages: dict[str, str] | None = None) -> None:
        self.call = call
        self.stages = stages or {}
        """The parameters that take an artifact, each with the full name of the stage that makes it."""
        self.definition = Definition(call.target)
        self.function: Callable[..., Any] | None = None
        self.local: Function | None = None
        self.is_async = False
        self.find_imports: Callable[[], tuple[str, ...]] = tuple
        """Returns the modules that a fork server may import on behalf of the function's workers."""

    def function_now(self, program: Program) -> Callable[..., Any] | None:
        """Returns None for a `module:function` that is to be imported."""
        if self.call.inline:
            return program.functions[self.call.target]
        # Importing the script that is running would run its top level again.
        module, script = self.call.target.partition(":")[0], sys.modules.get("__main__")
        file = file_of(script)
        folder = program.spec.folder_of(self.stage)
        if module == "__main__" or (file and os.path.abspath(file) == f"{folder}/{module}.py"):
            return function_in(script, self.call.target)
        return None

    def is_current(self, program: Program) -> bool:
        return self.function is self.function_now(program) and self.snapshot.is_current()

    @contextmanager
    def explained(self) -> Iterator[None]:
        name = self.stage.name
        try:
            yield
        except UsageError as error:
            raise PipelineError(f'stage "{name}": {error}', stage=name) from None
        except (Exception, SystemExit, RunRefused) as error:
            message = f'"{self.call.target}" could not be loaded: {type(error).__name__}: {error}'
            raise PipelineError(f'stage "{name}": {message}', stage=name) from error


class Routes:
    """A run keeps the routes that it started with, so none of them is changed once it is in use."""

    def __init__(self, program: Program, *, in_process: bool) -> None:
        self._is_made = False
        self.program_values: dict[str, str] | None = None
        self.settings = b""
        """The process's settings, for the user's functions in workers."""
        self.environment: RunnerEnvironment | None = None
        """It is None if functions run in the runner, where they may set variables for later stages."""
        self._routes: dict[tuple[str, str], Route] = {}
        self._local: list[tuple[str, str]] = []
        self._remote: list[tuple[str, str]] = []
        for stage in program.spec.stages:
            for action in stage.actions:
                if isinstance(action, Call):
                    key = stage.name, action.target
                    self._routes[key] = Route(action, _ancestors_among(action.parameters, stage, program))
                    self._routes[key].stage = stage
                    (self._local if in_process or stage.isolation == "task" else self._remote).append(key)

    def of(self, stage: StageSpec, call: Call) -> Route:
        return self._routes[stage.name, call.target]

    def remote(self) -> list[Route]:
        return [self._routes[key] for key in self._remote]

    def as_of_now(self, program: Program) -> Routes:
        """Returns these routes, or new ones if a function or a value that one reaches has changed."""
        changed = {key: route for key in self._local if (route := self._reloaded(key, program))}
        if self._remote:
            for folder in program.spec.folders:
                drop_edited_modules(folder)
            if not (self._is_made and all(route.is_current(program) for route in self.remote())):
                from headway.execution.python.state.pipeline import take_snapshots

                changed |= {key: copy.copy(self._routes[key]) for key in self._remote}
                take_snapshots(program, [changed[key] for key in self._remote])
        settings = marshal.dumps(changed_settings(), 2) if self._remote else b""
        environment = None if self._local else present_environment()
        if self._is_made and not changed and settings == self.settings and environment is self.environment:
            return self
        routes = copy.copy(self)
        routes._routes, routes.settings, routes._is_made = self._routes | changed, settings, True
        routes.environment = environment
        chosen = [route.snapshot.values.chosen for route in routes.remote()]
        routes.program_values = {label: digest for each in chosen for label, digest in each.items()} or None
        return routes

    def first_other_value(self, digests: dict[str, str]) -> str | None:
        """Returns the name of a global that has another value here than the one that its digest is of."""
        values = [route.snapshot.values for route in self.remote()]
        differing = (
            label
            for label, digest in digests.items()
            for each in values
            if each.digest_of(label) not in (None, digest)
        )
        return next(differing, None)

    def refuse_other_values(self, run: Run) -> None:
        """A program that takes a run on has set its values as it sees fit. The `headway` command cannot."""
        if (label := self.first_other_value(run.program_values or {})) and not Callers([]).is_a_program():
            raise UsageError(
                f'Run {run.run_id} was started by a program that set "{label}", which is not so here. '
                "Go on from Python, with that value set: a Pipeline has resume(), retry() and reconcile()."
            )

    def _reloaded(self, key: tuple[str, str], program: Program) -> Route | None:
        route = self._routes[key]
        if route.local is not None and route.call.inline:
            return None
        with route.explained():
            folder = program.spec.folder_of(route.stage)
            function = route.function_now(program) or import_here(route.call.target, folder)
            if route.function is function:
                return None
            route = copy.copy(route)
            route.function, route.local = function, Function(function, hints_of(function))
            route.is_async = iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)
            return route


def with_routes(program: Program, *, in_process: bool) -> Program:
    """Returns a copy of `program` for one run. Runs share a copy while nothing changes between them."""
    prepared = program.last_prepared.get(in_process)
    last = Routes(program, in_process=in_process) if prepared is None else prepared.routes
    if (routes := last.as_of_now(program)) is not last:
        prepared = copy.copy(program)
        prepared.routes = routes
        program.last_prepared[in_process] = prepared
    return program.last_prepared[in_process]


def refuse_values_that_loading_lacks(program: Program) -> None:
    """Refuses a run whose workers, on other machines, would get other values by loading its file."""
    if not Callers([]).is_a_program():
        return
    last, prepared = program.last_prepared.get(False), with_routes(program, in_process=False)
    if prepared is not last and (digests := prepared.routes.program_values) and program.source:
        from headway.execution.python.fresh_process import FreshProcess

        fresh = FreshProcess(program.spec.folder, program.spec.deadline)
        if label := fresh.call(_first_other_value, program.source, digests):
            del program.last_prepared[False]
            raise UsageError(
                f'This program has set "{label}", but workers only load {program.source}, which gives it '
                "another value. Pass it as an input of the run."
            )


def _first_other_value(source: str, digests: dict[str, str]) -> str | None:
    from headway.authoring import load

    program = load(source)
    return Routes(program, in_process=False).as_of_now(program).first_other_value(digests)


def _ancestors_among(names: tuple[str, ...], stage: StageSpec, program: Program) -> dict[str, str]:
    found = {name: name for name in names if name in program.graph.nodes and name != stage.name}
    if stage.group or not found.keys() <= set(stage.needs):
        visible = program.graph.visible(stage.name)
        found = {name: visible[name] for name in names if name in visible and name != stage.short_name}
    if PREVIOUS in names and (loop := loop_of(program.spec, stage)):
        found[PREVIOUS] = loop.name
    return found
