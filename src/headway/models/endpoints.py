"""This module works out where an entry's requests go, and which key may go with them."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from headway.core.errors import PermanentError
from headway.core.spec import ModelEntry
from headway.models.providers import ANTHROPIC_TOKEN, PROVIDERS, Api, Provider, Sdk, split_model
from headway.models.relay.messages import API_PATHS, Request
from headway.runtime.environment import expand
from headway.runtime.gateway_variables import original_url, without_gateway
from headway.runtime.masking import mask

_NO_KEY = "none"
_OPENAI_SETTINGS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


class Endpoint(Struct, frozen=True):
    sdk: Sdk
    url: str
    key: str | None
    bearer: bool = False
    query: str = ""
    settings: dict[str, str] = {}
    """These are the headers that the provider's SDK would take from the environment. They go only to the
    provider's own URL, or to the one that the environment gives the SDK."""

    def __repr__(self) -> str:
        return f"Endpoint({public_url(self.url)})"

    def request(self, api: Api, body: bytes, headers: Mapping[str, str] = {}) -> Request:
        own = {"content-type": "application/json", "user-agent": "headway", "accept": "application/json"}
        if api == "messages":
            own["anthropic-version"] = "2023-06-01"
        if self.sdk == "anthropic" and api == "messages" and not self.bearer:
            key = {"x-api-key": self.key or _NO_KEY}
        else:
            key = {"authorization": f"Bearer {self.key or _NO_KEY}"}
        return Request(
            sdk=self.sdk,
            base_url=f"{self.url}/v1" if self.sdk == "anthropic" else self.url,
            path=API_PATHS[api],
            query=self.query,
            headers={**own, **headers, **key, **self.settings},
            body=body,
        )


def endpoint_of(entry: ModelEntry, environment: Mapping[str, str]) -> Endpoint:
    """Return the entry's endpoint. Raise `PermanentError` if a key that it needs is not set."""
    provider, _ = split_model(entry.model or "")
    environment = without_gateway(environment)
    configured = _configured_url(provider, environment)
    given = original_url(expand(entry.base_url, environment), None) if entry.base_url else configured
    url, _, query = given.partition("?")
    url = url.rstrip("/")
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise PermanentError("Its address must start with http:// or https://. Check base_url.")
    if provider is PROVIDERS["ollama"] and not urlsplit(url).path:
        url += "/v1"
    elif provider.sdk == "anthropic":
        url = url.removesuffix("/v1")
    providers_own = origin_of(url) in (origin_of(provider.url), origin_of(configured))
    variables = (entry.api_key_env,) if entry.api_key_env else provider.key_variables if providers_own else ()
    variable = next((name for name in variables if environment.get(name, "").strip()), None)
    key = environment[variable].strip() if variable else None
    if key is None and (entry.api_key_env or (variables and origin_of(url) == origin_of(provider.url))):
        raise PermanentError(f"{variables[0]} is not set. Set it to the API key.", kind="auth")
    if key is not None and not (key.isascii() and key.isprintable()):
        raise PermanentError(f"{variable} holds characters that no API key has. Set it again.", kind="auth")
    is_sdk_default = providers_own and provider is PROVIDERS[provider.sdk]
    settings = _sdk_settings(provider.sdk, environment) if is_sdk_default else {}
    return Endpoint(provider.sdk, url, key, variable == ANTHROPIC_TOKEN, query, settings)


def _sdk_settings(sdk: Sdk, environment: Mapping[str, str]) -> dict[str, str]:
    named = _OPENAI_SETTINGS if sdk == "openai" else {}
    lines = (line.partition(":") for line in environment.get(f"{sdk.upper()}_CUSTOM_HEADERS", "").split("\n"))
    return {
        **{header: value for header, variable in named.items() if (value := environment.get(variable))},
        **{header.strip().lower(): value.strip() for header, colon, value in lines if colon},
    }


def identity_of(entry: ModelEntry, url: str) -> str:
    """Name a model and its server, without secrets, for its breaker and its rate."""
    # One key's quota says nothing of another's.
    account = f" with {entry.api_key_env}" if entry.api_key_env else ""
    return mask(f"{entry.model} at {public_url(url)}{account}")


def public_url(url: str) -> str:
    """Return the URL without the parts that can hold a password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _configured_url(provider: Provider, environment: Mapping[str, str]) -> str:
    url = environment.get(provider.url_variable or "", "").strip().rstrip("/")
    if url and provider is PROVIDERS["ollama"] and "://" not in url:
        return f"http://{url}" if urlsplit(f"//{url}").port else f"http://{url}:11434"
    return url or provider.url


def origin_of(url: str) -> tuple[str, str]:
    parts = urlsplit(url.lower())
    return parts.scheme, parts.netloc
