"""Between stored bytes and the Python values that annotations ask for."""

from __future__ import annotations

import io
import json
import os
import types
import typing
from contextlib import suppress
from functools import cached_property
from typing import Any, BinaryIO, Literal

import msgspec

from headway.survival import Loss, refuse_changes, refuse_secrets

Format = Literal["text", "json"]
_SCALARS = (str, int, float, bool, bytes, types.NoneType)


class Value(msgspec.Struct, array_like=True, gc=False):
    """An artifact or an input on its way to a parameter. A large one is at `path`."""

    data: bytes = b""
    format: Format = "text"
    path: str | None = None

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data) if self.path is None else open(self.path, "rb")

    def read(self) -> bytes:
        if self.path is None:
            return self.data
        with self.open() as file:
            return file.read()


class Mismatch(Exception):
    """A value is not what its annotation asks for. The message is a complaint that a model can act on."""


class Shape:
    """One annotation. pydantic is imported only for a value that is not plainly right already."""

    def __init__(self, hint: Any) -> None:
        self._hint = types.NoneType if hint is None else hint
        union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        self._choices = typing.get_args(hint) if union else (self._hint,)
        self._is_open = any(choice in (Any, object) for choice in self._choices)
        self.is_file = any(BinaryIO in (choice, typing.get_origin(choice)) for choice in self._choices)
        self.is_file |= typing.IO[bytes] in self._choices
        self.takes_text = self._is_open or any(map(_is_textual, self._choices))

    def load(self, value: Value, *, strict: bool = False) -> Any:
        """Unless `strict`, text such as "8" will do for a number, as it does on a command line."""
        if self.is_file:
            return value.open()
        data = value.read()
        if bytes in self._choices:
            return data
        try:
            if value.format == "text" and self.takes_text:
                return self._validate(data.decode(), strict=strict)
            try:
                parsed = msgspec.json.decode(data)
            except msgspec.DecodeError:
                if value.format == "json":
                    raise
                return self._validate(data.decode().removesuffix("\n"), strict=strict)
            if _conforms(parsed, self._hint):
                return parsed
            if str in self._choices and set(self._choices) <= {str, types.NoneType}:
                return None if parsed is None else data.decode()
            return self._validate(parsed, data, strict=strict)
        except UnicodeDecodeError:
            raise Mismatch("it is not UTF-8 text. To take it as it is, annotate it as bytes.") from None
        except (msgspec.DecodeError, RecursionError) as error:
            from headway.execution.json_syntax import fault_in

            raise Mismatch(f"it {fault_in([data]) or f'cannot be read: {error}'}.") from None

    def dump(self, result: Any) -> tuple[bytes | BinaryIO, Format]:
        """Check a function's result, and give the bytes to store."""
        if (self.is_file or self._is_open) and isinstance(result, io.BufferedIOBase | io.RawIOBase):
            return typing.cast(BinaryIO, result), "text"
        plain = _conforms(result, self._hint)
        result = result if plain else self._validate(result, strict=True)
        try:
            if isinstance(result, str):
                return str.encode(result), "text"
            if isinstance(result, bytes | bytearray):
                return bytes(result), "text"
            if plain and (type(result) in _SCALARS or _is_built_in(result)):
                return _json_of(result), "json"
            return self._checked_json(result, None if plain else self._adapter), "json"
        except Loss as loss:
            raise Mismatch(str(loss)) from loss
        except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
            raise Mismatch(
                f"it cannot be stored: {error}. Return text, bytes, JSON data, a dataclass or a model."
            ) from None

    @staticmethod
    def _checked_json(result: Any, adapter: Any) -> bytes:
        refuse_secrets(result)
        if adapter is None:
            back = msgspec.json.decode(data := _json_of(result))
        else:
            data = _json_of(adapter.dump_python(result, mode="json", by_alias=True, warnings="error"))
            try:
                back = adapter.validate_json(data)
            except Exception:  # A type may be meant only for writing.
                back = msgspec.json.decode(data)
        refuse_changes(result, back)
        return data

    def _validate(self, value: Any, as_json: bytes | None = None, *, strict: bool = False) -> Any:
        if _conforms(value, self._hint):
            return value
        if self._adapter is None:
            try:
                return msgspec.convert(_as_data(value), self._hint, strict=strict)
            except (TypeError, ValueError, RecursionError) as error:
                raise Mismatch(f"it does not match {self._name}: {error}.") from None
        from pydantic import ValidationError

        try:
            if as_json:
                return self._adapter.validate_json(as_json, strict=strict or None)
            return self._validate_strictly(value) if strict else self._adapter.validate_python(value)
        except ValidationError as error:
            faults = [
                ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
                for fault in error.errors()[:10]
            ]
            raise Mismatch(f"it does not match {self._name}: {'; '.join(faults)}.") from None

    def _validate_strictly(self, value: Any) -> Any:
        """As it is, or as JSON: a dict may stand for a model and text for a date, but "yes" is no bool."""
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python(value, strict=True)
        except ValidationError as error:
            try:
                as_json = json.dumps(_as_data(value), allow_nan=False)
            except (TypeError, ValueError, RecursionError):
                raise error from None
        return self._adapter.validate_json(as_json, strict=True)

    @property
    def _name(self) -> str:
        return self._hint.__name__ if isinstance(self._hint, type) else str(self._hint).replace("typing.", "")

    @cached_property
    def _adapter(self) -> Any:
        """None for what only msgspec knows: its structs, and `typing.TypedDict` before Python 3.12."""
        from pydantic import PydanticUserError, TypeAdapter

        try:
            return TypeAdapter(self._hint)
        except PydanticUserError:
            return None


def _is_textual(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return _is_textual(arguments[0])
    return hint is str or getattr(hint, "__supertype__", None) is str


def _conforms(value: Any, hint: Any) -> bool:
    """Whether `hint` is made of JSON's own types, and `value` is exactly that."""
    if type(value) is hint:
        return hint in _SCALARS or hint in (dict, list)
    if hint is Any or hint is object:
        return True
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, choice) for choice in arguments)
    if origin is not type(value):
        return hint is None and value is None
    if origin is list and len(arguments) == 1:
        return all(_conforms(member, arguments[0]) for member in value)
    if origin is dict and len(arguments) == 2 and arguments[0] is str:
        return all(type(key) is str and _conforms(member, arguments[1]) for key, member in value.items())
    return False


def _is_built_in(result: Any) -> bool:
    """No model, no secret and no key but text. An encoder that sorts refuses those, faster than any walk."""
    with suppress(TypeError):
        return bool(_sorting_encoder.encode(result))
    return False


def _json_of(result: Any) -> bytes:
    data = _encoder.encode(result)
    if result is not None and data.rfind(b"null") >= 0:  # Quicker than `in`.
        # msgspec would store NaN and infinity as null.
        json.dumps(msgspec.to_builtins(result, enc_hook=_simplify, str_keys=True), allow_nan=False)
    return data


def _as_data(value: Any) -> Any:
    return msgspec.to_builtins(value, builtin_types=(bytes, bytearray), enc_hook=_simplify, str_keys=True)


def _simplify(unknown: Any) -> Any:
    if hasattr(unknown, "model_dump") and not isinstance(unknown, type):
        return unknown.model_dump(mode="json", by_alias=True)
    if isinstance(unknown, os.PathLike):
        return os.fspath(unknown)
    for base in (str, float, int):
        if isinstance(unknown, base):
            return base(unknown)
    raise TypeError(f"{type(unknown).__name__} has no JSON form")


_encoder = msgspec.json.Encoder(enc_hook=_simplify)
_sorting_encoder = msgspec.json.Encoder(order="deterministic")
