"""Refuses a value that would come back from JSON as something else, with nothing to show for it."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SEQUENCES = (list, tuple, deque, set, frozenset)
_Path = tuple[object, ...]


class Loss(Exception):
    """The message names the field, and never shows its value."""

    def __init__(self, path: _Path, fault: str) -> None:
        dotted = "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in path)
        super().__init__(f'the field "{dotted.removeprefix(".")}" {fault}' if path else f"it {fault}")


class SecretLoss(Loss):
    pass


def refuse_secrets(value: object) -> None:
    """Masked, a secret would be a wrong value; unmasked, a leak."""
    for path, part in _parts(value, ()):
        if hasattr(type(part), "get_secret_value") and part.get_secret_value() not in ("", b""):
            raise SecretLoss(path, "is a secret, and none is stored. Pass secrets through the environment.")


def refuse_changes(value: Any, back: Any, path: _Path = ()) -> None:
    """`back` is what was read from the JSON of `value`. A date that is now its text has not changed."""
    if hasattr(type(value), "model_validate_json") and not hasattr(type(back), "model_validate_json"):
        try:
            back = value.model_validate_json(msgspec.json.encode(back))
        except Exception:  # Whoever asks for this class will be told so.
            return
    with suppress(Exception):  # Arrays have no plain answer.
        if value == back:
            return
    if isinstance(value, Mapping) and isinstance(back, Mapping):
        if len(value) != len(back):
            raise _collision(value, path) or _change(path)
        for (key, member), in_its_place in zip(value.items(), back.values(), strict=True):
            refuse_changes(member, back.get(key, in_its_place), (*path, key))
    elif isinstance(value, _SEQUENCES) and isinstance(back, _SEQUENCES):
        if len(value) != len(back):
            raise _change(path)
        if not isinstance(value, set | frozenset):
            for index, (member, read) in enumerate(zip(value, back, strict=True)):
                refuse_changes(member, read, (*path, index))
    elif (fields := fields_of(value)) and back is not None:
        read = back if isinstance(back, dict) else fields_of(back) or {}
        for name in filter(read.__contains__, fields):
            refuse_changes(fields[name], read[name], (*path, name))
    elif _differs(value, back):
        raise _change(path)


def fields_of(value: Any) -> dict[str, Any] | None:
    """None unless it is a dataclass, a struct, an attrs class or a model."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__pydantic_fields__"):
        names = [*kind.__pydantic_fields__]
    elif isinstance(value, msgspec.Struct):
        names = [*value.__struct_fields__]
    else:
        return None
    declared = {name: getattr(value, name) for name in names if hasattr(value, name)}
    return declared | (getattr(value, "__pydantic_extra__", None) or {})


def _parts(value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    yield path, value
    if isinstance(value, Mapping):
        members = [*value.items(), *(("(key)", key) for key in value if type(key) not in _SCALARS)]
    else:
        members = [*(enumerate(value) if isinstance(value, _SEQUENCES) else (fields_of(value) or {}).items())]
    for step, member in members:
        if type(member) not in _SCALARS:
            yield from _parts(member, (*path, step))


def _differs(value: Any, back: Any) -> bool:
    kinds = {type(value), type(back)}
    if value is None or back is None:
        return value is not back and not isinstance(value, Enum)
    if len(kinds) > 1:
        return kinds <= _SCALARS
    is_comparable = isinstance(value, Enum) or any(
        "__eq__" in vars(base) for base in type(value).__mro__[:-1]
    )
    return is_comparable and (value == value) is True  # NaN and arrays are not.


def _collision(mapping: Mapping[Any, Any], path: _Path) -> Loss | None:
    seen: dict[str, object] = {}
    for key in mapping:
        if (first := seen.setdefault(str(msgspec.to_builtins(key, enc_hook=str)), key)) is not key:
            return Loss(path, f"has the keys {first!r} and {key!r}, which are one key in JSON. Rename one.")
    return None


def _change(path: _Path) -> Loss:
    return Loss(
        path,
        "would be read back from JSON as another value. "
        "Remove what drops or alters it, such as exclude=True, init=False, a one-way alias or a serializer.",
    )
