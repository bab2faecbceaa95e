"""This module works out where an entry's requests go, and which key may go with them."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from headway.core.errors import PermanentError
from headway.core.spec import ModelEntry
from headway.models.providers import ANTHROPIC_TOKEN, PROVIDERS, Provider, Sdk, split_model
from headway.runtime.environment import expand
from headway.runtime.gateway_variables import original_url, without_gateway


class Endpoint(Struct, frozen=True):
    sdk: Sdk
    url: str
    key: str | None
    is_sdk_default: bool
    """This is true for the provider's own URL, or the one that the environment gives the SDK. Only there may
    the SDK send its other settings, such as an organization or custom headers."""
    bearer: bool = False

    def __repr__(self) -> str:
        return f"Endpoint({public_url(self.url)})"


def endpoint_of(entry: ModelEntry, environment: Mapping[str, str]) -> Endpoint:
    """Return the entry's endpoint. Raise `PermanentError` if a key that it needs is not set."""
    provider, _ = split_model(entry.model or "")
    environment = without_gateway(environment)
    configured = _configured_url(provider, environment)
    url = (
        original_url(expand(entry.base_url, environment), None).rstrip("/") if entry.base_url else configured
    )
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise PermanentError("Its address must start with http:// or https://. Check base_url.")
    if provider is PROVIDERS["ollama"] and not urlsplit(url).path:
        url += "/v1"
    elif provider.sdk == "anthropic":
        url = url.removesuffix("/v1")
    providers_own = _origin(url) in (_origin(provider.url), _origin(configured))
    variables = (entry.api_key_env,) if entry.api_key_env else provider.key_variables if providers_own else ()
    variable = next((name for name in variables if environment.get(name, "").strip()), None)
    key = environment[variable].strip() if variable else None
    if key is None and (entry.api_key_env or (variables and _origin(url) == _origin(provider.url))):
        raise PermanentError(f"{variables[0]} is not set. Set it to the API key.", kind="auth")
    if key is not None and not (key.isascii() and key.isprintable()):
        raise PermanentError(f"{variable} holds characters that no API key has. Set it again.", kind="auth")
    is_sdk_default = providers_own and provider is PROVIDERS[provider.sdk]
    return Endpoint(provider.sdk, url, key, is_sdk_default, bearer=variable == ANTHROPIC_TOKEN)


def public_url(url: str) -> str:
    """Return the URL without the parts that can hold a password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _configured_url(provider: Provider, environment: Mapping[str, str]) -> str:
    url = environment.get(provider.url_variable or "", "").strip().rstrip("/")
    if url and provider is PROVIDERS["ollama"] and "://" not in url:
        return f"http://{url}" if urlsplit(f"//{url}").port else f"http://{url}:11434"
    return url or provider.url


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url.lower())
    return parts.scheme, parts.netloc
