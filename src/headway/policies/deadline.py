"""`headway.deadline`: a time limit that everything inside it shares."""

from __future__ import annotations

from contextvars import ContextVar, Token
from math import inf
from types import TracebackType
from typing import TYPE_CHECKING, Self

from headway.clock import active_clock
from headway.core.quantities import Duration, format_duration, parse_duration
from headway.errors import DeadlineExceeded, UsageError
from headway.policies.stage import current_stage

if TYPE_CHECKING:
    import asyncio

block_ends_at: ContextVar[float] = ContextVar("headway_deadline", default=inf)


def remaining() -> float:
    """Seconds left under the nearest limit, a `deadline` block's or the stage's. Infinite with neither."""
    stage = current_stage()
    ends_at = block_ends_at.get() if stage is None else min(block_ends_at.get(), stage.ends_at)
    return max(0.0, ends_at - active_clock.get().steady())


class deadline:
    """`async with` cancels the block at the limit; `with` bounds the retries and governed calls in it."""

    def __init__(self, limit: Duration) -> None:
        self._seconds = parse_duration(limit)
        self._token: Token[float] | None = None

    def __enter__(self) -> Self:
        if self._token is not None:
            raise UsageError("This deadline is already in use. Call headway.deadline() once for each block.")
        self._token = block_ends_at.set(min(block_ends_at.get(), active_clock.get().steady() + self._seconds))
        return self

    def __exit__(self, *_: object) -> None:
        if self._token is not None:
            block_ends_at.reset(self._token)
            self._token = None

    async def __aenter__(self) -> Self:
        import asyncio

        self.__enter__()
        self._timeout: asyncio.Timeout = asyncio.timeout(remaining())
        await self._timeout.__aenter__()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__()
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise DeadlineExceeded(f"The deadline of {format_duration(self._seconds)} passed.") from error
