"""This module reads a pipeline's prompt files and schemas into its spec, so that a run keeps a copy."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from headway.authoring.files import parse_data, read_data_text, read_text
from headway.core.errors import UsageError
from headway.core.quantities import format_size
from headway.runtime.json_data import as_json, describe

MAX_ATTACHED_BYTES = 16 * 10**6


class Attachments:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._size = 0
        self._checked_schemas: set[bytes] = set()

    def prompt(self, name: str) -> str:
        text = read_text(self._folder / name)
        if not text.strip():
            raise UsageError(f"{self._folder / name} is empty. Write the prompt in it.")
        self._count(len(text))
        return text

    def schema(self, written: Any) -> dict[str, Any]:
        """Return a checked JSON Schema from a mapping, a path, or a Python type."""
        if isinstance(written, str):
            path = self._folder / written
            written = as_json(parse_data(read_data_text(path), path))
            if not isinstance(written, dict):
                raise UsageError(f"a schema is a JSON object, but the file holds {describe(written)}.")
        schema = written if isinstance(written, dict) else _schema_of_type(written)
        encoded = msgspec.json.encode(schema)
        self._count(len(encoded))
        if encoded not in self._checked_schemas:
            _check_schema(schema)
            self._checked_schemas.add(encoded)
        return schema

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > MAX_ATTACHED_BYTES:
            limit = format_size(MAX_ATTACHED_BYTES)
            raise UsageError(f"the stages' prompt files and schemas come to more than {limit}, the limit.")


def json_schema_of(written: Any) -> dict[str, Any]:
    """Return a checked JSON Schema from a mapping or a Python type."""
    if not isinstance(written, dict):
        return _schema_of_type(written)
    _check_schema(schema := as_json(written))
    return dict(schema)


def _schema_of_type(annotation: Any) -> dict[str, Any]:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(annotation).json_schema()
    except PydanticUserError:
        raise UsageError(f"{annotation!r} has no JSON Schema. Use a dataclass or a pydantic model.") from None


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    dialect = schema.get("$schema", "")
    if not isinstance(dialect, str):
        raise UsageError(f'"$schema" must be text, but it is {describe(dialect)}.')
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise UsageError(f"this is not a JSON Schema: at {error.json_path}, {error.message[:300]}.") from None
    except RecursionError:
        raise UsageError("the schema is nested too deeply. Move parts of it to $defs.") from None
    root = specification_with(dialect, default=DRAFT202012).create_resource(schema)
    for reference, resolver in _references(root, Registry().resolver_with_root(root)):
        try:
            resolver.lookup(reference)
        except (Unresolvable, ValueError):
            raise UsageError(
                f"the $ref {describe(reference)} is not inside this schema, and none is fetched. "
                "Copy what it names into $defs."
            ) from None


def _references(resource: Any, resolver: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(resource.contents, dict) and isinstance(resource.contents.get("$ref"), str):
        yield resource.contents["$ref"], resolver
    for inner in resource.subresources():
        yield from _references(inner, resolver.in_subresource(inner))
