"""Keeps a call's result as JSON, and gives it back as the same value of the same type."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any, get_type_hints

from msgspec import Struct

from headway.errors import UsageError

_ANNOTATED = "return"


class Kept(Struct, frozen=True, omit_defaults=True):
    json: str | None = None
    """None if the result could not be written as JSON."""
    type: str | None = None
    """None for plain JSON; else the return annotation, or `module:name` of a class."""


def keep(result: object, function: Callable[..., Any] | None) -> Kept:
    """Never raises: the call has happened, and that must be recorded whatever it returned."""
    for type_name in (None, _ANNOTATED, f"{type(result).__module__}:{type(result).__qualname__}"):
        try:
            text = (
                _adapter(type_name, function).dump_json(result, warnings="error").decode()
                if type_name
                else json.dumps(result)
            )
            restored = restore(kept := Kept(text, type_name), function)
            if type(restored) is type(result) and _without_tuples(restored) == _without_tuples(result):
                return kept
        except Exception:
            continue
    return Kept()


def restore(kept: Kept, function: Callable[..., Any] | None) -> Any:
    try:
        if kept.json is None:
            raise ValueError("it was not plain JSON, and no return annotation described it")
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


def _without_tuples(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_without_tuples(member) for member in value]
    return {key: _without_tuples(inner) for key, inner in value.items()} if type(value) is dict else value
