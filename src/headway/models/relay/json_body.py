"""This module reads and edits the top level of a JSON request, and leaves every other byte as it was."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Raw

from headway.core.errors import PermanentError

_fields_in = msgspec.json.Decoder(dict[str, Raw]).decode
_items_in = msgspec.json.Decoder(list[Raw]).decode
_NULL = Raw(b"null")


class BadRequest(PermanentError):
    """A program's request cannot be read, so nothing was sent."""


class JsonBody(Mapping[str, Any]):
    """A field is decoded only when it is read, so a long conversation costs little."""

    def __init__(self, fields: dict[str, Raw], data: bytes | None = None) -> None:
        self._fields = fields
        self._data = data
        self._values: dict[str, Any] = {}

    @classmethod
    def read(cls, data: bytes) -> JsonBody:
        try:
            return cls(_fields_in(data), data)
        except (ValueError, RecursionError):
            if not isinstance(whole := decoded(data), dict):
                raise BadRequest("The request's body must be a JSON object. Nothing was sent.") from None
            return cls({key: raw_json(value) for key, value in whole.items()}, data)

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            self._values[key] = decoded(self._fields[key])
        return self._values[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._fields else default

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    @property
    def data(self) -> bytes:
        if self._data is None:
            self._data = msgspec.json.encode(self._fields)
        return self._data

    def edited(self, changes: Mapping[str, Any]) -> JsonBody:
        """Return a body with some fields replaced. None takes a field out."""
        if not changes:
            return self
        fields = self._fields | {key: raw_json(value) for key, value in changes.items()}
        return JsonBody({key: raw for key, raw in fields.items() if changes.get(key, raw) is not None})

    def given(self) -> list[str]:
        """Return the names of the fields that are not null."""
        return [key for key, raw in self._fields.items() if raw != _NULL]

    def parts(self, lists: tuple[str, ...]) -> list[bytes]:
        """Return the JSON of every other field, and then of each item of the fields named in `lists`."""
        parts = [bytes(raw) for key, raw in self._fields.items() if key not in lists]
        for raw in filter(None, map(self._fields.get, lists)):
            try:
                parts += map(bytes, _items_in(raw))
            except ValueError:
                parts.append(bytes(raw))
        return parts


def raw_json(value: object) -> Raw:
    try:
        return Raw(msgspec.json.encode(value))
    except UnicodeEncodeError:
        return Raw(json.dumps(value).encode())


def decoded(data: bytes | Raw) -> Any:
    """Decode JSON. JavaScript sends half of a surrogate pair when it cuts a text, which msgspec refuses."""
    try:
        try:
            return msgspec.json.decode(data)
        except msgspec.DecodeError:
            return json.loads(bytes(data))
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"The request's body is not valid JSON ({error}). Nothing was sent.") from None
