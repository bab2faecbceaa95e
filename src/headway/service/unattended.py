"""The background work of `serve`: reloading files, resuming runs, scheduling and sending alerts."""

from __future__ import annotations

import asyncio
import logging
from functools import partial

from headway.core.program import Program
from headway.core.state import Run
from headway.engines.engine import Engine
from headway.engines.launcher import Launcher
from headway.engines.resumer import Resumer
from headway.observability.alerts import AlertSender
from headway.service.catalog import Catalog
from headway.service.insight_worker import InsightWorker
from headway.service.periodic_tasks import PeriodicTasks
from headway.service.scheduler import Scheduler

_RESUMING = "Resuming interrupted runs"
_log = logging.getLogger("headway.serve")


class Service:
    def __init__(self, engine: Engine, catalog: Catalog) -> None:
        self.engine = engine
        self.store = engine.store
        self.catalog = catalog
        self.tasks = PeriodicTasks()
        self.insight = InsightWorker(engine.store)
        self.launcher = Launcher(engine, _log)
        self.resumer = Resumer(engine, self.launcher, self._orphans, _log)
        self._scheduler = Scheduler(engine, catalog, self.launcher, self.tasks)

    async def work(self) -> None:
        """Run the periodic tasks until cancelled. Cancelling this does not cancel any run."""
        # Interrupted runs come first: under `forbid` they keep their place against a slot that is due.
        with self.tasks.logging_errors(_RESUMING):
            await self.resumer.sweep()
        repeat = self.tasks.repeat
        send_alerts = partial(asyncio.to_thread, AlertSender(self.store).send_soon)
        await asyncio.gather(
            repeat("Reloading files", self.catalog.reload_changed, 1),
            repeat("Scheduling", self._scheduler.tick, 1),
            repeat(_RESUMING, self.resumer.sweep, 2),
            repeat("Sending alerts", send_alerts, 2),
        )

    def _orphans(self) -> list[tuple[Run, Program]]:
        """Return the served runs that have no owner. Those that only wait count, so that they go on here."""
        unfinished = sorted(self.store.runs.unfinished(), key=lambda run: run.number)
        return [
            (run, served.program)
            for run in unfinished
            if (served := self.catalog.serving(run)) and not self.store.owners.is_owned(run)
        ]

    async def stop(self, drain: float, hurry: asyncio.Event) -> None:
        await self.launcher.stop(drain, hurry)
        await self._scheduler.settled(timeout=1.0)
