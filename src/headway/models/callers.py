"""This module defines what a chain needs of an entry: a model's API, an agent CLI or a test's script."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from math import inf
from typing import TYPE_CHECKING, Protocol, TypeVar

from msgspec import Struct

from headway.core.failures import Failure, FailureKind
from headway.core.quantities import format_duration
from headway.core.spec import ModelEntry, RetryPolicy
from headway.models.request import ModelError, Usage
from headway.models.spend import Hold
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext
from headway.store import Store

if TYPE_CHECKING:
    from headway.policies.call_replay import CallReplay
    from headway.runtime.supervisor import Supervisor

_T = TypeVar("_T", covariant=True)


class CallContext(Struct, kw_only=True):
    """A call context holds what a chain needs to know about the stage or program that is asking it."""

    store: Store
    stage_context: StageContext | None
    environment: Mapping[str, str]
    supervisor: Supervisor
    policy: RetryPolicy
    is_cut_off: Callable[[], bool]
    """This tells whether a cancellation means that time ran out, and not that the answer is unwanted."""
    time_for_retries: Callable[[], float]
    """This returns the seconds until the limit that later attempts share with this one."""
    may_repeat: bool = True
    """This is false for an effect that is not idempotent."""
    starts_late: bool = False
    """This is true for a fan-out item that waited for others, and so may have little time left."""
    hedge: bool | float | None = None
    """This is True to hedge after a delay that is learnt, or else that delay. None leaves it to the stage."""
    replay: CallReplay | None = None
    """In a context for one request, this is what its answer is kept under."""

    def __repr__(self) -> str:
        """Leave the environment out, since it holds keys and tracebacks may show locals."""
        return f"CallContext({self.stage_context.stage if self.stage_context else ''})"


class Caller(Protocol[_T]):
    """A caller sends one request to one entry. Its constructor raises if it cannot, as without a key."""

    entry: ModelEntry
    identity: str
    """This names the model and its server, without secrets. It is the key of its breaker and rate."""

    def hold(self, stage_context: StageContext) -> Hold | None:
        """Reserve the request's highest possible cost under the spend caps, as `spend.hold` does."""

    async def call(self, usage: Usage, ends_at: float) -> _T:
        """Return the reply by `ends_at`, on `Clock.steady`. That is infinite if an outer limit is first."""

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        """Add to `failure` what only this kind of entry knows: whether it was harmless, and what to do."""
        return failure


@asynccontextmanager
async def until(ends_at: float) -> AsyncIterator[asyncio.Timeout]:
    """Limit the time of a whole call, however steadily its reply drips in."""
    seconds = ends_at - active_clock.get().steady()
    limit = asyncio.timeout(None if seconds == inf else seconds)
    try:
        async with limit:
            yield limit
    except TimeoutError:
        if limit.expired():
            raise out_of_time(seconds) from None
        raise


def out_of_time(seconds: float) -> ModelError:
    return ModelError.of_kind(
        FailureKind.TIMEOUT, f"It had not answered in full after {format_duration(seconds)}."
    )
