"""Keeps secrets out of a run's stored input and definition, and fills them in for the run's driver.

Each is stored as a mask, beside the name of its variable and a fingerprint of its value. So every reader
sees the same, no text of a user's can pose as a reference, and no run goes on with another value.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, repeat
from typing import Any

import msgspec

from headway.core.artifacts import SecretRef
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.runtime.masking import (
    MASK,
    Secrets,
    cover,
    known_secrets,
    parts_of,
    remember,
    secrets_in,
    spellings_of,
)
from headway.runtime.pipeline_secrets import remember_input, secrets_of

SEARCHED_BYTES = 32 * 2**20
"""No record shows more of an artifact than this, and no more of a failed attempt's output is kept."""
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_TEXT_FIELDS = frozenset(
    {"argv", "env", "cwd", "template", "system", "args", "base_url", "params", "items", "default", "contains"}
    | {"text"}
)
"""These fields of a definition hold a user's text. The others are its structure, which readers need."""
_HASH_ROUNDS = 50_000


class SecretUnavailable(UsageError):
    """This process does not have a secret that a stored run was started with."""


def mask_stored(document: bytes, secrets: Secrets) -> tuple[bytes, tuple[SecretRef, ...]]:
    """Returns JSON with the secrets in its strings masked, and what `fill_in` needs to undo that."""
    present = [text for text in secrets.texts if _as_in_json(text) in document]
    if not present:
        return document, ()
    pattern, found = re.compile("|".join([*map(re.escape, present), r"\*"])), []

    def hide(match: re.Match[str]) -> str:
        found.append(match[0])
        return "*" if match[0] == "*" else cover(match[0])

    masked = _change_strings(document, lambda text: pattern.sub(hide, text))
    refs = []
    for text, same in groupby(found):
        name = secrets.variables.get(text, "")
        refs.append(SecretRef(name, name and _fingerprint(name, text), len(list(same))))
    return (masked, tuple(refs)) if masked != document else (document, ())


def fill_in(document: bytes, refs: Sequence[SecretRef]) -> bytes:
    """Puts the secrets back into masked JSON. Raises `SecretUnavailable`."""
    if not refs:
        return document
    values = {key: _value_of(*key) for key in {(ref.variable, ref.fingerprint) for ref in refs} if key[0]}
    due = chain.from_iterable(repeat(values.get((ref.variable, ref.fingerprint)), ref.count) for ref in refs)

    def filled(text: str) -> str:
        parts, start = [], 0
        while (star := text.find("*", start)) >= 0:
            if (secret := next(due, None)) is None:
                parts.append(text[start : (start := star + 1)])
            else:
                parts += [text[start:star], secret if cover(secret) == MASK else secret[1:-1]]
                start = star + len(MASK)
        return "".join([*parts, text[start:]])

    return _change_strings(document, filled)


def clear_input(state: RunState) -> bytes:
    """Returns the input as it was given. Raises `SecretUnavailable`."""
    if not state.run.input_secrets:
        return state.input
    if state.clear_input is None:
        state.clear_input = fill_in(state.input, state.run.input_secrets)
    return state.clear_input


def set_input(state: RunState, input: bytes, program: Program) -> None:
    state.clear_input = input
    remember_input(msgspec.json.decode(input))
    state.input, state.run.input_secrets = (
        (input, ()) if input == b"{}" else mask_stored(input, secrets_of(program))
    )


def item_masker() -> Callable[[msgspec.Raw], msgspec.Raw]:
    """Returns a function that masks, in an item's JSON, the secrets that this process knows."""
    secrets = known_secrets()
    return lambda item: msgspec.Raw(mask_stored(bytes(item), secrets)[0])


def stored_definition(program: Program) -> bytes:
    """Returns the masked definition. Its references are under `secrets`, which a spec does not read."""
    secrets = secrets_of(program)
    if not any(_as_in_json(text) in program.definition for text in secrets.texts):
        return program.definition
    definition = msgspec.json.decode(program.definition)
    masked, definition["secrets"] = mask_stored(_texts_of(definition), secrets)
    return _with_texts(definition, masked)


def clear_spec(masked: PipelineSpec, stored: str) -> PipelineSpec:
    """Returns the spec `masked` with the secrets of `stored` filled in. Raises `SecretUnavailable`."""
    definition = msgspec.json.decode(stored)
    if not (refs := msgspec.convert(definition.pop("secrets", ()), tuple[SecretRef, ...])):
        return masked
    clear = _with_texts(definition, fill_in(_texts_of(definition), refs))
    return msgspec.json.decode(clear, type=PipelineSpec)


def find_secrets(chunks: Iterable[bytes], secrets: Secrets | None = None) -> tuple[tuple[int, int], ...]:
    """Returns where an artifact holds secrets. Its body stays as it is, since later stages work with it."""
    wanted, window, size = (secrets or known_secrets()).encoded, b"", 0
    found: dict[bytes, tuple[int, int]] = {}
    for chunk in chunks if wanted else ():
        # The end of the last chunk is searched again, since a secret may begin there.
        window, size = window[-max(map(len, wanted)) :] + chunk, size + len(chunk)
        for secret in wanted:
            if secret not in found and (at := window.find(secret)) >= 0:
                start = size - len(window) + at
                found[secret] = start, start + len(secret)
        if size > SEARCHED_BYTES:
            break
    return tuple(found.values())


def _value_of(name: str, fingerprint: str) -> str:
    value = os.environ.get(name, "").strip()
    own = spellings_of([*parts_of(value), *secrets_in(name.upper(), value), f":{value}@"])
    for text in dict.fromkeys([*own, *known_secrets().texts]):
        if _fingerprint(name, text) == fingerprint:
            remember({text: name})
            return text
    raise SecretUnavailable(
        f"The run was started with a secret, which is not stored, and the environment variable {name} "
        f"{'now holds another value' if value else 'is not set'}. Set {name} to the value that the run "
        "was started with, or start a new run."
    )


@lru_cache(maxsize=1024)
def _fingerprint(name: str, secret: str) -> str:
    """Hashes a secret slowly, so that a weak password is not quickly guessed from it."""
    text = secret.encode(errors="surrogateescape")
    return hashlib.pbkdf2_hmac("sha256", text, os.fsencode(name), _HASH_ROUNDS, 8).hex()


@lru_cache(maxsize=4096)
def _as_in_json(text: str) -> bytes:
    return msgspec.json.encode(text.encode(errors="replace").decode())[1:-1]


def _change_strings(document: bytes, change: Callable[[str], str]) -> bytes:
    return _JSON_STRING.sub(
        lambda match: msgspec.json.encode(change(msgspec.json.decode(match[0]))), document
    )


def _texts_of(definition: dict[str, Any]) -> bytes:
    return msgspec.json.encode([holder[field] for holder, field in _text_fields(definition)])


def _with_texts(definition: dict[str, Any], texts: bytes) -> bytes:
    for (holder, field), text in zip(list(_text_fields(definition)), msgspec.json.decode(texts), strict=True):
        holder[field] = text
    return msgspec.json.encode(definition)


def _text_fields(part: object) -> Iterator[tuple[dict[str, Any], str]]:
    if isinstance(part, list):
        for member in part:
            yield from _text_fields(member)
    elif isinstance(part, dict):
        for field, value in part.items():
            if field in _TEXT_FIELDS:
                yield part, field
            else:
                yield from _text_fields(value)
