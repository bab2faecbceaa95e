"""Waits for runs that another process may own, and claims them once their owner has gone."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from headway.core import events
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.state import Run
from headway.engines.admission import refuse_overlap_once_claimed
from headway.engines.dispatcher import Dispatcher
from headway.engines.run_manager import RunManager
from headway.engines.updates import Detached, Update, Watcher
from headway.runtime.clock import active_clock
from headway.store.database import Unreachable
from headway.store.owners import Claim
from headway.store.threads import ask_store
from headway.views.queries import needs_an_owner
from headway.views.records import RunRecord

CLAIM_RETRY_SECONDS = 0.01
_CLAIM_PATIENCE_SECONDS = 30.0


class RunWaiter:
    def __init__(self, manager: RunManager, dispatcher: Dispatcher) -> None:
        self.store = manager.store
        self._manager = manager
        self._dispatcher = dispatcher

    async def drive(
        self, program: Program, record: RunRecord, first: events.Event, watch: Watcher | None
    ) -> RunRecord:
        """Dispatch a run that this process has claimed, and wait for its end wherever it is carried out."""
        driven = await self._dispatcher.take_on(program, record, first, watch)
        if driven is not None and driven.finished_at is not None:
            return driven
        return await self.wait(record.state.run, program, watch)

    async def wait(
        self,
        run: Run,
        program: Program | None,
        watch: Watcher | None,
        *,
        cancelling: bool = False,
        joined: bool = False,
    ) -> RunRecord:
        """Wait for a run to end, taking it over if it has no owner or loses the one that it has.

        In the background, this returns as soon as the run does not need an owner, unless it is `cancelling`.
        """
        store, clock, shown_at = self.store, active_clock.get(), 0.0
        dispatcher = self._dispatcher
        cancelled: asyncio.CancelledError | None = None
        times_detached = self._manager.times_detached
        while (run := await dispatcher.read(run, partial(store.runs.find, run.run_id))).finished_at is None:
            if self._manager.times_detached != times_detached or self._manager.is_paused:
                raise Detached(run.run_id)
            may_leave = self._manager.is_background and not cancelling
            if may_leave and not await dispatcher.read(run, partial(needs_an_owner, store, run)):
                return await dispatcher.read(run, partial(RunRecord.load, store, run))
            if not await dispatcher.read(run, partial(store.owners.is_owned, run)):
                first, runnable = dispatcher.takeover(run, program, cancelling or cancelled is not None)
                if (record := self._manager.try_to_claim(run)) is not None:
                    if record.finished_at is None and record.state.run.definition == run.definition:
                        if isinstance(first, events.Proceed) and not (cancelling or cancelled):
                            refuse_overlap_once_claimed(store, record.state.run, runnable)
                        record = await self.drive(runnable, record, first, watch)
                        break
                    store.owners.release(run)
            elif watch is not None and clock.steady() >= shown_at:
                began = clock.steady()
                with suppress(Unreachable):
                    _show_all(await ask_store(store, partial(RunRecord.load, store, run)), watch)
                shown_at = began + 10 * (clock.steady() - began)  # A large run is read less often.
            try:
                await dispatcher.wait_for_change(run)
            except asyncio.CancelledError as error:
                if joined:
                    raise
                if cancelled is None:
                    store.inbox.send(run, events.Cancel(insist=False))
                    await dispatcher.deliver_signals(run)
                cancelled = error
        else:
            record = await dispatcher.read(run, partial(RunRecord.load, store, run))
            if record.spec.alerts:
                await self._manager.send_alerts()
            if watch is not None:
                _show_all(record, watch)
        if cancelled is not None:
            raise cancelled
        return record

    async def follow(self, run: Run, carry_on: Callable[[Run], Awaitable[object]]) -> RunRecord:
        """Wait for a run to end, and call `carry_on` whenever it needs an owner. This cancels nothing."""
        store, dispatcher = self.store, self._dispatcher
        while (run := await dispatcher.read(run, partial(store.runs.find, run.run_id))).finished_at is None:
            if await dispatcher.read(run, partial(needs_an_owner, store, run)):
                await carry_on(run)
            await dispatcher.wait_for_change(run)
        return await dispatcher.read(run, partial(RunRecord.load, store, run))

    async def claim_to_reopen(self, run: Run) -> RunRecord:
        record = await self.claim_ended(run)
        if record is None:
            raise UsageError(
                f"Run {run.run_id} is still going. Wait for it with: headway resume {run.run_id}"
            )
        return record

    async def claim_ended(self, run: Run) -> RunRecord | None:
        """Claim an ended run, waiting for its last owner to let go. Return None if the run is still going."""
        clock = active_clock.get()
        give_up_at = clock.steady() + _CLAIM_PATIENCE_SECONDS
        while (claim := self.store.owners.claim(run)) is not Claim.WON:
            if claim is Claim.OWNED and self.store.runs.find(run.run_id).finished_at is None:
                return None
            if clock.steady() > give_up_at:
                raise UsageError(
                    f"Processes of run {run.run_id} are still alive. Try again once they are gone."
                )
            await asyncio.sleep(CLAIM_RETRY_SECONDS)
        return self._manager.load_claimed(run)


def _show_all(record: RunRecord, watch: Watcher) -> None:
    attempts = [attempt for attempts in record.state.attempts.values() for attempt in attempts]
    watch(Update(record, record.state.units(), attempts))
