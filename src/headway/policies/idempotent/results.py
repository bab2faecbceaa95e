"""Keeps a call's result as JSON, and gives it back as the same value of the same type."""

from __future__ import annotations

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_type_hints

from msgspec import Struct

from headway.errors import UsageError
from headway.survival import Loss, refuse_changes, refuse_secrets

_ANNOTATED = "return"
_TAGGED = "tagged"
_NOT_GIVEN_BACK = (
    "This idempotent call has already run, and was not run again, but its result cannot be given back"
)
_CONTAINERS: dict[str, type] = {kind.__name__: kind for kind in (tuple, set, frozenset, dict)}


class Kept(Struct, frozen=True, omit_defaults=True):
    json: str | None = None
    """None if the result could not be written as JSON."""
    type: str | None = None
    """None for plain JSON; else `_TAGGED`, the return annotation, or `module:name` of a class."""
    fault: str = (
        "it would not be read back from JSON as the same value. "
        "Return JSON values, or dataclasses or models that the return annotation describes in full."
    )
    """Why there is no JSON."""


def keep(result: object, function: Callable[..., Any] | None) -> Kept:
    """Never raises: the call has happened, and that must be recorded whatever it returned."""
    unkept = Kept()
    try:
        refuse_secrets(result)
    except Exception as error:
        return Kept(fault=str(error)) if isinstance(error, Loss) else unkept
    for type_name in (None, _TAGGED, _ANNOTATED, f"{type(result).__module__}:{type(result).__qualname__}"):
        with suppress(Exception):
            if type_name is None or type_name == _TAGGED:
                text = json.dumps(_tagged(result) if type_name else result)
            else:
                text = _adapter(type_name, function).dump_json(result, warnings="error").decode()
            restored = restore(kept := Kept(text, type_name), function)
            if type(restored) is type(result) and restored == result:
                return kept
            try:
                refuse_changes(result, restored)
            except Loss as loss:
                unkept = Kept(fault=str(loss))
    return unkept


def restore(kept: Kept, function: Callable[..., Any] | None) -> Any:
    if kept.json is None:
        raise UsageError(f"{_NOT_GIVEN_BACK}: {kept.fault}")
    try:
        if kept.type == _TAGGED:
            return json.loads(kept.json, object_hook=_untagged)
        return _adapter(kept.type, function).validate_json(kept.json) if kept.type else json.loads(kept.json)
    except (ValueError, KeyError, AttributeError) as error:
        raise UsageError(
            f"{_NOT_GIVEN_BACK}: {error}. Annotate the return with the type that it had then."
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
