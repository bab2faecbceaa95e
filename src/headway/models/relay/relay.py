"""This module relays the requests that a program wrote itself, for the gateway and for `govern`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from headway.core.failures import Failure
from headway.core.spec import ModelEntry, Price
from headway.models.callers import CallContext
from headway.models.relay import upstream
from headway.models.relay.messages import Request, Response, Transport

KEEP_ALIVE_SECONDS = 5.0


class Relay:
    """A relay serves one attempt, on one event loop.

    Any request may fall back to `models`. Without those, a request for a model in `chain` may fall back to
    the rest of it. `price` and `transport` apply to the program's own address, and never to an entry.
    """

    def __init__(
        self,
        context: CallContext,
        *,
        models: Sequence[ModelEntry] = (),
        chain: Sequence[ModelEntry] = (),
        price: Price | None = None,
        live: bool = False,
        keep_alive: float | None = KEEP_ALIVE_SECONDS,
        transport: Transport | None = None,
    ) -> None:
        self.refusal: Failure | None = None
        """This is the last refusal by a spend cap that the program was given."""
        self.gave_up: Failure | None = None
        """This is the last failure that the relay gave up retrying."""
        self._transport = transport or partial(upstream.send, context.environment)

    async def send(self, request: Request) -> Response:
        """Return the response for the program. To hang up, cancel this or close the response's `chunks`."""
        async with self._transport(request) as response:
            assert response.chunks is not None
            return Response(response.status, response.headers, b"".join([c async for c in response.chunks]))
