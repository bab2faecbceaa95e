"""This module defines `Pipeline`, with which a pipeline is written in Python."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack, overload

from headway.api.background_runs import BackgroundRuns
from headway.api.keywords import AnyStageOptions, PipelineOptions, StageOptions
from headway.authoring import load, origins, stage_rules
from headway.authoring.definition import Definition
from headway.authoring.options import SETTINGS, STAGE, check_stage_name
from headway.core.errors import PipelineError, UsageError
from headway.core.program import Program
from headway.core.quantities import Duration
from headway.core.spec import MAX_STAGES
from headway.runtime.option_errors import OptionError, under

_F = TypeVar("_F", bound=Callable[..., Any])


class Pipeline(BackgroundRuns):
    """A pipeline runs stages inside one deadline. It takes a pipeline file's options; None omits one.

    `home` and `store` default to `$HEADWAY_HOME` and `$HEADWAY_STORE`, as they are at each run.
    """

    def __init__(
        self,
        name: str,
        *,
        deadline: Duration,
        home: str | os.PathLike[str] | None = None,
        store: str | None = None,
        **options: Unpack[PipelineOptions],
    ) -> None:
        settings = SETTINGS.read(_given({"deadline": deadline, **options}) | {"name": name})
        self.name, self.home, self.store = settings["name"], home, store
        self._origin = origins.caller()
        self._stages: dict[str, stage_rules.Options] = {}
        self._stage_origins: dict[str, origins.Origin] = {}
        self._definition: Definition | None = Definition(
            settings, self._stages, self._origin.folder, infers_inputs=True
        )
        self._program: Program | None = None

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str],
        *,
        home: str | os.PathLike[str] | None = None,
        store: str | None = None,
    ) -> Pipeline:
        """Load the pipeline in a YAML file, or in `script.py[:name]`, as it is now."""
        loaded = cls.__new__(cls)
        loaded._definition, loaded._program = None, load(source)
        loaded.name, loaded.home, loaded.store = loaded._program.spec.name, home, store
        return loaded

    @overload
    def stage(self, function: _F, /, *, name: str | None = None, **options: Unpack[StageOptions]) -> _F: ...

    @overload
    def stage(
        self, function: str | None = None, /, *, name: str | None = None, **options: Unpack[StageOptions]
    ) -> Callable[[_F], _F]: ...

    def stage(
        self, function: _F | str | None = None, /, *, name: str | None = None, **options: Unpack[StageOptions]
    ) -> _F | Callable[[_F], _F]:
        """Add a function as the next stage, under its own name or `name`. The function is left as it is."""
        if isinstance(function, str):
            function, name = None, function
        if options.keys() & {"run", "call", "prompt", "prompt_file"}:
            raise PipelineError(
                'stage() is for functions. Add a command or a prompt with add("name", run=...).'
            )

        def register(function: _F) -> _F:
            own_name = name or getattr(function, "__name__", "<lambda>")
            if own_name == "<lambda>":
                raise PipelineError("this function has no name of its own. Give the stage one with name=.")
            self.add(own_name, call=function, **options)
            return function

        return register if function is None else register(function)

    def add(self, name: str, /, **options: Unpack[AnyStageOptions]) -> None:
        """Add the next stage: a command (`run=`), a prompt (`prompt=`) or a function (`call=`)."""
        if self._definition is None:
            raise UsageError(f'"{self.name}" was loaded from a file. Add the stage there.')
        if not isinstance(name, str):
            raise PipelineError('add() takes the stage\'s name first, as in add("build", run="make").')
        if len(self._stages) == MAX_STAGES:
            raise PipelineError(f"a pipeline has up to {MAX_STAGES:,} stages.", key="stages")
        given = _given(options)
        if callable(given.get("gate")):
            given["gate"] = {"schema" if isinstance(given["gate"], type) else "call": given["gate"]}
        with under("stages", name):
            check_stage_name(name)
            if name in self._stages:
                raise OptionError(
                    "there is already a stage with this name. Give this one another, with name=."
                )
            read = STAGE.read(given)
            stage_rules.check_stage(read)
        self._stages[name], self._stage_origins[name] = read, origins.caller()
        self._program = None

    @property
    def program(self) -> Program:
        """Return the checked pipeline. Raise `PipelineError` if its stages do not fit together."""
        if self._program is None:
            assert self._definition is not None
            try:
                self._program = self._definition.program(self._origin.source_of(self))
            except PipelineError as error:
                origin = self._stage_origins.get(error.stage or "", self._origin)
                where = f"{origin.file}:{origin.line}: " if origin.file else ""
                raise PipelineError(f"{where}{error}", stage=error.stage, key=error.key) from None
        return self._program

    def _read_again(self) -> Program:
        if self._definition is None and self.program.source:
            self._program = load(self.program.source)
        return self.program

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}>"


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
