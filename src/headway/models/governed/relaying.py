"""This module passes one HTTP request of a governed client through the relay."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import cache
from math import inf
from tempfile import TemporaryDirectory
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway.core.errors import StoreError, UsageError
from headway.core.spec import ModelEntry, Price, RetryPolicy
from headway.models.callers import CallContext
from headway.models.governed import clouds
from headway.models.providers import Sdk
from headway.models.relay.messages import Request, Response
from headway.models.relay.relay import Relay
from headway.policies.deadline import remaining
from headway.policies.retry import is_in_unrepeatable_effect
from headway.policies.stage import current_stage, current_store, stage_to_charge
from headway.runtime.context import Fallback
from headway.runtime.gateway_variables import original_url, without_gateway
from headway.runtime.supervisor import CommandRequest, CommandResult, Supervisor
from headway.store import Store, open_store

_SET_BY_HTTPX = ("host", "content-length", "transfer-encoding")


class Settings(Struct, frozen=True, kw_only=True):
    sdk: Sdk
    policy: RetryPolicy
    within: float | None
    price: Price | None
    models: tuple[ModelEntry, ...]
    live: bool | None


class _NoCommands(Supervisor):
    async def run(self, request: CommandRequest) -> CommandResult:
        raise AssertionError("A governed client has no agent entries.")


def is_token_exchange(request: Any) -> bool:
    """Tell whether the SDK is fetching its own credentials, which is no call to a model."""
    return bool(request.url.path.endswith("/oauth/token"))


def relay_for(
    built: Any, settings: Settings, send: Callable[[Any], AbstractAsyncContextManager[Response]]
) -> Callable[[], Awaitable[Response]]:
    """Return the work of relaying an httpx request. Call this in the thread that made the request."""
    headers = {name: value for name, value in built.headers.items() if name not in _SET_BY_HTTPX}
    request = Request(sdk=settings.sdk, base_url="", path="", method=built.method, headers=headers)
    # Inside a stage the client may have the gateway's address, which would relay the request again.
    url = original_url(str(built.url), request.key)
    if url == str(built.url):
        headers["host"] = built.headers.get("host", built.url.netloc.decode())
    request = clouds.as_plain_api(_addressed(request, url, built.content))

    def transport(edited: Request) -> AbstractAsyncContextManager[Response]:
        body = clouds.body_to_send(built.content, request, edited)
        return send(type(built)(built.method, url, headers=headers, content=body, extensions=_limited(built)))

    stage = stage_to_charge()
    fallback = Fallback(settings.models) if settings.models or stage is None else stage.fallback
    context = CallContext(
        store=_store(),
        stage_context=stage,
        environment=without_gateway(os.environ),
        supervisor=_NoCommands(),
        policy=settings.policy,
        is_cut_off=lambda: remaining() < 0.01,
        time_for_retries=remaining,
        may_repeat=not is_in_unrepeatable_effect(),
    )
    relay = Relay(
        context,
        models=fallback.models,
        chain=fallback.chain,
        price=settings.price,
        live=fallback.live or not fallback.models if settings.live is None else settings.live,
        keep_alive=None,
        transport=transport,
        raises=True,
    )

    async def relayed() -> Response:
        response = await relay.send(request)
        if response.error is not None:
            raise response.error
        return response

    return relayed


def _store() -> Store:
    """Outside a stage only breakers and prices are stored, so a home that cannot be used is no obstacle."""
    try:
        return current_store()
    except (StoreError, UsageError):
        if current_stage() is not None:
            raise
        return open_store(_temporary_home().name, "")


@cache
def _temporary_home() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="headway-", ignore_cleanup_errors=True)


def _addressed(request: Request, url: str, body: bytes) -> Request:
    address, _, query = url.partition("?")
    scheme, _, host, path = f"{address}/".split("/", 3)
    return replace(request, base_url=f"{scheme}//{host}", path=f"/{path[:-1]}", query=query, body=body)


def _limited(built: Any) -> dict[str, Any]:
    """Return the request's extensions with timeouts that free a blocked thread soon after the deadline."""
    if (left := remaining()) == inf:
        return dict(built.extensions)
    timeouts = built.extensions.get("timeout", {})
    return {
        **built.extensions,
        "timeout": {step: min(own or inf, left + 1) for step, own in timeouts.items()},
    }
