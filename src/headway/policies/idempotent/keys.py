"""Makes the key by which any process recognises a repeat of a call."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from pathlib import PurePath
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any
from uuid import UUID

import msgspec

from headway.core.errors import UsageError
from headway.policies.idempotent.fingerprints import fingerprint
from headway.policies.wrapping import Args, Kwargs, layers_of, name_of
from headway.runtime.json_roundtrip import fields_of

_BOOKKEEPING = frozenset({"__dict__", "__orig_class__", "__pydantic_fields_set__"})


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
    """Returns the call's key as a digest, so that no argument is stored."""
    described = {}
    for parameter, value in parts.items():
        try:
            described[parameter] = canonical(value)
        except (TypeError, RecursionError):
            raise UsageError(
                f"@idempotent cannot tell calls of {name} apart: `{parameter}` ({type(value).__name__}) is "
                "not plain data. Say what identifies a call, as in key=lambda self, order: order.id."
            ) from None
    return sha256(json.dumps([name, described, stage_key], sort_keys=True).encode()).hexdigest()[:32]


def canonical(value: Any) -> object:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if type(value) is dict:
        pairs = sorted(json.dumps([canonical(key), canonical(inner)]) for key, inner in value.items())
        return {"mapping": sha256("".join(pairs).encode()).hexdigest()}
    if type(value) in (set, frozenset):
        return {"set": sorted(json.dumps(canonical(member)) for member in value)}
    if type(value) in (list, tuple):
        return [canonical(member) for member in value]
    if isinstance(value, type):
        return {"class": value.__qualname__}
    fields = fields_of(value)
    contents = _contents(value, is_record=fields is not None)
    return {type(value).__qualname__: canonical([contents, _attributes(value) | (fields or {})])}


def _contents(value: Any, *, is_record: bool) -> object:
    """Returns what the object holds other than in attributes."""
    if isinstance(value, Mapping):
        return dict(value.items())
    for base in (list, tuple, set, frozenset):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    if is_record:
        return None
    if type(value).__bases__ == (object,) and getattr(value, "__dict__", None) == {} and not callable(value):
        return None  # The `self` of a class that holds no state.
    return msgspec.to_builtins(value)


def _attributes(value: object) -> dict[str, object]:
    """Returns all its attributes and slots except caches, since filling one must not change the key."""
    if isinstance(value, Enum):
        return {}
    state: Any = object.__getstate__(value)
    named, slots = state if isinstance(state, tuple) else (state, {})
    held = dict(named or {}) | ({} if isinstance(value, PurePath | UUID) else slots)
    return {
        name: each
        for name, each in held.items()
        if name not in _BOOKKEEPING and not isinstance(getattr(type(value), name, None), cached_property)
    }
