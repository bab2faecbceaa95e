"""Points a process's model clients at the gateway, and remembers where they would have sent their requests.

A `.env` loader leaves a variable that is already set, so an address in such a file loses to the gateway's.
The gateway must then send the request there itself, or the file's key would go to the wrong provider.
"""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from headway.core.errors import UsageError
from headway.runtime.env_files import variables_in

Provider = Literal["openai", "anthropic"]
VARIABLE = "HEADWAY_GATEWAY"
BASE_URL_VARIABLES: dict[Provider, tuple[str, ...]] = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "anthropic": ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
}
PROVIDER_OF = {name: provider for provider, names in BASE_URL_VARIABLES.items() for name in names}
_OWN_KEYS = {
    "openai": re.compile(r"sk-(?:proj|svcacct|admin)-|sk-.*T3BlbkFJ|ek_"),
    "anthropic": re.compile(r"sk-ant-"),
}
PUBLIC_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_KEY_VARIABLES = {"openai": ("OPENAI_API_KEY",), "anthropic": ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")}
_NO_PROXY = ("no_proxy", "NO_PROXY")
_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
_PROXY_VARIABLES = (*_PROXIES, *map(str.upper, _PROXIES), *_NO_PROXY)
_ROUTING_VARIABLES = (*PROVIDER_OF, *_PROXY_VARIABLES)
_LOOPBACK = "127.0.0.1"
PLACEHOLDER = f"http://{_LOOPBACK}:0/no-attempt"
"""A worker has this address until it is given its own."""


class EnvFile(Struct, frozen=True, array_like=True):
    path: str
    is_loaded: bool
    """The program's code shows that it loads this file. If not, it still may, through a library."""
    overrides: bool = False
    """It loads the file in a way that replaces variables that are set, the gateway's among them."""


class Upstreams(Struct, frozen=True):
    """Where a program would send its model requests if there were no gateway."""

    given: dict[str, str]
    """The base URL and proxy variables of its environment."""
    env_files: tuple[EnvFile, ...] = ()
    """The files near it that set one of those variables, nearest first."""
    providers: tuple[Provider, ...] = tuple(BASE_URL_VARIABLES)
    """The gateway stands in for these. The variables of the others are left as they are."""

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Upstreams:
        given = {name: environment[name] for name in _ROUTING_VARIABLES if name in environment}
        # Azure's clients refuse to start when they find both their endpoint and a base URL.
        is_azure = "AZURE_OPENAI_ENDPOINT" in environment and not any(
            name in environment for name in (*BASE_URL_VARIABLES["openai"], *_KEY_VARIABLES["openai"])
        )
        return cls(given, (), ("anthropic",) if is_azure else tuple(BASE_URL_VARIABLES))

    def variables(self, key: str | None = None) -> dict[str, str]:
        """Returns what a program that sends `key` has in its environment and has loaded."""
        return dict(ChainMap(self.given, *map(variables_in, self._loaded_files(key))))

    def _loaded_files(self, key: str | None) -> list[str]:
        """A file that holds the key has been loaded, and then the program's other files have not."""
        holding = [file.path for file in self.env_files if key in variables_in(file.path).values()]
        return holding or [file.path for file in self.env_files if file.is_loaded]

    def base_url(self, variable: str, key: str | None = None) -> str | None:
        """Returns what `variable` stands for, if anything. Raises `UsageError` if that cannot be told."""
        provider, loaded = PROVIDER_OF[variable], self._loaded_files(key)
        names = (variable, *BASE_URL_VARIABLES[provider])
        if url := _url_in(self.given, names):
            return url
        urls = {path: url for path in loaded if (url := _url_in(variables_in(path), names))}
        if len(set(urls.values())) == 1:
            return urls.popitem()[1]
        for path in (file.path for file in self.env_files if os.path.basename(file.path) == ".env"):
            values = variables_in(path)
            # A file with a key of its own, which is not this one, has not been loaded.
            if not any(map(values.get, _KEY_VARIABLES[provider])) and (url := _url_in(values, names)):
                urls[path] = url
        if urls:
            raise UsageError(
                f"Headway cannot tell whether the program takes its address from {' or '.join(urls)}. "
                f"Set {variable} in the stage's env, or pass --env-file."
            )
        return None

    def route(self, variable: str, path: str, key: str | None = None) -> tuple[str, str]:
        """Returns the base URL and path of a request whose client asked the gateway for `path`."""
        base, mark, query = (self.base_url(variable, key) or _public_url(variable, key)).partition("?")
        base = base.rstrip("/")
        if PROVIDER_OF[variable] == "openai":
            return base + mark + query, path.removeprefix("/v1")
        # Anthropic's clients differ on whether the base URL includes /v1, or even /v1/messages.
        base = base.removesuffix("/messages")
        is_versioned = base.endswith("/v1") or base.count("/") == 2
        if is_versioned and path.startswith(("/messages", "/models", "/files")):
            path = f"/v1{path}"
        return (base.removesuffix("/v1") if path.startswith("/v1/") else base) + mark + query, path

    def overriding_file(self, provider: Provider) -> str | None:
        paths = (file.path for file in self.env_files if file.overrides)
        return next(
            (path for path in paths if variables_in(path).keys() & BASE_URL_VARIABLES[provider]), None
        )

    def proxies(self) -> dict[str, str]:
        return {name: value for name, value in self.variables().items() if name in _PROXY_VARIABLES}

    def pointed_at(self, address: str) -> dict[str, str]:
        """Returns the variables that send a program's requests to the gateway at `address`."""
        variables = {VARIABLE: msgspec.json.encode((address, self)).decode()}
        for provider in self.providers:
            variables |= {name: _base_url_at(address, name) for name in BASE_URL_VARIABLES[provider]}
        direct = next(filter(None, map(self.variables().get, _NO_PROXY)), "")
        if direct != "*" and _LOOPBACK not in direct.split(","):
            direct = f"{direct},{_LOOPBACK}".lstrip(",")
        return variables | dict.fromkeys(_NO_PROXY, direct)


def _base_url_at(address: str, variable: str) -> str:
    """Each variable has a path of its own, by which the gateway knows which one the client read."""
    return f"{address}/{variable}" + ("/v1" if PROVIDER_OF[variable] == "openai" else "")


def _url_in(variables: Mapping[str, str], names: tuple[str, ...]) -> str | None:
    if (name := next((name for name in names if variables.get(name, "").strip()), None)) is None:
        return None
    with suppress(ValueError):
        parts = urlsplit(url := variables[name].strip())
        if parts.scheme in ("http", "https") and parts.hostname:
            _ = parts.port  # It raises for one that is out of range.
            return url
    raise UsageError(f"{name} is not an address such as https://example.com/v1. Correct it or unset it.")


def _public_url(variable: str, key: str | None) -> str:
    """A program may have its own default for an unset variable, so only a provider's own key goes to it."""
    provider = PROVIDER_OF[variable]
    if not _OWN_KEYS[provider].match(key or ""):
        raise UsageError(
            f"{variable} is not set, and the request's key is not one of {PUBLIC_URLS[provider]}, so Headway "
            f"did not send it there. Set {variable} to the address that the program uses."
        )
    return PUBLIC_URLS[provider]


def sets_an_address(path: str) -> bool:
    return not variables_in(path).keys().isdisjoint(_ROUTING_VARIABLES)


def without_gateway(environment: Mapping[str, str]) -> Mapping[str, str]:
    """Returns the variables as they would be with no gateway, for code that relays its own requests."""
    if (enclosing := _enclosing(environment)) is None:
        return environment
    (address, upstreams), restored = enclosing, dict(environment)
    del restored[VARIABLE]
    for name, value in upstreams.pointed_at(address).items():
        if restored.get(name) == value:  # Otherwise the program has set it since.
            keys = map(environment.get, _KEY_VARIABLES.get(PROVIDER_OF.get(name, ""), ()))
            if (original := upstreams.variables(next(filter(None, keys), None)).get(name)) is None:
                del restored[name]
            else:
                restored[name] = original
    return restored


def original_url(url: str, key: str | None) -> str:
    """Returns where a request to this process's gateway would go. Any other URL is returned as it is."""
    enclosing = _enclosing(os.environ)
    if enclosing is None or not url.startswith(prefix := f"{enclosing[0]}/"):
        return url
    target, _, query = url.removeprefix(prefix).partition("?")
    variable, slash, path = target.partition("/")
    base_url, path = enclosing[1].route(variable, slash + path, key)
    root, _, own_query = base_url.partition("?")
    return "?".join(filter(None, (root + path, "&".join(filter(None, (own_query, query))))))


def _enclosing(environment: Mapping[str, str]) -> tuple[str, Upstreams] | None:
    described = environment.get(VARIABLE)
    return msgspec.json.decode(described, type=tuple[str, Upstreams]) if described else None
