"""This module makes the `http_client` of a governed client, for httpx or httpx2, sync or async.

Its transport hands each request to the relay, which sends it through the client's own `http_client`.
"""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import aclosing, asynccontextmanager, closing
from functools import cache, partial
from importlib import import_module
from typing import Any

from headway.core.errors import UsageError
from headway.models import waiting
from headway.models.governed.relaying import Settings, is_token_exchange, relay_for
from headway.models.relay.messages import Response, end_to_end
from headway.models.scripted import active_replies
from headway.runtime.background_loop import run_in_background
from headway.runtime.blocking import run_blocking
from headway.runtime.threads import in_daemon_thread

_MOST_UNREAD = 64


class RelayingClient:
    """This comes before httpx's client in its bases. Requests are built by `own`, with its defaults."""

    own: Any
    settings: Settings

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.own.build_request(*arguments, **options)

    @property
    def is_closed(self) -> bool:
        return bool(self.own.is_closed)


def relaying_client(own: Any, settings: Settings) -> RelayingClient:
    packages = (kind.__module__.partition(".")[0] for kind in type(own).__mro__)
    if (name := next((name for name in packages if name in ("httpx", "httpx2")), None)) is None:
        raise UsageError(f"govern needs an http_client of httpx or httpx2, not {type(own).__name__}.")
    httpx = import_module(name)
    is_async = isinstance(own, httpx.AsyncClient)
    transport = (_AsyncTransport if is_async else _Transport)(httpx, own, settings)
    kind = _subclass(RelayingClient, httpx.AsyncClient if is_async else httpx.Client)
    client: RelayingClient = kind(transport=transport, timeout=own.timeout, trust_env=False)
    client.own, client.settings = own, settings
    return client


@cache
def _subclass(mixin: type, base: type) -> Any:
    return type(mixin.__name__, (mixin, base), {"__module__": __name__})


class _BaseTransport:
    def __init__(self, httpx: Any, own: Any, settings: Settings) -> None:
        self._httpx, self._own, self._settings = httpx, own, settings

    def _response(self, response: Response, body: type, stream_class: type) -> Any:
        if response.chunks is None:
            stream = self._httpx.ByteStream(response.body)
        else:
            stream = _subclass(body, stream_class)(response.chunks)
        return self._httpx.Response(response.status, headers=response.headers, stream=stream)


class _AsyncTransport(_BaseTransport):
    async def handle_async_request(self, request: Any) -> Any:
        if is_token_exchange(request):
            return await self._own.send(request, stream=True)
        await request.aread()
        response = await relay_for(request, self._settings, self._send)()
        return self._response(response, _AsyncBody, self._httpx.AsyncByteStream)

    @asynccontextmanager
    async def _send(self, request: Any) -> AsyncIterator[Response]:
        response = await self._own.send(request, stream=True)
        async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
            yield Response(response.status_code, end_to_end(response.headers), chunks=chunks)

    async def aclose(self) -> None:
        await self._own.aclose()


class _AsyncBody:
    def __init__(self, chunks: AsyncGenerator[bytes, None]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._chunks.aclose()


class _Transport(_BaseTransport):
    """The relay runs on a background loop, and each of its requests blocks a thread of its own."""

    def handle_request(self, request: Any) -> Any:
        if is_token_exchange(request):
            return self._own.send(request, stream=True)
        request.read()
        relayed = relay_for(request, self._settings, self._send)
        is_tested = active_replies.get() is not None
        response = run_blocking(_on_virtual_time(relayed)) if is_tested else run_in_background(relayed)
        assert response is not None
        return self._response(response, _Body, self._httpx.SyncByteStream)

    @asynccontextmanager
    async def _send(self, request: Any) -> AsyncIterator[Response]:
        async with aclosing(_from_thread(partial(self._head_and_chunks, request))) as chunks:
            response = await anext(chunks)
            yield Response(response.status_code, end_to_end(response.headers), chunks=chunks)

    def _head_and_chunks(self, request: Any) -> Iterator[Any]:
        with closing(self._own.send(request, stream=True)) as response:
            yield response
            yield from response.iter_bytes()

    def close(self) -> None:
        self._own.close()


class _Body:
    def __init__(self, chunks: AsyncGenerator[bytes, None]) -> None:
        self._chunks, self._pid = chunks, os.getpid()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := run_in_background(partial(anext, self._chunks, None))) is not None:
            yield chunk

    def close(self) -> None:
        # A stream that was left open may be collected at exit or in a forked child, where its loop is gone.
        if self._pid == os.getpid() and not sys.is_finalizing():
            run_in_background(self._chunks.aclose)


async def _on_virtual_time(relayed: Callable[[], Awaitable[Response]]) -> Response:
    """Under `headway.testing` only the caller's own thread can wait, so the reply is read whole there."""
    waiting.sleeps_in_place.set(True)
    response = await relayed()
    if response.chunks is None:
        return response
    return Response(response.status, response.headers, b"".join([chunk async for chunk in response.chunks]))


async def _from_thread(produce: Callable[[], Any]) -> AsyncGenerator[Any, None]:
    """Yield what a blocking generator does. Closing this stops it after the item that it is waiting for."""
    items = asyncio.Queue[Any]()
    loop, room, is_closed = asyncio.get_running_loop(), threading.Semaphore(_MOST_UNREAD), False

    def put(item: object) -> None:
        loop.call_soon_threadsafe(items.put_nowait, item)

    def pump() -> None:
        with closing(produce()) as produced:
            for item in produced:
                put(item)
                room.acquire()
                if is_closed:
                    return

    in_daemon_thread(pump).add_done_callback(put)
    try:
        while not isinstance(item := await items.get(), Future):
            room.release()
            yield item
        item.result()
    finally:
        is_closed = True
        room.release()
