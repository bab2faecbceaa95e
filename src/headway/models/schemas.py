"""This module helps to ask a model for JSON, and to find the JSON in its reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from headway.models.request import ModelRequest

Schema = dict[str, Any]
_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$defs"}
    | {"$ref", "title", "description", "minimum", "maximum", "minItems", "maxItems"}
)


def with_schema_in_prompt(request: ModelRequest) -> ModelRequest:
    """Put the schema in the prompt, for a server that refuses or ignores it as a field of the request."""
    schema = json.dumps(request.schema, ensure_ascii=False)
    return request.with_note(f"Reply with nothing but JSON that fits this JSON Schema:\n{schema}")


def is_strict(schema: Schema) -> bool:
    """Tell whether OpenAI's strict mode accepts the schema as it is. It answers any other with a 400."""
    return schema.get("type") == "object" and all(map(_is_strict_part, _parts(schema)))


def _is_strict_part(part: Schema) -> bool:
    if not part.keys() <= _STRICT_KEYWORDS or ("$ref" in part and len(part) > 1):
        return False
    if _has_type(part, "object"):
        required = set(part.get("required", ()))
        return part.get("additionalProperties") is False and required == set(part.get("properties", ()))
    return "items" in part if _has_type(part, "array") else bool(part.keys() & {"type", "anyOf", "$ref"})


def names_every_field(schema: Schema) -> bool:
    """Tell whether every object lists its properties, since Anthropic would empty a free mapping."""
    objects = (part for part in _parts(schema) if _has_type(part, "object"))
    return all(
        part.get("properties")
        and not isinstance(part.get("additionalProperties"), dict)
        and set(part.get("required", ())) <= set(part["properties"])
        for part in objects
    )


def _has_type(part: Schema, name: str) -> bool:
    types = part.get("type")
    return name in types if isinstance(types, list) else types == name


def _parts(schema: object) -> Iterator[Schema]:
    if not isinstance(schema, dict):
        yield {}
        return
    yield schema
    inner = [part for key in ("properties", "$defs") for part in schema.get(key, {}).values()]
    inner += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    for part in [*inner, schema["items"]] if "items" in schema else inner:
        yield from _parts(part)
