"""This module waits for an entry to admit a request. It polls, since other processes cannot wake it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from math import inf
from typing import Any

from headway.core.errors import PermanentError
from headway.models.adaptive_concurrency import ConcurrencyLimiter
from headway.models.admission import Busy, EntryAdmission, Permit, Unavailable
from headway.policies.deadline import remaining
from headway.runtime.clock import active_clock

Outcomes = dict[int, Permit | Unavailable | PermanentError]
_SOONEST, _LATEST = 0.001, 1.0


async def first_admitted(admissions: Mapping[int, EntryAdmission[Any]], longest_wait: float) -> Outcomes:
    """Return the first entry's permit or spend refusal, or why no entry will be available in time."""
    outcomes = await _try_each(admissions, longest_wait)
    if isinstance(outcomes, dict):
        return outcomes
    # Only the first in the queue keeps asking, so the cost does not grow with the number waiting.
    limiter = next(iter(admissions.values())).limiter
    queues = limiter.queues.setdefault(asyncio.get_running_loop(), {})
    async with queues.setdefault(
        tuple(admission.queue_key for admission in admissions.values()), asyncio.Lock()
    ):
        since = active_clock.get().steady()
        while not isinstance(outcomes := await _try_each(admissions, longest_wait), dict):
            await pause(since, outcomes)
    return outcomes


async def _try_each(admissions: Mapping[int, EntryAdmission[Any]], longest_wait: float) -> Outcomes | float:
    """Try each entry once. Return the outcomes, or the most seconds to wait before trying again."""
    unavailable: dict[int, Unavailable] = {}
    last_resorts = [(at, each, True) for at, each in admissions.items() if each.is_last_resort]
    for position, admission, past_breaker in [
        *((*each, False) for each in admissions.items()),
        *last_resorts,
    ]:
        try:
            outcome = await admission.try_admit(past_breaker=past_breaker)
        except PermanentError as refusal:
            return {position: refusal}
        if isinstance(outcome, Permit):
            return {position: outcome}
        if isinstance(outcome, Busy):
            return outcome.wait or inf
        unavailable[position] = outcome
    soonest = min(outcome.wait for outcome in unavailable.values())
    return soonest or inf if soonest <= longest_wait and soonest < remaining() else dict(unavailable)


async def is_serving(limiter: ConcurrencyLimiter) -> bool:
    """Tell whether the entry answered lately. Wait for requests in flight, as refusals return sooner."""
    since = active_clock.get().steady()
    while not limiter.served_lately() and limiter.in_flight:
        await pause(since, soonest=0.05)
    return limiter.served_lately()


async def pause(since: float, at_most: float = inf, *, soonest: float = _SOONEST) -> None:
    """Sleep for a tenth of the wait so far, so that polling costs little and adds little delay."""
    seconds = min(max((active_clock.get().steady() - since) / 10, soonest), _LATEST, max(at_most, _SOONEST))
    await sleep(seconds)


async def sleep(seconds: float) -> None:
    if sleeps_in_place.get():
        active_clock.get().sleep(seconds)
    else:
        await asyncio.sleep(seconds)


sleeps_in_place: ContextVar[bool] = ContextVar("headway_sleeps_in_place", default=False)
"""This is set for a blocking call under `headway.testing`, whose real loop ignores the virtual clock."""
