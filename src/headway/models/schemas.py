"""This module helps to ask a model for JSON, and to find the JSON in its reply."""

from __future__ import annotations

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from headway.models.request import ModelRequest

Schema = dict[str, Any]
_STRICT_KEYWORDS = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf", "$defs"}
    | {"$ref", "title", "description", "minimum", "maximum", "minItems", "maxItems"}
)
# `pattern` is left out, since claude exits on a pattern that only Python can read.
_CLAUDE_KEYWORDS = (
    _STRICT_KEYWORDS
    | {"oneOf", "allOf", "definitions", "default", "examples", "format", "uniqueItems", "multipleOf"}
    | {"minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum", "minProperties", "maxProperties"}
)
_ANTHROPIC_KEYWORDS = frozenset({"type", "required", "enum", "const", "$ref", "title", "description"})
_ANTHROPIC_VALUES: dict[str, tuple[object, ...]] = {
    "minItems": (0, 1),
    "format": ("date", "time", "date-time", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
_UNSUPPORTED_STRUCTURE = frozenset({"allOf", "prefixItems", "patternProperties", "definitions", "if"})
_MAX_OPTIONAL_FIELDS = 24
_MAX_UNIONS = 16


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


def fits_claude_cli(schema: Schema) -> bool:
    """Tell whether `claude --json-schema` takes the schema. It exits on a keyword that it does not know."""
    is_tool_input = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf"}
    return is_tool_input and all(
        part.keys() <= _CLAUDE_KEYWORDS
        and str(part.get("$ref", "#")).startswith("#")
        and not isinstance(part.get("items"), list)
        for part in _parts(schema)
    )


def for_anthropic(schema: Schema) -> Schema | None:
    """Return the schema as Anthropic's structured output takes it, or None if it must be asked in words."""
    parts = list(_parts(schema))
    optional = sum(len(part.get("properties", {}).keys() - set(part.get("required", ()))) for part in parts)
    unions = sum(
        bool(part.keys() & {"anyOf", "oneOf"}) or isinstance(part.get("type"), list) for part in parts
    )
    if optional > _MAX_OPTIONAL_FIELDS or unions > _MAX_UNIONS or not all(map(_fits_anthropic, parts)):
        return None
    return _reduced(schema) if _references_end(schema) else None


def _fits_anthropic(part: Schema) -> bool:
    if part.keys() & _UNSUPPORTED_STRUCTURE or not part.keys() & {
        "type",
        "$ref",
        "anyOf",
        "oneOf",
        "enum",
        "const",
    }:
        return False
    if any(isinstance(value, dict | list) for value in (*part.get("enum", ()), part.get("const"))):
        return False
    if len(part.keys() & {"anyOf", "oneOf", "$ref", "properties"}) > 1:
        return False
    if _has_type(part, "object"):
        # Anthropic closes every object, which would empty a free mapping.
        fields = part.get("properties")
        is_mapping = not fields or isinstance(part.get("additionalProperties"), dict)
        return not is_mapping and set(part.get("required", ())) <= set(part["properties"])
    return "items" in part or not _has_type(part, "array")


def _references_end(schema: Schema) -> bool:
    """Tell whether every `$ref` names one of `$defs`, and none leads back to itself."""
    named = {f"#/$defs/{name}": part for name, part in schema.get("$defs", {}).items()}
    uses = {
        name: {part["$ref"] for part in _parts(whole) if "$ref" in part}
        for name, whole in {**named, "": schema}.items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return False
    return uses[""] <= named.keys()


def _reduced(part: Schema) -> Schema:
    """Keep the keywords that Anthropic enforces, and move the others into the description."""
    kept: Schema = {"additionalProperties": False} if _has_type(part, "object") else {}
    rules: Schema = {}
    for key, value in part.items():
        if key in ("properties", "$defs"):
            kept[key] = {name: _reduced(inner) for name, inner in value.items()}
        elif key in ("anyOf", "oneOf"):
            kept["anyOf"] = [_reduced(inner) for inner in value]
        elif key == "items":
            kept[key] = _reduced(value)
        elif key in _ANTHROPIC_KEYWORDS or value in _ANTHROPIC_VALUES.get(key, ()):
            kept[key] = value
        elif key not in ("additionalProperties", "$schema", "$id", "discriminator"):
            rules[key] = value
    if "enum" in kept or "const" in kept:
        kept.pop("type", None)  # It refuses an enum beside a list of types.
    if rules:
        kept["description"] = f"{part.get('description', '')} {json.dumps(rules, ensure_ascii=False)}".strip()
    return kept


def _has_type(part: Schema, name: str) -> bool:
    types = part.get("type")
    return name in types if isinstance(types, list) else types == name


def _parts(schema: object) -> Iterator[Schema]:
    if not isinstance(schema, dict):
        yield {}
        return
    yield schema
    inner = [part for key in ("properties", "$defs", "definitions") for part in schema.get(key, {}).values()]
    inner += [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if isinstance(values := schema.get("additionalProperties"), dict):
        inner.append(values)
    for part in [*inner, schema["items"]] if "items" in schema else inner:
        yield from _parts(part)
