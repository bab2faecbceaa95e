"""This module makes a client's own timeout lead to a retry or a fallback, where a provider stalls."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from functools import partial
from math import inf

from msgspec.structs import replace

from headway.core.failures import FailureKind
from headway.core.quantities import format_duration
from headway.models.relay.messages import Request, Response, Transport
from headway.models.relay.repeats import digest_of
from headway.models.request import ModelError

_MOST_HANG_UPS = 1024


class HangUps:
    """This remembers the entries that a client stopped waiting for, so that its repeat asks them last."""

    def __init__(self) -> None:
        self._slow: dict[bytes, list[str]] = {}

    def remember(self, request: Request, identities: list[str]) -> None:
        if len(self._slow) >= _MOST_HANG_UPS:
            del self._slow[next(iter(self._slow))]
        self._slow[digest_of(request)] = identities

    def take(self, request: Request) -> list[str]:
        return self._slow.pop(digest_of(request), []) if self._slow else []


def with_timeouts_of(request: Request, transport: Transport) -> Transport:
    """Apply the timeouts that an SDK states in its headers, since our keep-alives hide a stall from it."""
    stated = {name.lower(): value for name, value in request.headers.items()}
    # Python's SDKs limit each read. The others limit only the wait for the response's headers.
    for_read = _seconds_in(stated.get("x-stainless-read-timeout", ""))
    for_head = for_read or _seconds_in(stated.get("x-stainless-timeout", ""))
    return partial(_send, transport, for_head, for_read) if for_head else transport


def _seconds_in(text: str) -> float | None:
    with suppress(ValueError):
        return seconds if 0 < (seconds := float(text)) < inf else None
    return None


@asynccontextmanager
async def _send(
    transport: Transport, for_head: float, for_read: float | None, request: Request
) -> AsyncIterator[Response]:
    async with AsyncExitStack() as stack:
        async with _silence_of(for_head):
            response = await stack.enter_async_context(transport(request))
        if for_read and response.chunks is not None:
            chunks = await stack.enter_async_context(aclosing(_each_within(for_read, response.chunks)))
            response = replace(response, chunks=chunks)
        yield response


async def _each_within(seconds: float, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    while True:
        async with _silence_of(seconds):
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk


@asynccontextmanager
async def _silence_of(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds) as limit:
            yield
    except TimeoutError:
        if not limit.expired():
            raise
        message = f"It sent nothing for {format_duration(seconds)}, which is the client's own timeout."
        raise ModelError.of_kind(FailureKind.TIMEOUT, message) from None
