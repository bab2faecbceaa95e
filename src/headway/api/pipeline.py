"""This module defines `Pipeline`, with which a pipeline is written in Python."""

from __future__ import annotations

import os
from typing import Unpack

from headway.api.background_runs import BackgroundRuns
from headway.api.keywords import PipelineOptions
from headway.api.stage_lists import StageList, without_none
from headway.authoring import load, origins, stage_rules
from headway.authoring.definition import Definition
from headway.authoring.options import SETTINGS
from headway.core.errors import PipelineError, UsageError
from headway.core.program import Program
from headway.core.quantities import Duration


class Pipeline(StageList, BackgroundRuns):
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
        settings = SETTINGS.read(without_none({"deadline": deadline, **options}) | {"name": name})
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
        loaded._stages, loaded._definition, loaded._program = {}, None, load(source)
        loaded.name, loaded.home, loaded.store = loaded._program.spec.name, home, store
        return loaded

    def _note_stage(self, name: str) -> None:
        if self._definition is None:
            raise UsageError(f'"{self.name}" was loaded from a file. Add the stage there.')
        self._stage_origins[name], self._program = origins.caller(), None

    @property
    def program(self) -> Program:
        """Return the checked pipeline. Raise `PipelineError` if its stages do not fit together."""
        if self._program is None:
            assert self._definition is not None
            try:
                self._program = self._definition.program(self._origin.source_of(self))
            except PipelineError as error:
                name = error.stage or ""
                while name and name not in self._stage_origins:
                    name = name.rpartition("/")[0]
                origin = self._stage_origins.get(name, self._origin)
                where = f"{origin.file}:{origin.line}: " if origin.file else ""
                raise PipelineError(f"{where}{error}", stage=error.stage, key=error.key) from None
        return self._program

    def _read_again(self) -> Program:
        if self._definition is None and self.program.source:
            self._program = load(self.program.source)
        return self.program

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}>"
