"""This module defines how stages are added in Python, to a pipeline or to a group."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, Unpack, overload

from headway.api.keywords import AnyStageOptions, GroupOptions, StageOptions
from headway.authoring import stage_rules
from headway.authoring.options import STAGE, check_stage_name
from headway.core.errors import PipelineError
from headway.core.spec import MAX_STAGES
from headway.runtime.option_errors import OptionError, keys_to, under

_F = TypeVar("_F", bound=Callable[..., Any])
_NAME_STAGES = ("needs", "approved_by", "for_each")


class StageList:
    _stages: dict[str, stage_rules.Options]
    _prefix = ""

    def _note_stage(self, name: str) -> None:
        """Take note that the stage with this full name is being added, or refuse it."""
        raise NotImplementedError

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
        """Add the next stage: a command (`run=`), a prompt (`prompt=`), a function (`call=`) or `uses=`."""
        if not isinstance(name, str):
            raise PipelineError('add() takes the stage\'s name first, as in add("build", run="make").')
        if len(self._stages) == MAX_STAGES:
            raise PipelineError(f"a pipeline has up to {MAX_STAGES:,} stages.", key="stages")
        given = {
            key: _by_name(value) if key in _NAME_STAGES else value
            for key, value in without_none(options).items()
        }
        if "with_" in given:
            given["with"] = given.pop("with_")
        if callable(given.get("gate")):
            given["gate"] = {"schema" if isinstance(given["gate"], type) else "call": given["gate"]}
        with under(*keys_to(self._prefix), "stages", name):
            check_stage_name(name)
            if name in self._stages:
                raise OptionError(
                    "there is already a stage with this name. Give this one another, with name=."
                )
            read = STAGE.read(given)
            stage_rules.check_stage(read)
        self._note_stage(self._prefix + name)
        self._stages[name] = read

    def group(self, name: str, /, **options: Unpack[GroupOptions]) -> Group:
        """Add a group as the next stage. Add its stages to what this returns."""
        self.add(name, stages={}, **options)
        return Group(self, self._prefix + name, self._stages[name]["stages"])


class Group(StageList):
    """A group of a pipeline's stages, as `group()` returns it."""

    def __init__(self, owner: StageList, name: str, stages: dict[str, stage_rules.Options]) -> None:
        self.name = name
        self._owner, self._prefix, self._stages = owner, f"{name}/", stages

    def _note_stage(self, name: str) -> None:
        self._owner._note_stage(name)

    def __repr__(self) -> str:
        return f"<Group {self.name}>"


def _by_name(stages: Any) -> Any:
    if isinstance(stages, list | tuple) and any(isinstance(each, Group) for each in stages):
        return list(map(_by_name, stages))
    return stages.name.rpartition("/")[2] if isinstance(stages, Group) else stages


def without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}
