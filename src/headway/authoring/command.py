"""This module wraps one command in a pipeline, for `headway exec`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from headway.authoring.definition import Definition
from headway.authoring.options import PIPELINE_KEYS, SETTINGS, STAGE
from headway.core.backoff import DEFAULT_RETRY_QUOTA
from headway.core.program import Program
from headway.core.spec import RetryPolicy

_REQUEST_ATTEMPTS = 3
"""The gateway turns off an SDK's own retries, so it makes as many, even for a command that runs once."""


def command_program(
    argv: Sequence[str], *, attempts: int | None = None, name: str = "exec", **options: Any
) -> Program:
    """Build a pipeline that runs `argv` in the current folder. `options` are pipeline or stage keys."""
    given = {key: value for key, value in {"name": name, **options}.items() if value is not None}
    stage_options = {key: given[key] for key in given if key not in PIPELINE_KEYS or key == "models"}
    stage = STAGE.read(
        {"run": list(argv), "retry": {"attempts": 1 if attempts is None else attempts}, **stage_options}
    )
    # The run's quota covers all of the command's attempts, and the retries within them.
    settings = {"retry_quota": stage["retry"]["attempts"] - 1 + DEFAULT_RETRY_QUOTA}
    settings |= {key: given[key] for key in given.keys() - stage_options.keys()}
    spec = Definition(SETTINGS.read(settings), {"command": stage}, Path.cwd()).program().spec
    command = replace(spec.stages[0], request_retry=RetryPolicy(attempts=attempts or _REQUEST_ATTEMPTS))
    return Program(replace(spec, stages=(command,)))
