"""This module decides whether a request may go to an entry now, by its limits, breaker and spend caps."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Generic, TypeVar

from msgspec import Struct

from headway.core.breaker import BreakerRules, Refusal
from headway.core.failures import Failure, FailureKind, class_of
from headway.core.quantities import format_duration
from headway.models import rates, spend
from headway.models.adaptive_concurrency import MAX_CONNECTIONS, limiter_for
from headway.models.callers import CallContext, Caller
from headway.models.request import ModelError, Usage
from headway.models.timeout_attribution import TimeoutHistory
from headway.policies.shared_breakers import SharedBreaker
from headway.policies.stage import off_the_loop
from headway.runtime.clock import active_clock

_T = TypeVar("_T")
BREAKER_RULES = BreakerRules(failures=3, recovery=60.0, probes=1, obey_waits=True)
_BRIEF_WAIT = 10.0
_AT_SERVER_LIMIT = "it is at the server's rate limit"
_BREAKER_BYPASSED = -1
"""This is the epoch of a permit that was issued while the breaker was open. No breaker has it."""


class Permit(Struct, frozen=True):
    """A permit allows one request, and holds what must be released after it."""

    epoch: int
    hold: spend.Hold | None
    issued_at: float


class Unavailable(Struct, frozen=True):
    """The entry's breaker is open or its rate limit is reached, so the next entry is asked."""

    why: str
    wait: float
    kind: FailureKind = FailureKind.RATE_LIMIT
    last_failure: str = ""

    def error(self) -> ModelError:
        message = f"It was not asked: {self.why}, for another {format_duration(self.wait)}."
        if self.last_failure:
            message += f" The last failure: {self.last_failure}"
        return ModelError.of(Failure(class_of(self.kind), self.kind, message, self.wait, insistent=True))


class Busy(Struct, frozen=True):
    """Only our own other requests block the entry, so the request waits for it."""

    wait: float | None = None


class EntryAdmission(Generic[_T]):
    def __init__(self, caller: Caller[_T], context: CallContext, is_last_resort: bool = False) -> None:
        self.caller = caller
        self.is_last_resort = is_last_resort
        """A program is not kept waiting for a breaker: if no entry is available, its own is asked anyway."""
        self.limiter = limiter_for(context.store, caller.identity)
        self._context = context
        self._breaker = SharedBreaker(context.store, caller.identity, BREAKER_RULES)
        self._timeouts = TimeoutHistory(context.store, caller.identity, caller.entry)

    @property
    def queue_key(self) -> object:
        """Requests with equal keys are blocked by the same limits, so they can wait in one queue."""
        stage = self._context.stage_context
        caps = (stage.run_id, stage.stage) if stage and stage.is_capped else None
        return self.caller.identity, self.caller.entry.rate, caps

    async def try_admit(self, *, past_breaker: bool = False) -> Permit | Unavailable | Busy:
        """Return a permit to `release` later, or why there is none. Raise if a spend cap refuses."""
        return await off_the_loop(
            self._context.store, partial(self._admit, past_breaker), self._release_unused
        )

    async def admit_if(self, condition: Callable[[], bool]) -> Permit | None:
        """Return a permit if there is one at once, and `condition`, which may use the store, then holds."""

        def admit() -> Permit | None:
            with ExitStack() as undo:
                undo.callback(self._release_unused, outcome := self._admit(False))
                if isinstance(outcome, Permit) and condition():
                    undo.pop_all()
                    return outcome
            return None

        return await off_the_loop(self._context.store, admit, self._release_unused)

    def _admit(self, past_breaker: bool) -> Permit | Unavailable | Busy:
        store, stage, rate = self._context.store, self._context.stage_context, self.caller.entry.rate
        now = active_clock.get().steady()
        if now < self.limiter.paused_until:
            return Unavailable(_AT_SERVER_LIMIT, self.limiter.paused_until - now)
        if not self.limiter.try_acquire():
            return Unavailable(_AT_SERVER_LIMIT, 0.0) if self.limiter.limit < MAX_CONNECTIONS else Busy()
        with ExitStack() as undo:
            undo.callback(self.limiter.release)
            epoch = self._breaker.admit()
            if isinstance(epoch, Refusal):
                if not (
                    past_breaker or (epoch.kind is FailureKind.TIMEOUT and self._timeouts.has_more_time())
                ):
                    why = f"its breaker is open ({epoch.kind})"
                    return Unavailable(why, epoch.retry_after, epoch.kind, epoch.message)
                epoch = _BREAKER_BYPASSED
            undo.callback(self._breaker.abandoned, epoch)
            hold = None
            if stage is not None and stage.is_capped:
                if (hold := self.caller.hold(stage)) is None:
                    return Busy()
                undo.callback(spend.settle, hold, 0.0)
            if rate is not None and (start := rates.try_start(store, self.caller.identity, rate)).wait:
                return Unavailable("it is at its rate", start.wait) if start.at_rate else Busy(start.wait)
            undo.pop_all()
        return Permit(epoch, hold, now)

    def release(self, permit: Permit, usage: Usage, *, served: bool, fault: Failure | None) -> None:
        """Record how a request ended. Without `served` or `fault`, it does not count for the breaker."""
        if fault is not None and self.is_caused_by_own_load(permit, fault):
            self.limiter.slow_down(permit.issued_at, fault.retry_after)
            # Other runs learn of a long wait through the breaker. A brief one would be over by then.
            fault = fault if (fault.retry_after or 0) > _BRIEF_WAIT else None
        try:
            if permit.hold is not None:
                spend.settle(permit.hold, usage.charge(permit.hold.amount))
            if fault is not None and fault.kind is FailureKind.TIMEOUT and not self._timeouts.note_timeout():
                fault = None
            if served and permit.epoch == _BREAKER_BYPASSED:
                self._breaker.reset()
            elif served:
                self._breaker.succeeded(permit.epoch)
            elif fault is not None:
                self._breaker.failed(permit.epoch, fault)
            else:
                self._breaker.abandoned(permit.epoch)
        finally:
            self.limiter.release(served=served)

    def is_caused_by_own_load(self, permit: Permit, failure: Failure) -> bool:
        return (
            failure.kind is FailureKind.RATE_LIMIT
            and failure.harmless
            and self.limiter.was_concurrent(permit.issued_at)
        )

    def _release_unused(self, outcome: object) -> None:
        if isinstance(outcome, Permit):
            self.release(outcome, Usage(at_most=0.0), served=False, fault=None)
