"""Calls the Python function of a `when` or an `until`, in the runner."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headway.core.artifacts import Artifact
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.spec import Call
from headway.execution.python.arguments import plain_value
from headway.execution.python.function import CallFailed, Function, hints_of
from headway.execution.python.values import Format, Value
from headway.runtime.expressions import as_verdict
from headway.store.artifacts import RunArtifacts


def decide(program: Program, call: Call, value_of: Callable[[str], Any], artifacts: RunArtifacts) -> bool:
    """Raises `UsageError`. `value_of` gives an `Artifact` or JSON data, or `KeyError` to leave a default."""
    function = program.functions[call.target]
    values: dict[str, Value | None] = {}
    for name in call.parameters:
        with suppress(KeyError):
            if isinstance(value := value_of(name), Artifact):
                values[name] = Value(artifacts.read(value.body), Format(value.format, value.types))
            else:
                values[name] = plain_value(value, None)
    try:
        verdict = function(**Function(function, hints_of(function)).arguments(values, ""))
    except CallFailed as failed:
        raise UsageError(str(failed)) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"the function raised {type(error).__name__}: {error}") from None
    return as_verdict(verdict, "the function")
