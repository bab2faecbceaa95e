"""Keeps the values of secret-looking environment variables out of whatever Headway stores or sends."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:KEYS?|PASS|PWD|PAT|AUTH|AUTHORIZATION|COOKIE|DSN|SALT)(?:_|\d|$)"
    r"|APIKEY|ACCESSKEY|PRIVATEKEY|TOKEN(?!S|IZ)|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK"
)
# These say where a secret is or how to use it. HEADWAY_KEY is an effect's identity, which people must see.
_NOT_SECRET_NAME = re.compile(
    r"^(?:PWD|HEADWAY_KEY)$|_(?:FILE|PATH|DIR|SOCK|ENV|NAME|TYPE|MODE|METHOD|LIMIT|TTL|USER|USERNAME)$"
    r"|_(?:TIMEOUT|SECONDS|BUDGET|COUNT|HOST|PROVIDER)$|^GIT_CONFIG_KEY_|(?:PUBLIC|SORT|PARTITION|CACHE)_KEY"
)
_URL_PASSWORD = re.compile(
    r"://[^\s:/@]{0,200}:([^\s/]{1,500})@|[?&; ](?i:password|token|api_?key)=([^\s&;]+)"
)
_ORDINARY_WORDS = frozenset(
    {"enabled", "disabled", "default", "required", "optional", "password", "postgres", "secret", "ollama"}
)
_SHORTEST_SECRET = 6


def mask(text: str, extra_env: Mapping[str, str] | None = None) -> str:
    return _covered(text, secret_values(extra_env))


def _covered(text: str, secrets: tuple[str, ...]) -> str:
    for secret in secrets:
        if secret in text:
            text = text.replace(secret, _cover(secret))
    return text


def mask_bytes(data: bytes) -> bytes:
    for secret in secret_values():
        data = data.replace(os.fsencode(secret), _cover(secret).encode())
    return data


def mask_json(value: Any) -> Any:
    """A copy of parsed JSON with every string masked, keys too."""
    secrets = secret_values()

    def masked(part: Any) -> Any:
        if isinstance(part, str):
            return _covered(part, secrets)
        if isinstance(part, dict):
            return {masked(key): masked(inner) for key, inner in part.items()}
        return [masked(inner) for inner in part] if isinstance(part, list | tuple) else part

    return masked(value) if secrets else value


def _cover(secret: str) -> str:
    return f":{MASK}@" if secret[0] == ":" and secret[-1] == "@" else MASK


class _Environment:
    """Decoding `os.environ` costs far more than masking does, so it is redone only after a change."""

    seen: tuple[Any, tuple[str, ...]] = (None, ())

    @classmethod
    def secrets(cls) -> tuple[str, ...]:
        raw = getattr(os.environ, "_data", os.environ)
        if raw != cls.seen[0]:
            cls.seen = (dict(raw), _secrets_among(tuple(os.environ.copy().items())))
        return cls.seen[1]


def secret_values(extra_env: Mapping[str, str] | None = None) -> tuple[str, ...]:
    """Every spelling that is masked, longest first, so that one holding another goes whole."""
    secrets = _Environment.secrets()
    if extra_env and (extra := _secrets_among(tuple(extra_env.items()))):
        return tuple(sorted({*secrets, *extra}, key=len, reverse=True))
    return secrets


@lru_cache(maxsize=64)
def _secrets_among(variables: tuple[tuple[str, str], ...]) -> tuple[str, ...]:
    spellings = {
        spelling
        for name, value in variables
        for secret in secrets_in(name.upper(), value.strip())
        if _is_distinctive(secret)
        for spelling in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(os.fsencode(secret), ""))
    }
    return tuple(sorted(spellings, key=len, reverse=True))


def _is_distinctive(secret: str) -> bool:
    if len(secret) < _SHORTEST_SECRET:
        return bool(secret) and _cover(secret) != MASK
    return secret.lower() not in _ORDINARY_WORDS


def secrets_in(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.search(name) and not _NOT_SECRET_NAME.search(name):
        yield value
        yield value.removeprefix("Bearer ")
        # A private key is printed line by line, and a list of keys is used one at a time.
        yield from (part.strip() for part in re.split("[\n,]", value) if len(part) >= 16)
    for match in _URL_PASSWORD.finditer(value):
        yield match[1] or match[2]
        yield unquote(match[1] or match[2])
        if match[1]:  # In its place in the URL, even a password too short or plain to mask elsewhere.
            yield f":{match[1]}@"
