"""This module sends one request and reads its reply. Every front of the relay sends through it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from msgspec.structs import replace

from headway.core.classify import classify_response
from headway.core.failures import Failure, FailureKind
from headway.core.quantities import format_size
from headway.models import billing
from headway.models.prices import Tariff
from headway.models.relay.live_text import LiveText
from headway.models.relay.messages import MAX_BODY_BYTES, Request, Response, Transport
from headway.models.relay.protocols.reply import Reply
from headway.models.request import ModelError, Usage
from headway.policies.transcripts import Transcript
from headway.runtime.clock import active_clock

_CLOSING_SECONDS = 0.05
"""A connection is used again only if the response was read to its end, which follows the last event."""


class HttpError(ModelError):
    """A provider answered with a status that is not a success."""

    def __init__(self, failure: Failure, response: Response) -> None:
        super().__init__(failure.message, failure)
        self.status_code = response.status
        self.response = response

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.failure, self.response), vars(self)


class Exchange:
    """An exchange is one request and what came of it, which can be read however it ended."""

    def __init__(self, transport: Transport, request: Request, usage: Usage) -> None:
        self.request = request
        self.head: Response | None = None
        """This has the response's status and headers, once they have come."""
        self.reply: Reply | None = None
        self.received: list[bytes] = []
        self._transport = transport
        self._usage = usage
        self._size = 0

    @property
    def response(self) -> Response:
        assert self.head is not None
        return Response(self.head.status, self.head.headers, b"".join(self.received))

    async def read(
        self, protocol: type[Reply], tariff: Tariff | None, on_bytes: Callable[[Reply], object]
    ) -> Reply:
        """Return the reply, which may have broken off. Raise if it is or holds an error."""
        usage, keys = self._usage, tuple(self.request.credentials())
        transcript = usage.transcript = Transcript(
            request=self.request.body, protocol=protocol.api, keys=keys
        )
        live = None
        try:
            async with self._transport(self.request) as response:
                transcript.http_status = response.status
                chunks = await self.body_of(response)
                reply = self.reply = protocol(response.headers)
                transcript.streamed = reply.is_stream
                if reply.is_stream:
                    async with (live := LiveText(reply.pieces)):
                        await self._read_events(chunks, reply, on_bytes)
                else:
                    await self._read_body(chunks, reply, on_bytes)
        finally:
            transcript.reply = b"".join(self.received)
            transcript.was_published = live is not None and live.was_published
            usage.count(self.reply.tokens if self.reply else None, tariff)
        usage.note_first_token()
        return reply

    async def body_of(self, response: Response) -> AsyncIterator[bytes]:
        """Return the chunks of a successful response, and raise `HttpError` for any other."""
        self.head, chunks = response, response.chunks
        assert chunks is not None
        if response.status < 300:
            return chunks
        async for chunk in chunks:
            self.received.append(self._counted(chunk))
        said = self.request.without_keys(self.response.body.decode(errors="replace"))
        failure = classify_response(response.status, response.headers, said, now=active_clock.get().wall())
        raise HttpError(failure, self.response)

    async def _read_body(
        self, chunks: AsyncIterator[bytes], reply: Reply, on_bytes: Callable[[Reply], object]
    ) -> None:
        async for chunk in chunks:
            self.received.append(self._counted(chunk))
            on_bytes(reply)
        self.received = [b"".join(self.received)]
        reply.feed_body(self.received[0])

    async def _read_events(
        self, chunks: AsyncIterator[bytes], reply: Reply, on_bytes: Callable[[Reply], object]
    ) -> None:
        """Keep whole events in `received`, so that a reader is never left inside one."""
        pending = bytearray()
        async for chunk in chunks:
            searched = max(len(pending) - 3, 0)
            pending += self._counted(chunk)
            if end := _end_of_last_event(pending, searched):
                self.received.append(bytes(pending[:end]))
                del pending[:end]
                reply.feed_events(self.received[-1])
                if reply.has_begun:
                    self._usage.note_first_token()
            on_bytes(reply)
            if reply.has_ended:
                with suppress(Exception):  # The reply is whole, whatever becomes of the connection.
                    async with asyncio.timeout(_CLOSING_SECONDS):
                        async for rest in chunks:
                            pending += self._counted(rest)
                break
        self.received.append(bytes(pending))

    def _counted(self, chunk: bytes) -> bytes:
        self._size += len(chunk)
        if self._size > MAX_BODY_BYTES:
            message = f"The reply ran past {format_size(MAX_BODY_BYTES)}."
            raise ModelError.of_kind(FailureKind.SERVER_ERROR, message)
        return chunk

    def explain(self, error: Exception, failure: Failure) -> Failure:
        """Note whether a failed request was free and harmless, and take its keys out of the message."""
        if billing.is_unbilled(error, failure):
            self._usage.at_most = 0.0
        message = self.request.without_keys(failure.message)
        return replace(failure, message=message, harmless=billing.did_nothing(error, failure))


def _end_of_last_event(data: bytearray, start: int) -> int:
    if data.endswith((b"\n\n", b"\n\r\n")):
        return len(data)
    ends = (found + len(blank) for blank in (b"\n\n", b"\n\r\n") if (found := data.rfind(blank, start)) >= 0)
    return max(ends, default=0)
