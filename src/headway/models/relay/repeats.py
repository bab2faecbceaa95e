"""This module answers a client that retries although it was told not to, so that retries do not multiply."""

from __future__ import annotations

from contextlib import suppress
from hashlib import sha256

import msgspec
from msgspec import Struct

from headway.models.relay.messages import Request, Response
from headway.runtime.clock import active_clock

_FIRST_GAP = 10.0
_LONGEST = 120.0
"""After this long, even a client that never stopped asking gets through again."""


class _Remembered(Struct):
    response: Response
    failed_at: float
    until: float


class RepeatMemory:
    def __init__(self) -> None:
        self._errors: dict[bytes, _Remembered] = {}

    def remember(self, request: Request, response: Response) -> None:
        now = active_clock.get().steady()
        self._errors[digest_of(request)] = _Remembered(response, now, now + _FIRST_GAP)

    def error_for(self, request: Request) -> Response | None:
        if not self._errors:
            return None
        now = active_clock.get().steady()
        while self._errors and self._errors[oldest := next(iter(self._errors))].until <= now:
            del self._errors[oldest]
        if (known := self._errors.get(digest_of(request))) is None or known.until <= now:
            return None
        # Clients double their waits, so the next gap is about as long as all those before it.
        known.until = min(now + _FIRST_GAP + 2 * (now - known.failed_at), known.failed_at + _LONGEST)
        return known.response


def digest_of(request: Request) -> bytes:
    body = request.body
    with suppress(ValueError, RecursionError):  # Each time, codex writes the keys in another order.
        body = msgspec.json.encode(msgspec.json.decode(body), order="sorted")
    return sha256(repr((request.method, request.url, request.credentials())).encode() + body).digest()
