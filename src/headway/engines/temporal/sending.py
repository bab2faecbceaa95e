"""Spreads a fan-out: its run's owner sends items through Temporal to whichever worker is free."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

import msgspec
from temporalio.service import RPCError

from headway.core.errors import StoreError
from headway.core.events import Ended, Outcome
from headway.core.paths import enclosing
from headway.core.status import Role
from headway.engines.temporal import queues, workflow
from headway.engines.temporal.connection import TemporalConnection
from headway.engines.temporal.row_poller import RowPoller
from headway.execution.attempt_calls import gather_calls
from headway.execution.executor import AttemptExecutor
from headway.execution.job import Job
from headway.runtime.clock import steady
from headway.runtime.orphans import kill_orphans_of_unit
from headway.runtime.process_tags import unit_tag
from headway.store import Store
from headway.store.postgres.owners import lease_of, leases_of
from headway.store.postgres.remote_attempts import Progress, RemoteAttempt, RemoteAttempts
from headway.store.threads import ask_store

QUICK_SECONDS = 1.0
"""Items that take less than this are not worth the trip."""
_PATIENCE_SHARE, _LEAST_PATIENCE_SECONDS, _MOST_PATIENCE_SECONDS = 0.02, 0.5, 10.0
"""An item may spend this share of its time, within these bounds, waiting for a worker. Then it runs here."""
_PAUSE_SECONDS = 5.0
"""No item is offered for this long after an offer that no worker took."""
_OPEN_OFFERS = 16
_OFFERS_THAT_SHARE = 2000
"""A worker keeps the rows that it read for this many offers, and then starts afresh."""
_LONGEST_STOP_SECONDS = 60.0
_TICK_SECONDS = 0.05


class _ItemTimings(msgspec.Struct):
    """Measures how long the items of one fan-out take on this worker."""

    fan_out_id: str
    offers: int = 0
    running: int = 0
    finished: int = 0
    seconds: float = 0.0

    @property
    def is_quick(self) -> bool:
        return self.seconds < self.finished * QUICK_SECONDS


def _is_in_a_fan_out(job: Job) -> bool:
    stages = job.program.spec.by_name
    return any(stages[name].fan_out for name in (job.attempt.stage, *enclosing(job.attempt.stage)))


class SendingExecutor(AttemptExecutor):
    """This executor always keeps one item running here, and so learns how long the items take."""

    def __init__(self, store: Store, temporal: TemporalConnection, store_id: str) -> None:
        super().__init__()
        self._store = store
        self._temporal = temporal
        self._store_id = store_id
        self._remote_attempts = RemoteAttempts(store.db, leases_of(store))
        self._poller = RowPoller(store, self._remote_attempts.progress)
        self._timings: WeakKeyDictionary[object, dict[str, _ItemTimings]] = WeakKeyDictionary()
        self._open_offers = 0
        self._no_offers_until = 0.0

    async def execute(self, job: Job) -> Outcome:
        if job.attempt.role is not Role.MAIN or not _is_in_a_fan_out(job):
            return await super().execute(job)
        # A stage in a row has inputs of its own, but takes about as long as in the run's other rows.
        by_stage = self._timings.setdefault(
            job.artifacts if job.stage.group or job.stage.loop else job.inputs, {}
        )
        timings = by_stage.setdefault(job.stage.name, _ItemTimings(os.urandom(12).hex()))
        patience = min(_MOST_PATIENCE_SECONDS, (job.context.ends_at - steady()) * _PATIENCE_SHARE)
        give_up_at = steady() + patience
        while self._is_worth_sending(job, timings) and steady() < give_up_at - _LEAST_PATIENCE_SECONDS:
            if self._open_offers >= _OPEN_OFFERS:
                await asyncio.sleep(_TICK_SECONDS)
            elif (outcome := await self._send(job, timings, give_up_at)) is not None:
                return outcome
            else:
                break
        began = steady()
        timings.running += 1
        try:
            return await super().execute(job)
        finally:
            timings.running -= 1
            timings.finished += 1
            timings.seconds += steady() - began

    def _is_worth_sending(self, job: Job, timings: _ItemTimings) -> bool:
        # Trips of unequal length would bunch up starts that a `rate` has spaced out.
        paced = job.stage.fan_out is not None and job.stage.fan_out.rate is not None
        paused = steady() < self._no_offers_until
        return timings.running > 0 and not (paced or paused or timings.is_quick or job.stop.requested)

    async def _send(self, job: Job, timings: _ItemTimings, give_up_at: float) -> Outcome | None:
        """Returns None if no worker took the item."""
        offer_id = os.urandom(12).hex()
        self._open_offers += 1
        try:
            progress = await self._offer(job, timings, offer_id, give_up_at)
        finally:
            self._open_offers -= 1
        if progress is None:
            if steady() >= give_up_at:
                self._no_offers_until = steady() + _PAUSE_SECONDS
            return None
        stop = partial(self._remote_attempts.stop, offer_id)
        progress = await self._until(offer_id, _is_over, lambda: job.stop.requested, stop)
        if progress is None or progress.outcome is None:
            # The item's worker may have been on this machine, and killed together with its keepers.
            tag = unit_tag(self._store.owners.process_tag(job.run), *job.attempt.identity)
            is_dead = await asyncio.to_thread(kill_orphans_of_unit, tag)
            calls = await ask_store(self._store, gather_calls, self._store, job.context, ())
            return Outcome(Ended.LOST, confirmed_dead=is_dead, calls=calls)
        return msgspec.json.decode(progress.outcome, type=Outcome)

    async def _offer(
        self, job: Job, timings: _ItemTimings, offer_id: str, give_up_at: float
    ) -> Progress | None:
        timings.offers += 1
        shared_as = f"{timings.fan_out_id}/{timings.offers // _OFFERS_THAT_SHARE}"
        offer = RemoteAttempt(
            job.run.run_id,
            job.attempt,
            job.context.feedback,
            job.context.traceparent,
            shared_as,
            job.context.cuts,
        )
        sender, ends_at = lease_of(self._store, job.run), job.context.ends_at
        queue = queues.item_queue(queues.run_queue(self._store_id, job.program))
        with suppress(StoreError):  # If it did not land, it has no row, as if it had been withdrawn.
            await ask_store(self._store, self._remote_attempts.offer, offer_id, offer, sender, ends_at)
        sending = asyncio.create_task(self._tell_temporal(offer_id, queue, ends_at))
        try:
            return await self._until(
                offer_id,
                lambda progress: progress is None or progress.taken,
                lambda: job.stop.requested or timings.is_quick or steady() >= give_up_at,
                partial(self._remote_attempts.withdraw, offer_id),
            )
        finally:
            sending.cancel()

    async def _tell_temporal(self, offer_id: str, queue: str, ends_at: float) -> None:
        with suppress(RPCError):
            await self._temporal.start(
                workflow.REMOTE_ATTEMPT, offer_id, queue, ends_at - steady() + _LONGEST_STOP_SECONDS
            )

    async def _until(
        self,
        offer_id: str,
        is_news: Callable[[Progress | None], bool],
        when: Callable[[], bool],
        then: Callable[[], None],
    ) -> Progress | None:
        """Waits for news of the offer. Once `when` holds, it calls `then` until that reaches the store."""
        news, done = self._poller.watch(offer_id, is_news), False
        try:
            while not news.done():
                if not done and when():
                    with suppress(StoreError):
                        await ask_store(self._store, then)
                        done = True
                await asyncio.wait([news], timeout=2 * _TICK_SECONDS)
            return news.result()
        finally:
            news.cancel()


def _is_over(progress: Progress | None) -> bool:
    return progress is None or progress.outcome is not None or not progress.taker_has_lease
