"""This module wraps one command in a pipeline, for `headway exec`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from headway.authoring.definition import Definition
from headway.authoring.options import PIPELINE_KEYS, SETTINGS, STAGE
from headway.core.program import Program


def command_program(argv: Sequence[str], *, attempts: int = 1, name: str = "exec", **options: Any) -> Program:
    """Build a pipeline that runs `argv` in the current folder. `options` are pipeline or stage keys."""
    given = {key: value for key, value in {"name": name, **options}.items() if value is not None}
    stage_options = {key: given[key] for key in given if key not in PIPELINE_KEYS or key == "models"}
    stage = STAGE.read({"run": list(argv), "retry": {"attempts": attempts}, **stage_options})
    # The run's default quota would otherwise end a larger number of attempts early.
    settings = {"retry_quota": stage["retry"]["attempts"] - 1}
    settings |= {key: given[key] for key in given.keys() - stage_options.keys()}
    return Definition(SETTINGS.read(settings), {"command": stage}, Path.cwd()).program()
