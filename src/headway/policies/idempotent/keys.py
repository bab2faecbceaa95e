"""What makes two calls the same call, in any process."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from pathlib import PurePath
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any

import msgspec

from headway.errors import UsageError
from headway.policies.idempotent.fingerprints import fingerprint
from headway.policies.wrapping import Args, Kwargs, layers_of, name_of


def lasting_name(function: Callable[..., Any]) -> str:
    """A script goes by its file's name, so that it is the same whether it is run or imported."""
    *_, function = layers_of(function)
    module = getattr(function, "__module__", None) or ""
    namespace = getattr(function, "__globals__", {})
    if module == "__main__" and namespace.get("__spec__") is not None:
        module = namespace["__spec__"].name
    if not namespace.get("__package__") and namespace.get("__file__"):
        module = PurePath(namespace["__file__"]).stem
    name = f"{module}.{name_of(function)}"
    return f"{name}:{str(fingerprint(function.__code__))[:8]}" if name.endswith("<lambda>") else name


def arguments_of(function: Callable[..., Any], args: Args, kwargs: Kwargs) -> dict[str, object]:
    """What a partial or a bound method has fixed is an argument too."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    parts = dict(bound.arguments)
    for layer in layers_of(function):
        if isinstance(layer, partial):
            fixed: object = [layer.args, layer.keywords]
            name = "what its partial holds"
        elif isinstance(layer, MethodType | BuiltinMethodType) and not isinstance(layer.__self__, ModuleType):
            fixed, name = layer.__self__, "its bound object"
        else:
            continue
        parts[name] = [parts[name], fixed] if name in parts else fixed
    return parts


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
    return sha256(json.dumps([name, described, stage_key], sort_keys=True).encode()).hexdigest()[:32]


def _canonical(value: object) -> object:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Mapping):
        pairs = sorted(json.dumps([_canonical(key), _canonical(inner)]) for key, inner in value.items())
        return {"mapping": sha256("".join(pairs).encode()).hexdigest()}
    if isinstance(value, set | frozenset):
        return {"set": sorted(json.dumps(_canonical(member)) for member in value)}
    if isinstance(value, list | tuple):
        members = [_canonical(member) for member in value]
        return {type(value).__qualname__: members} if hasattr(value, "_fields") else members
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
