"""Turns a step's arguments and result into bytes and a digest, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from headway.core.artifacts import Artifact, SecretRef
from headway.core.errors import LogicalError, UsageError
from headway.core.log import MAX_CONTENT_BYTES
from headway.execution.python.function import hints_of
from headway.execution.python.values import TEXT, Format, Mismatch, Shape, Value
from headway.policies.idempotent.keys import canonical
from headway.policies.replay import digest_of
from headway.policies.wrapping import Args, Kwargs
from headway.runtime.json_roundtrip import Loss
from headway.runtime.masking import Secrets
from headway.runtime.stored_secrets import SecretUnavailable, fill_in, mask_stored
from headway.runtime.typed_json import Classes, member_types, named_types, write

_SCALARS = frozenset({str, int, float, bool, type(None)})
_encode = msgspec.json.Encoder().encode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class StepSignature:
    def __init__(self, name: str, function: Callable[..., Any], ignored: tuple[str, ...]) -> None:
        self._name = name
        self._ignored = ignored
        self._signature = inspect.signature(function)
        try:
            self._hints = hints_of(function)
        except UsageError as error:
            raise UsageError(f'step "{name}": {error}') from None
        self._result = Shape(self._hints.get("return", Any))

    def bind(self, args: Args, kwargs: Kwargs, *, with_ignored: bool = False) -> dict[str, Any]:
        """Return the arguments by name, with defaults filled in, and without the ignored ones."""
        bound = self._signature.bind(*args, **kwargs)
        if len(bound.arguments) < len(self._signature.parameters):
            bound.apply_defaults()
        if with_ignored or not self._ignored:
            return bound.arguments
        return {name: value for name, value in bound.arguments.items() if name not in self._ignored}

    def digest(self, arguments: Mapping[str, Any], *, advice: str | None) -> str:
        """Refuse an argument that is not plain data with `advice`, or leave it out if that is None."""
        parts = []
        for name, value in sorted(arguments.items()):
            try:
                parts.append((name, value if type(value) in _SCALARS else canonical(value)))
            except (TypeError, RecursionError):
                if advice is not None:
                    raise UsageError(
                        f'step "{self._name}" cannot tell its calls apart: `{name}` ({type(value).__name__}) '
                        f"is not plain data. {advice.format(name=name)}"
                    ) from None
        return digest_of(parts)

    def write_arguments(self, arguments: Mapping[str, Any]) -> tuple[bytes, str | None]:
        """Return them as a JSON object with its types. Any that cannot be stored is left out."""
        members, types = {}, {}
        for name, value in arguments.items():
            with suppress(Loss):
                data, types[name] = write(value, Classes(self._hints.get(name, Any)))
                members[name] = msgspec.Raw(data)
        if len(data := _encode(members)) > MAX_CONTENT_BYTES:
            raise UsageError(f'The arguments of step "{self._name}" are over 32 MiB. Pass a path instead.')
        return data, named_types(types) if any(types.values()) else None

    def with_arguments(
        self, args: Args, kwargs: Kwargs, artifact: Artifact, data: bytes
    ) -> tuple[Args, Kwargs]:
        """Return the call with another call's stored arguments in place of its own."""
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        for name in bound.arguments:
            with suppress(KeyError, Mismatch, SecretUnavailable):
                stored = stored_arguments(artifact, data, [name])[name]
                bound.arguments[name] = Shape(Any, (self._hints.get(name, Any),)).load(stored)
        return bound.args, bound.kwargs

    def write_result(self, result: Any) -> tuple[Value, Any]:
        """Return the result as it is stored, and as a replay will give it, or raise `LogicalError`."""
        try:
            data, format = self._result.dump(result)
            if not isinstance(data, bytes):
                with data as file:
                    data = file.read(MAX_CONTENT_BYTES + 1)
            if len(data) > MAX_CONTENT_BYTES:
                raise Mismatch("it is over the limit of 32 MiB. Write it to a file, and return the path.")
            value = Value(data, format)
            return value, result if type(result) is str and self._result.takes_text else self._result.load(
                value
            )
        except Mismatch as error:
            raise LogicalError(f'The result of step "{self._name}" was refused: {error}') from None

    def read_result(self, value: Value) -> Any:
        """Raise `Mismatch` if it no longer fits. A person may settle an effect without giving any output."""
        try:
            return self._result.load(value, strict=True)
        except Mismatch:
            if value.data:
                raise
            return self._result.load(Value(b"null", Format("json")), strict=True)


def masked_arguments(data: bytes, secrets: Secrets) -> tuple[bytes, dict[str, tuple[SecretRef, ...]] | None]:
    """Mask each argument apart, so that a secret is needed again only by code that takes that argument."""
    if not secrets.texts or not mask_stored(data, secrets)[1]:
        return data, None
    members = {name: mask_stored(bytes(raw), secrets) for name, raw in _decode_members(data).items()}
    masked = _encode({name: msgspec.Raw(text) for name, (text, _) in members.items()})
    return masked, {name: refs for name, (_, refs) in members.items() if refs}


def stored_arguments(artifact: Artifact, data: bytes, names: Container[str]) -> dict[str, Value]:
    """Raise `SecretUnavailable` if one of those named held a secret that this process does not have."""
    masked = artifact.masked or {}
    return {
        name: Value(
            fill_in(bytes(raw), masked.get(name, ())), Format("json", member_types(artifact.types, name))
        )
        for name, raw in _decode_members(data).items()
        if name in names
    }


def format_as_text(format: Format) -> str | None:
    """Return the format as a log entry's `types` holds it."""
    return None if format == TEXT else f"{format.name} {format.types or ''}".rstrip()


def format_from_text(text: str | None) -> Format:
    if text is None:
        return TEXT
    name, _, types = text.partition(" ")
    return Format("json" if name == "json" else "text", types or None)
