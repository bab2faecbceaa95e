"""Stores an error that a step raised, so that a replay can raise it again for the code that caught it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from headway.core.failures import Failure
from headway.core.spec import RetryPolicy
from headway.execution.python.values import Format, Value
from headway.policies.wrapping import layers_of
from headway.runtime.typed_json import Classes, Reader, write
from headway.runtime.typed_json.classes import name_of


def failure_of(error: BaseException, policy: RetryPolicy | None = None) -> Failure:
    from msgspec.structs import replace

    from headway.execution.python.function import Purpose, failure_from
    from headway.runtime.masking import mask

    failure = failure_from(error, Purpose.STAGE, policy).failure
    return replace(failure, message=mask(failure.message).encode(errors="replace").decode())


def write_error(error: Exception, function: Callable[..., Any]) -> Value | None:
    """Return None if it would not come back whole, as when it holds a response. The step is then redone."""
    from headway.core.classify.marks import MARK

    with suppress(Exception):
        attributes = {name: value for name, value in vars(error).items() if name != MARK}
        args = list(error.__reduce__()[1] if isinstance(error, OSError) else error.args)
        data, types = write(
            {"error": name_of(type(error)), "args": args, "attributes": attributes}, Classes()
        )
        back = read_error(value := Value(data, Format("json", types)), function)
        if type(back) is type(error) and str(back) == str(error):
            return value
    return None


def read_error(value: Value, function: Callable[..., Any]) -> Exception | None:
    """Return None if today's code no longer has such an error."""
    with suppress(Exception):
        stored = Reader(Classes(imports=False)).read(value.data, value.format.types)
        *_, innermost = layers_of(function)
        # A script's class reaches a worker only as a global of the functions that name it.
        nearby = getattr(innermost, "__globals__", {}).get(stored["error"].partition(":")[2])
        cls = Classes(nearby or Any, imports=False).find(stored["error"])
        if issubclass(cls, Exception):
            error: Exception = cls.__new__(cls, *stored["args"])
            builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
            builtin.__init__(error, *stored["args"])
            vars(error).update(stored["attributes"])
            return error
    return None
