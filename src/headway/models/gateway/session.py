"""This module holds one attempt's use of the gateway: its addresses, its relay and its open requests."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from headway.core.failures import LEAVES_DOUBT, Failure, FailureClass, FailureKind
from headway.models.gateway.listener import shared_listener
from headway.runtime.context import StageContext
from headway.runtime.gateway_variables import Upstreams

if TYPE_CHECKING:
    from headway.models.relay.relay import Relay


class Session:
    """Its owner opens and closes it. The gateway's thread makes the relay, at the first request."""

    def __init__(self, stage: StageContext, make_relay: Callable[[], Relay]) -> None:
        self.stage = stage
        self.upstreams: dict[str, Upstreams] = {}
        """Each token that is being served has its program's upstreams here."""
        self.requests: set[asyncio.Task[Any]] = set()
        self.is_used = False
        self.fault: Exception | None = None
        """This is an error of Headway's own, such as a full disk, which `close` raises."""
        self._make_relay = make_relay

    @cached_property
    def relay(self) -> Relay:
        relay, self.is_used = self._make_relay(), True
        return relay

    @contextmanager
    def serving(self, upstreams: Upstreams, name: str | None = None) -> Iterator[dict[str, str]]:
        """Give variables that lead here within the block. The same `name` always gets the same address."""
        listener = shared_listener()
        token = listener.token_for(name or os.urandom(16).hex())
        self.upstreams[token], listener.sessions[token] = upstreams, self
        try:
            yield upstreams.pointed_at(f"{listener.url}/{token}")
        finally:
            del listener.sessions[token], self.upstreams[token]

    async def close(self) -> None:
        """End the requests that are still open, and wait until their costs are settled."""
        if requests := self.requests.copy():
            loop = next(iter(requests)).get_loop()
            await asyncio.shield(asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_end(requests), loop)))
        if self.fault is not None:
            raise self.fault

    @property
    def refusal(self) -> Failure | None:
        return self.relay.refusal if self.is_used else None

    @property
    def warning(self) -> str | None:
        refusal = self.refusal
        return f"A spend cap refused at least one of its requests: {refusal.message}" if refusal else None

    def amend(self, failure: Failure) -> Failure:
        """Return a program's failure as the gateway saw it, since each client words errors its own way."""
        cause = self.refusal or (self.relay.gave_up if self.is_used else None)
        if cause is None or failure.rejected:
            return failure
        if cause.kind is not FailureKind.SPEND:
            could_follow = failure.failure_class is FailureClass.TRANSIENT or failure.kind is cause.kind
            if not could_follow or failure.insistent:
                return failure
        message = failure.message
        if cause.message not in message:
            message = f"{cause.message.rstrip('.')}.\n{message}"
        failure = replace(failure, message=message, exhausted=True)
        if self.stage.effect and failure.kind in LEAVES_DOUBT:
            return failure  # Its own error says that the effect may have happened.
        return replace(failure, failure_class=cause.failure_class, kind=cause.kind)


async def _end(requests: set[asyncio.Task[Any]]) -> None:
    for request in requests:
        if not request.cancelling():  # Its client has hung up, and it is settling.
            request.cancel()
    await asyncio.wait(requests)
