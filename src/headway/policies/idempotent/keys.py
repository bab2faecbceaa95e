"""What makes two calls the same call, in any process."""

from __future__ import annotations

import dis
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from types import CodeType
from typing import Any

import msgspec

from headway.errors import UsageError
from headway.policies.wrapping import name_of


def lasting_name(function: Callable[..., Any]) -> str:
    """A script goes by its file's name, so that it is the same whether it is run or imported."""
    function = inspect.unwrap(getattr(function, "func", function))
    module = getattr(function, "__module__", None) or ""
    namespace = getattr(function, "__globals__", {})
    if module == "__main__" and namespace.get("__spec__") is not None:
        module = namespace["__spec__"].name
    if not namespace.get("__package__") and namespace.get("__file__"):
        module = PurePath(namespace["__file__"]).stem
    name = f"{module}.{name_of(function)}"
    return f"{name}:{_digest(_fixed_part(function.__code__))[:8]}" if name.endswith("<lambda>") else name


def captured_by(function: Callable[..., Any]) -> str | None:
    """A digest of what tells a closure from the others that its factory makes."""
    function = inspect.unwrap(getattr(function, "func", function))
    if not (cells := getattr(function, "__closure__", None)):
        return None
    code, captured = function.__code__, {}
    rebound = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_DEREF"}
    for name, cell in zip(code.co_freevars, cells, strict=True):
        with suppress(ValueError):  # It has no value yet.
            captured[name] = None if name in rebound else _fixed_part(cell.cell_contents)
    return _digest(captured)


def _fixed_part(value: object) -> object:
    """Of what can change from one call to the next, such as a list or a client, only the type."""
    if value is None or isinstance(value, str | bytes | int | float | Enum | PurePath):
        return repr(value)
    if isinstance(value, tuple):
        return [_fixed_part(member) for member in value]
    if isinstance(value, frozenset):
        return sorted(_digest(_fixed_part(member)) for member in value)
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, value.co_freevars, _fixed_part(value.co_consts)]
    return lasting_name(value) if inspect.isfunction(value) else type(value).__qualname__


def _digest(described: object) -> str:
    return sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:32]


def key_of(name: str, parts: Mapping[str, object], stage_key: str | None) -> str:
    """A digest, so that no argument is stored."""
    described = {}
    for parameter, value in parts.items():
        try:
            described[parameter] = _canonical(value)
        except (TypeError, RecursionError):
            raise UsageError(
                f"@idempotent cannot tell calls of {name} apart: `{parameter}` ({type(value).__name__}) is "
                "not plain data. Say what identifies a call, as in key=lambda self, order: order.id."
            ) from None
    return _digest([name, described, stage_key])


def _canonical(value: object) -> object:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        pairs = sorted(json.dumps([_canonical(key), _canonical(inner)]) for key, inner in value.items())
        return {"mapping": sha256("".join(pairs).encode()).hexdigest()}
    if isinstance(value, set | frozenset):
        return {"set": sorted(json.dumps(_canonical(member)) for member in value)}
    if isinstance(value, list | tuple):
        return [_canonical(member) for member in value]
    if isinstance(value, type):
        return {"class": value.__qualname__}
    return {type(value).__qualname__: _canonical(_contents(value))}


def _contents(value: Any) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    for listing in ("__dataclass_fields__", "__struct_fields__", "__pydantic_fields__"):
        if fields := getattr(type(value), listing, None):
            named = {name: getattr(value, name) for name in fields}
            return named | (getattr(value, "__pydantic_extra__", None) or {})
    if type(value).__bases__ == (object,) and getattr(value, "__dict__", None) == {} and not callable(value):
        return None  # The `self` of a class that holds no state.
    return msgspec.to_builtins(value)
