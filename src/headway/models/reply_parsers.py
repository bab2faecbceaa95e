"""This module turns the `schema=` of `Models.ask` into a JSON Schema to send and a parser for the reply."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from headway.core.classify import readable
from headway.core.errors import UsageError
from headway.core.failures import FailureKind
from headway.models.request import ModelError
from headway.models.schemas import Schema
from headway.runtime.json_in_text import extract_json


class ReplyParser(Struct, frozen=True):
    schema: Schema
    parse: Callable[[str], Any]
    """This raises `ValueError` for text that does not fit the schema."""

    def read(self, text: str) -> Any:
        try:
            return self.parse(extract_json(text))
        except ValueError as error:
            raise ModelError.of_kind(
                FailureKind.GATE, readable(f"The reply does not fit the schema: {error}")
            ) from None


def parser_for(schema: Any) -> ReplyParser:
    return _of_json_schema(dict(schema)) if isinstance(schema, Mapping) else _of_type(schema)


@lru_cache(maxsize=256)
def _of_type(annotation: Any) -> ReplyParser:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    try:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        schema = adapter.json_schema()
    except PydanticUserError as error:
        raise UsageError(
            f"schema= takes a JSON Schema, or a type that pydantic can read: {error.message}"
        ) from None

    def parse(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"
                for fault in error.errors()
            )
            raise ValueError("; ".join(faults)) from None

    return ReplyParser(schema, parse)


def _of_json_schema(schema: Schema) -> ReplyParser:
    from jsonschema import SchemaError, exceptions, validators
    from referencing import Registry

    kind = validators.validator_for(schema)
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise UsageError(f"schema= is not a valid JSON Schema: {error.message}") from None
    validator = kind(schema, registry=Registry())  # With no registry entries, no `$ref` is fetched.

    def parse(text: str) -> Any:
        value = msgspec.json.decode(text)
        if (fault := exceptions.best_match(validator.iter_errors(value))) is not None:
            raise ValueError(f"{fault.json_path}: {fault.message}")
        return value

    return ReplyParser(schema, parse)
