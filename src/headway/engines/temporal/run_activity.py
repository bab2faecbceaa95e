"""The activity that drives a run. It lasts while there is work, so stages need no round trip to Temporal."""

from __future__ import annotations

import asyncio
import logging

from headway.core import events
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.state import Run
from headway.engines.run_manager import RunManager
from headway.engines.temporal import queues
from headway.engines.updates import Detached
from headway.runtime.clock import steady
from headway.store.owners import Claim
from headway.store.postgres.owners import leases_of
from headway.store.postgres.queued import QueuedRuns
from headway.store.threads import ask_store
from headway.views.records import RunRecord

PARK_AFTER_SECONDS = 5.0
"""A longer wait, for a person or a backoff, is slept in Temporal and holds no place on a worker."""
_CLAIM_RETRY_SECONDS = 0.2
_log = logging.getLogger("headway.worker")


class RunActivity:
    def __init__(self, manager: RunManager) -> None:
        self.store = manager.store
        self._manager = manager
        self._queued = QueuedRuns(self.store.db)

    async def take(self, run_id: str, queue: str, program: Program) -> float | None:
        """Return the seconds until the run needs a worker again, or None if it never will from this queue."""
        lease_seconds = leases_of(self.store).seconds
        give_up_at = steady() + lease_seconds + 2
        while isinstance(found := await ask_store(self.store, self._claim, run_id, queue), Claim):
            if self._manager.is_paused:
                return 0.0
            if steady() > give_up_at:
                return lease_seconds / 2  # Its owner is alive, and has only lost touch with Temporal.
            await asyncio.sleep(_CLAIM_RETRY_SECONDS)
        if found is None:
            return None
        try:
            return await self._drive(found, program)
        finally:
            await self._manager.release(found.state.run)

    def cut_short(self, *, effects_too: bool) -> None:
        """Hand runs back now. Their attempts are killed, and made again elsewhere."""
        for driver in list(self._manager.on_this_loop().drivers.values()):
            if effects_too or not driver.record.has_effect_running:
                driver.crash(Detached(driver.record.run_id))

    def _claim(self, run_id: str, queue: str) -> RunRecord | Claim | None:
        if not self._queued.holds(run_id, queue):
            return None
        run = self.store.runs.find(run_id)
        claim = self.store.owners.claim(run)
        return self._manager.load_claimed(run) if claim is Claim.WON else claim

    async def _drive(self, record: RunRecord, program: Program) -> float | None:
        run = record.state.run
        if run.finished_at is not None:
            return None
        if not queues.is_stored_form(record.spec, program):
            raise UsageError(f"Run {run.run_id} has another definition than this worker's, and was not run.")
        if self._manager.is_paused:
            return 0.0
        _log.info("%s: run %s taken", run.pipeline, run.run_id)
        driver = self._manager.driver(program, record)
        driver.park_if_idle(PARK_AFTER_SECONDS)
        try:
            await self._manager.run_driver(driver, events.Proceed())
        except Detached:
            return await self._hand_back(run, 0.0)
        if run.finished_at is not None:
            _log.info("%s: run %s %s", run.pipeline, run.run_id, run.status)
            return None
        idle = 0.0 if self._manager.is_paused else max(0.0, (driver.wake_at or 0.0) - driver.now())
        # Taken a little early, the run's own timer does the rest, however late Temporal's fires.
        return await self._hand_back(run, max(0.0, idle - PARK_AFTER_SECONDS / 2))

    async def _hand_back(self, run: Run, seconds: float) -> float:
        await ask_store(self.store, self._queued.due_in, run, seconds)
        _log.info("%s: run %s %s", run.pipeline, run.run_id, "waits" if seconds else "handed back")
        return seconds
