"""This module copies an SDK's client, giving the copy an `http_client` that sends through the relay.

The copy is of a subclass, since the SDKs report whatever a transport raises as a connection error, and since
`with_options` could otherwise bring back their own retries or take the transport out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import import_module
from inspect import iscoroutinefunction
from typing import Any, ClassVar

from headway.core.errors import HeadwayError, PermanentError, UsageError
from headway.models.governed.http_clients import RelayingClient, relaying_client
from headway.models.governed.relaying import Settings
from headway.policies.calls import claim_recording
from headway.policies.retry import retry

_OWN_ERRORS = (HeadwayError, PermanentError)


class Governed:
    """These methods take the place of those of the SDK's own class, `ungoverned`."""

    ungoverned: ClassVar[Any]
    relaying: RelayingClient

    def copy(self, **options: Any) -> Any:
        return governed_copy(self, self.relaying.settings, **options)

    with_options = copy

    def request(self, *arguments: Any, **options: Any) -> Any:
        return _as_last_layer(_request, self.relaying.settings.within)(self, *arguments, **options)

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """Pickle the client's options, since a stage's globals are sent to its worker."""
        settings, kind = self.relaying.settings, self.ungoverned
        is_plain = kind.__name__.removeprefix("Async") in ("OpenAI", "Anthropic")
        if not is_plain or not _is_made_by_sdk(self.relaying.own, settings):
            raise TypeError(f"cannot pickle a {kind.__name__} client with a transport of its own")
        options = {**_constructor_options(self, kind), "http_client": None}
        if credentials := getattr(self, "credentials", None):
            options["credentials"] = credentials
        return _rebuilt, (kind, options, settings)


class AsyncGoverned(Governed):
    async def request(self, *arguments: Any, **options: Any) -> Any:
        return await _as_last_layer(_request_async, self.relaying.settings.within)(
            self, *arguments, **options
        )


def governed_copy(client: Any, settings: Settings, **options: Any) -> Any:
    is_governed = isinstance(client, Governed)
    kind: Any = client.ungoverned if is_governed else type(client)
    given = options.get("http_client") or (client.relaying if is_governed else _http_client_of(client))
    relaying = relaying_client(given.own if isinstance(given, RelayingClient) else given, settings)
    # Anthropic's SDK passes credentials on only from a client of exactly its own class.
    copy = _seen_as(kind, client).copy(**{**options, "http_client": relaying, "max_retries": 0})
    copy.__class__, copy.relaying = _governed_class(kind), relaying
    return copy


@cache
def _governed_class(kind: Any) -> Any:
    mixin = AsyncGoverned if iscoroutinefunction(kind.request) else Governed
    # The SDKs put the class's name in their user agent. An object can change only to a class of its layout.
    members = {name: getattr(mixin, name) for name in ("copy", "with_options", "request", "__reduce__")}
    return type(kind.__name__, (kind, mixin), {**members, "ungoverned": kind, "__module__": __name__})


def _rebuilt(kind: Any, options: dict[str, Any], settings: Settings) -> Any:
    return governed_copy(kind(**options), settings)


def _seen_as(kind: Any, client: Any) -> Any:
    twin = object.__new__(kind)
    vars(twin).update(vars(client))
    return twin


class _Constructed(Exception):
    """This carries a constructor's arguments out of `copy`, which would go on to use the client."""


def _constructor_options(client: Any, kind: Any) -> dict[str, Any]:
    """Return what `copy` would give the constructor, as only that shows a client's `http_client`."""
    try:
        _seen_as(_reporting_class(kind), client).copy()
    except _Constructed as constructed:
        return dict(constructed.args[0])
    return {}


@cache
def _reporting_class(kind: Any) -> Any:
    def report(_: object, *arguments: object, **options: object) -> None:
        raise _Constructed(options)

    return type(kind.__name__, (kind,), {"__init__": report})


def _http_client_of(client: Any) -> Any:
    if (own := _constructor_options(client, type(client)).get("http_client")) is None:
        raise UsageError(
            f"govern cannot find the http_client of this {type(client).__name__}, and would lose its "
            "proxy and certificates. Have its copy() pass http_client to self.__class__, as the SDK's does."
        )
    return own


def _is_made_by_sdk(http_client: Any, settings: Settings) -> bool:
    kind = type(http_client)
    return (
        kind.__module__.startswith(f"{settings.sdk}.")
        and kind not in vars(import_module(settings.sdk)).values()
    )


@lru_cache(maxsize=64)
def _as_last_layer(request: Callable[..., Any], within: float | None) -> Callable[..., Any]:
    """The relay has done the retrying, so the SDK's error must be marked as one that is not to be retried."""
    return retry(attempts=1, within=within)(request)


def _request(client: Governed, *arguments: Any, **options: Any) -> Any:
    with _raising_own_errors():
        return client.ungoverned.request(client, *arguments, **options)


async def _request_async(client: Governed, *arguments: Any, **options: Any) -> Any:
    with _raising_own_errors():
        return await client.ungoverned.request(client, *arguments, **options)


for _each in (_request, _request_async):
    _each.__qualname__ = _each.__name__ = "The governed client"


@contextmanager
def _raising_own_errors() -> Iterator[None]:
    claim_recording()
    try:
        yield
    except Exception as error:
        if isinstance(own := error.__cause__, _OWN_ERRORS) and not isinstance(error, _OWN_ERRORS):
            raise own from own.__cause__
        raise
