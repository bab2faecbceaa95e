"""This module reads which provider codex would use, so that its retries and its address can be changed."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from headway.models.agents.codex_sessions import home_of
from headway.models.agents.dialect import values_of
from headway.models.providers import PROVIDERS

_SYSTEM_SETTINGS = Path("/etc/codex")
_PROVIDER_FLAGS = (
    "-p",
    "--profile",
    "--oss",
    "--local-provider",
    "--remote",
    "--cloud",
    "--ignore-user-config",
)
_BUILT_IN = ("openai", "ollama", "lmstudio", "amazon-bedrock")
_OWN_PROVIDER = "headway"


class CodexProvider(Struct, frozen=True):
    """This is a custom provider, or a copy of the built-in OpenAI one, which cannot be changed."""

    name: str
    fields: dict[str, Any]
    uses_api_key: bool
    """It has no subscription login, and its requests go to `base_url`."""

    @property
    def base_url(self) -> str:
        return str(self.fields.get("base_url") or PROVIDERS["openai"].url)

    def overrides(self, **fields: object) -> list[str]:
        return [f"model_providers.{self.name}.{key}={json.dumps(value)}" for key, value in fields.items()]

    def without_retries(self) -> list[str]:
        chosen = [*self.overrides(**self.fields), f'model_provider="{self.name}"']
        return chosen * (self.name == _OWN_PROVIDER) + self.overrides(
            request_max_retries=0, stream_max_retries=0
        )


def provider_of(args: Sequence[str], environment: Mapping[str, str]) -> CodexProvider | None:
    """Return None for a provider that cannot be changed."""
    settings = _settings(args, environment)
    name = str(settings.get("model_provider", "openai"))
    # A profile or the system could be choosing another provider, and then ours must not take its place.
    is_certain = not values_of(args, *_PROVIDER_FLAGS) and "profile" not in settings
    if name == "openai" and is_certain and not (_SYSTEM_SETTINGS.exists() or "chatgpt_base_url" in settings):
        name, fields = (
            _OWN_PROVIDER,
            {"name": "OpenAI", "wire_api": "responses", "requires_openai_auth": True},
        )
        if "openai_base_url" in settings:
            fields["base_url"] = settings["openai_base_url"]
    elif name in _BUILT_IN or not re.fullmatch(r"[\w-]+", name):
        return None
    else:
        prefix = f"model_providers.{name}."
        fields = {
            key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)
        }
        is_certain &= "base_url" in fields
    has_key = not fields.get("requires_openai_auth") or _has_api_key(environment)
    return CodexProvider(name, fields, is_certain and has_key)


def _has_api_key(environment: Mapping[str, str]) -> bool:
    if environment.get("CODEX_API_KEY"):
        return True
    with suppress(OSError, ValueError, AttributeError):
        login = json.loads((home_of(environment) / "auth.json").read_bytes())
        return bool(login.get("OPENAI_API_KEY")) and not login.get("tokens")
    return False


def _settings(args: Sequence[str], environment: Mapping[str, str]) -> dict[str, Any]:
    """Return each setting under its dotted name."""
    settings: dict[str, Any] = {}
    if "--ignore-user-config" not in args:
        # If the file is wrong, codex will say so itself.
        with suppress(OSError, ValueError):
            settings = _dotted(tomllib.loads((home_of(environment) / "config.toml").read_text("utf-8-sig")))
    for override in values_of(args, "-c", "--config"):
        try:
            settings |= _dotted(tomllib.loads(override))
        except ValueError:  # Codex takes a value that is not TOML as text.
            key, _, value = override.partition("=")
            settings[key.strip()] = value.strip()
    return settings


def _dotted(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in table.items():
        found |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return found
