"""This module hands a response to a program, while the relay may still be working on its body."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from headway.models.relay.errors import message_of
from headway.models.relay.messages import Response
from headway.models.relay.protocols.reply import Reply
from headway.models.request import ModelError

_EVENT_STREAM = Response(200, {"content-type": "text/event-stream", "cache-control": "no-cache"})
_MOST_UNREAD = 16


class Outlet:
    """The response begins when a request claims the outlet, a keep-alive is due, or the work ends."""

    def __init__(
        self, protocol: type[Reply] | None, keep_alive: float | None, *, raises: bool = False
    ) -> None:
        self._raises = raises
        self._protocol = protocol
        self._keep_alive = keep_alive
        self._is_keep_alive_due = False
        self._owner: object = None
        self._head: Response | None = None
        self._unread: deque[bytes] = deque()
        self._has_news = asyncio.Event()
        self._has_room = asyncio.Event()

    def claim(self, owner: object, head: Response) -> bool:
        """Let `owner` pass its reply on as it comes. Return False if another request is doing so."""
        if self._owner is None:
            self._owner, self._head = owner, head
            self._has_news.set()
        return self._owner is owner

    def write(self, chunk: bytes) -> None:
        if chunk:
            self._unread.append(chunk)
            self._has_news.set()

    async def drain(self) -> None:
        """Wait for a slow reader, so that a large download is not kept in memory."""
        while len(self._unread) > _MOST_UNREAD:
            self._has_room.clear()
            await self._has_room.wait()

    async def response_of(self, work: Coroutine[Any, Any, Response]) -> Response:
        """Run `work`, whose response has the part of the body that was not written here."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._has_news.set())
        try:
            await self._wait_for_news()
        except BaseException:
            await _stop(task)
            raise
        if task.done() and self._head is None and not self._is_event(task.result().error):
            return task.result()
        head, chunks = self._head or _EVENT_STREAM, self._chunks(task)
        await anext(chunks)  # A generator that has not started would not stop the task when it is closed.
        return Response(head.status, head.headers, chunks=chunks)

    async def _chunks(self, task: asyncio.Task[Response]) -> AsyncGenerator[bytes, None]:
        try:
            yield b""
            while self._unread or not task.done():
                if self._unread:
                    self._has_room.set()
                    yield self._unread.popleft()
                    continue
                if self._protocol is not None and self._is_keep_alive_due:
                    self._is_keep_alive_due = False
                    yield self._protocol.keep_alive
                    continue
                await self._wait_for_news()
            if rest := self._ending_of(task.result()):
                yield rest
        finally:
            await _stop(task)

    async def _wait_for_news(self) -> None:
        self._has_news.clear()
        try:
            async with asyncio.timeout(self._keep_alive):
                await self._has_news.wait()
        except TimeoutError:
            self._is_keep_alive_due = True

    def _is_event(self, error: BaseException | None) -> bool:
        """With `raises`, a provider's fault inside a stream stays there, for the SDK to raise as its own."""
        return self._raises and self._protocol is not None and isinstance(error, ModelError)

    def _ending_of(self, response: Response) -> bytes:
        if response.status < 300:
            return response.body
        if self._raises and response.error is not None and not self._is_event(response.error):
            raise response.error
        if self._protocol is None:
            raise ConnectionError(message_of(response)) from response.error
        return self._protocol.error_event(response.status, message_of(response))


async def _stop(task: asyncio.Task[Response]) -> None:
    """Close the upstream request, and wait until its hold is settled and its call is recorded."""
    if task.cancel():
        await asyncio.wait([task])
