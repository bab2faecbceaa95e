"""Keeps a call's result as JSON, and gives it back as the same value of the same type."""

from __future__ import annotations

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, get_type_hints

from msgspec import Struct

from headway.errors import UsageError

_ANNOTATED = "return"
_TAGGED = "tagged"
_CONTAINERS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, dict)}


class Kept(Struct, frozen=True, omit_defaults=True):
    json: str | None = None
    """None if the result could not be written as JSON."""
    type: str | None = None
    """None for plain JSON; else `_TAGGED`, the return annotation, or `module:name` of a class."""


def keep(result: object, function: Callable[..., Any] | None) -> Kept:
    """Never raises: the call has happened, and that must be recorded whatever it returned."""
    for type_name in (None, _TAGGED, _ANNOTATED, f"{type(result).__module__}:{type(result).__qualname__}"):
        try:
            if type_name is None or type_name == _TAGGED:
                text = json.dumps(_tagged(result) if type_name else result)
            else:
                text = _adapter(type_name, function).dump_json(result, warnings="error").decode()
            restored = restore(kept := Kept(text, type_name), function)
            if type(restored) is type(result) and restored == result:
                return kept
        except Exception:
            continue
    return Kept()


def restore(kept: Kept, function: Callable[..., Any] | None) -> Any:
    try:
        if kept.json is None:
            raise ValueError("it was not plain JSON, and no return annotation described it")
        if kept.type == _TAGGED:
            return json.loads(kept.json, object_hook=_untagged)
        return _adapter(kept.type, function).validate_json(kept.json) if kept.type else json.loads(kept.json)
    except (ValueError, KeyError, AttributeError) as error:
        raise UsageError(
            "This idempotent call has already run, and was not run again, but its result cannot be given "
            f"back: {error}. Return JSON values, or annotate the return type with a dataclass or a model."
        ) from error


def _adapter(type_name: str, function: Callable[..., Any] | None) -> Any:
    from pydantic import TypeAdapter

    if type_name == _ANNOTATED:
        return TypeAdapter(get_type_hints(function)[_ANNOTATED])
    # A stored name never causes an import.
    module, _, name = type_name.partition(":")
    return TypeAdapter(getattr(sys.modules[module], name))


def _tagged(value: Any) -> object:
    """Built-in values that JSON would change, each as an object whose one key names its type."""
    kind = type(value)
    if kind is bytes:
        return {"bytes": b64encode(value).decode()}
    if kind in _CONTAINERS.values():
        members = [list(pair) for pair in value.items()] if kind is dict else value
        return {kind.__name__: [_tagged(member) for member in members]}
    return [_tagged(member) for member in value] if kind is list else value


def _untagged(tagged: dict[str, Any]) -> object:
    [(name, contents)] = tagged.items()
    return b64decode(contents) if name == "bytes" else _CONTAINERS[name](contents)
