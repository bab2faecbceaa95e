"""This module describes a Python function's parameters without calling it."""

from __future__ import annotations

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from headway.core.errors import UsageError
from headway.core.spec import InputType
from headway.runtime.json_data import is_record

_TYPES_BY_NAME: dict[str, InputType] = {
    "any": "any",
    **dict.fromkeys(("str", "bytes", "decimal", "path"), "string"),
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    **dict.fromkeys(("list", "tuple", "set", "frozenset", "sequence", "iterable", "collection"), "array"),
    **dict.fromkeys(("dict", "mapping"), "object"),
}
_INNERMOST_BRACKETS = re.compile(r"(\w*)\[([^\[\]]*)\]")
_UNIONS = ("Union", "Annotated")


class Parameter(Struct, frozen=True):
    name: str
    required: bool
    type: InputType | None = None
    """This comes from the annotation, or else the default. It is None for a union of several types."""
    allows_none: bool = True


class Signature(Struct, frozen=True):
    parameters: tuple[Parameter, ...]
    """These are the parameters that can be passed by name."""
    is_async: bool


def signature_of(function: Callable[..., Any]) -> Signature:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("the function is a generator. Make it return its result.")
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        raise UsageError(f"the parameters of {function!r} cannot be read. Wrap it in a function.") from None
    parameters = []
    for parameter in listed:
        required = parameter.default is parameter.empty
        if parameter.kind is parameter.POSITIONAL_ONLY and required:
            raise UsageError(
                f'the parameter "{parameter.name}" is given by name, so take out the "/" after it.'
            )
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            annotated = parameter.annotation is not parameter.empty
            kind = input_type(parameter.annotation) if annotated else type_by_default(parameter.default)
            takes_none = not annotated or parameter.default is None or allows_none(parameter.annotation)
            parameters.append(Parameter(parameter.name, required, kind, takes_none))
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
    return Signature(tuple(parameters), is_async)


def allows_none(hint: object) -> bool:
    """Return whether an annotation admits None. A string annotation is matched, never evaluated."""
    if isinstance(hint, str):
        # Brackets other than those of a union hold the types of members, and say nothing of the whole.
        hint = re.sub(r"\bOptional\[", "Union[None,", hint)
        while (
            flat := _INNERMOST_BRACKETS.sub(lambda m: f" {m[2]} " if m[1] in _UNIONS else m[1], hint)
        ) != hint:
            hint = flat
        return re.search(r"\b(None|Any|object)\b", hint) is not None
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType, typing.Annotated):
        return any(map(allows_none, arguments[:1] if origin is typing.Annotated else arguments))
    return hint in (None, types.NoneType, Any, object) or isinstance(hint, typing.TypeVar)


def type_by_default(default: object) -> InputType:
    """Return the input type of a parameter that has no annotation, from its default."""
    return input_type(type(default)) or "any"


def input_type(hint: object) -> InputType | None:
    """Return the JSON type that an annotation asks for. A string annotation is matched, never evaluated."""
    if isinstance(hint, str):
        plain = re.sub(r"\b(?:\w+\.)+|\b(?:Optional|Annotated)\[|None\s*\||\|\s*None|['\"\s]", "", hint)
        outer = re.match(r"(\w+)(?:[\[\],]|$)", plain)
        return _TYPES_BY_NAME.get(outer[1].lower()) if outer else None
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return input_type(arguments[0])
    if origin in (typing.Union, types.UnionType, typing.Literal):
        members = map(type, arguments) if origin is typing.Literal else arguments
        kinds = {input_type(member) for member in members if member is not types.NoneType}
        return "number" if kinds == {"integer", "number"} else kinds.pop() if len(kinds) == 1 else None
    cls = origin or hint
    if not isinstance(cls, type):
        return None
    if issubclass(cls, str | bytes):
        return "string"
    if issubclass(cls, Mapping) or is_record(cls):
        return "object"
    named = (_TYPES_BY_NAME.get(base.__name__.lower()) for base in cls.__mro__)
    return next(filter(None, named), "array" if issubclass(cls, Sequence) else None)
