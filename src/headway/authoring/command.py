"""One command as a pipeline, for `headway exec`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headway.authoring.definition import Definition
from headway.authoring.options import PIPELINE_KEYS, SETTINGS, STAGE
from headway.core.program import Program


def one_command(argv: Sequence[str], attempts: int, options: Mapping[str, Any]) -> Program:
    given = {key: value for key, value in options.items() if value is not None}
    retry = {"attempts": attempts}
    stage = STAGE.read(
        {"run": list(argv), "retry": retry, **{key: given[key] for key in given if key not in PIPELINE_KEYS}}
    )
    # The run's default quota would otherwise end a larger number of attempts early.
    settings = {"retry_quota": stage["retry"]["attempts"] - 1}
    settings |= {key: given[key] for key in given if key in PIPELINE_KEYS}
    return Definition(SETTINGS.read(settings), {"command": stage}, Path.cwd()).program()
