"""This module lists the providers, with the protocols, URL and key variables of each."""

from __future__ import annotations

import re
from typing import Literal

from msgspec import Struct

from headway.core.errors import UsageError
from headway.core.spec import ModelEntry
from headway.core.suggestions import did_you_mean

Sdk = Literal["openai", "anthropic"]
Api = Literal["chat", "responses", "messages"]
ANTHROPIC_TOKEN = "ANTHROPIC_AUTH_TOKEN"
_RESPONSES_ONLY = re.compile(
    r"(o\d|gpt-\d).*-(pro|codex|deep-research|cyber|law|healthcare|rosalind)\b"
    r"|computer-use-|codex-|gpt-(daybreak|rosalind)"
)
_CHAT_EXTRAS = ("n", "audio", "modalities", "logprobs", "logit_bias", "web_search_options")


class Provider(Struct, frozen=True):
    sdk: Sdk
    url: str
    url_variable: str | None = None
    key_variables: tuple[str, ...] = ()
    price_list: str | None = None
    """This is the provider's id in genai-prices."""
    apis: tuple[Api, ...] = ("chat", "responses")
    """A prompt uses the first."""
    ignored_fields: dict[Api, tuple[str, ...]] = {}
    """It accepts these fields, which shape the answer, and does not heed them."""


PROVIDERS = {
    "anthropic": Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", ANTHROPIC_TOKEN),
        "anthropic",
        ("messages", "chat"),
        {"chat": (*_CHAT_EXTRAS, "response_format", "tools.function.strict")},
    ),
    "openai": Provider(
        "openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",), "openai"
    ),
    "ollama": Provider(
        "openai",
        "http://127.0.0.1:11434/v1",
        "OLLAMA_HOST",
        apis=("chat", "responses", "messages"),
        ignored_fields={
            "chat": (*_CHAT_EXTRAS, "tool_choice"),
            "responses": ("tool_choice",),
            "messages": ("tool_choice", "output_config.format", "output_format"),
        },
    ),
    "gemini": Provider(
        "openai",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        price_list="google",
        apis=("chat",),
    ),
    "openrouter": Provider(
        "openai",
        "https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        price_list="openrouter",
        apis=("chat", "responses", "messages"),
    ),
}


def split_model(model: str) -> tuple[Provider, str]:
    """Split `provider/name` into the provider and its name for the model."""
    prefix, _, name = model.partition("/")
    if prefix not in PROVIDERS or not name:
        raise UsageError(
            f'"{model}" is not provider/name, such as openai/gpt-6.2-sol. '
            f"The providers are {', '.join(PROVIDERS)}." + (did_you_mean(prefix, PROVIDERS) if name else "")
        )
    return PROVIDERS[prefix], name


def apis_of(entry: ModelEntry) -> tuple[Api, ...]:
    """Return the protocols that an entry can be asked in. A prompt uses the first."""
    provider, name = split_model(entry.model or "")
    if entry.api is not None:
        return (entry.api,)
    return (
        ("responses",) if provider is PROVIDERS["openai"] and _RESPONSES_ONLY.match(name) else provider.apis
    )


def is_subscription_token(key: str | None) -> bool:
    """Tell whether a credential is a Claude subscription's login, whose requests are not billed by token."""
    return key is not None and key.startswith("sk-ant-oat")


def name_of(entry: ModelEntry) -> str:
    """Return the name that records and messages use for an entry."""
    return entry.model or entry.agent or ""
