"""This module decides how Jinja sees a run's data, in prompts and expressions alike."""

from __future__ import annotations

import json
from typing import Any

import msgspec
from jinja2.sandbox import ImmutableSandboxedEnvironment

from headway.runtime.json_in_text import extract_json


class ParsedText:
    """This is JSON data that prints as the text from which it was parsed."""

    _text: str

    def __str__(self) -> str:
        return self._text


class _ParsedObject(ParsedText, dict[str, Any]):
    pass


class _ParsedList(ParsedText, list[Any]):
    pass


def data_or_text(text: str) -> object:
    if not text.lstrip().startswith(("{", "[", "```", "<think")):
        return text
    try:
        data = msgspec.json.decode(extract_json(text))
    except (ValueError, RecursionError):
        return text
    if not isinstance(data, dict | list):
        return text
    parsed = _ParsedObject(data) if isinstance(data, dict) else _ParsedList(data)
    parsed._text = text
    return parsed


class DataEnvironment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        # In JSON data `plan.items` means the field, where Jinja would find the method of `dict`.
        if isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        if isinstance(obj, str) and not hasattr(obj, attribute):
            return self.undefined(no_field(obj, attribute))
        return super().getattr(obj, attribute)


def no_field(owner: object, name: object) -> str:
    if owner is None:
        return f'a stage that gave nothing, or none, has no field "{name}" (test it first, as in "x and x.y")'
    if isinstance(owner, str):
        return (
            f'text that is not JSON has no field "{name}" (give the stage that makes it gate: {{json: true}})'
        )
    return f'it has no field "{name}"'


def to_json(value: object, indent: int | None = None) -> str:
    """Replace Jinja's `tojson`, which is made for web pages and escapes `<`, `&` and `'`."""
    return json.dumps(value, ensure_ascii=False, indent=indent)
