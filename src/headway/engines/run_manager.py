"""Drives the runs that this process has claimed, on whichever event loop asks."""

from __future__ import annotations

import asyncio
import logging
from functools import partial
from math import inf

from headway.authoring import check_environment
from headway.core import events
from headway.core.program import Program
from headway.core.state import Run
from headway.engines.driver import Driver
from headway.engines.loop_runs import LoopRuns
from headway.engines.updates import Detached, Watcher
from headway.execution.job import Executor
from headway.observability.alerts import AlertSender
from headway.runtime.clock import active_clock
from headway.store import Store
from headway.store.owners import Claim
from headway.store.shared import RUN_RETRIES
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_LOOK_AGAIN_SECONDS = 0.05
"""Runs that start within this time of each other share one search for abandoned runs."""
_log = logging.getLogger("headway")


class RunManager:
    """Drives claimed runs. Without `listen` it does not poll for signals from other processes.

    With `background`, nobody is waiting for a run's end, so it is let go of as soon as it only waits.
    """

    def __init__(
        self,
        store: Store,
        executor: Executor | None = None,
        *,
        deliver_alerts: bool = True,
        listen: bool = True,
        background: bool = False,
    ) -> None:
        if executor is None:
            from headway.execution.executor import AttemptExecutor

            executor = AttemptExecutor()
        self.store = store
        self._executor = executor
        self._alert_sender = AlertSender(store) if deliver_alerts else None
        self._listen = listen
        self._loops: dict[asyncio.AbstractEventLoop, LoopRuns] = {}
        self._none_overdue_at: dict[str, float] = {}
        self.times_detached = 0
        self.is_background = background
        self.is_paused = False

    async def close_abandoned(self, pipeline: str, *, sparing_key: str | None = None) -> None:
        store, now = self.store, active_clock.get().wall()
        if 0 <= now - self._none_overdue_at.get(pipeline, -inf) < _LOOK_AGAIN_SECONDS:
            return
        overdue = await ask_store(store, partial(store.runs.unfinished, pipeline, due_before=now))
        if not overdue:
            self._none_overdue_at[pipeline] = now
        for run in overdue:
            spared = (sparing_key is not None and run.key == sparing_key) or store.owners.is_owned(run)
            if not spared and (record := self.try_to_claim(run)) is not None:
                if record.finished_at is None and record.state.run.deadline_at < now:
                    await self.drive(Program(record.spec), record, events.Abandon(), None)
                    _log.warning(
                        "Run %s had lost its owner and passed its deadline, so it was closed as %s. See: %s",
                        *(run.run_id, record.status, f"headway show {run.run_id}"),
                    )
                else:
                    store.owners.release(run)

    def detach(self) -> None:
        self.times_detached += 1
        for runs in list(self._loops.values()):
            for driver in list(runs.drivers.values()):
                runs.loop.call_soon_threadsafe(driver.crash, Detached(driver.record.run_id))

    def pause(self) -> None:
        """Start nothing more on this loop. Each run is let go of once its running attempts have ended."""
        self.is_paused = True
        for driver in list(self.on_this_loop().drivers.values()):
            driver.pause()
            driver.feed(events.Tick())

    def prepare(self, program: Program, run: Run | None = None) -> Program:
        """Check that the program can run here. `run` is the earlier run that it is to go on with, if any."""
        check_environment(program)
        program = self._executor.prepare(program)
        if run is not None and run.program_values and program.routes:
            program.routes.refuse_other_values(run)
        return program

    def on_this_loop(self) -> LoopRuns:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            for closed in [other for other in list(self._loops) if other.is_closed()]:
                self._loops.pop(closed, None)
            self._loops[loop] = LoopRuns(self.store, loop, self._listen)
        return self._loops[loop]

    async def drive(
        self, program: Program, record: RunRecord, first: events.Event, watch: Watcher | None
    ) -> RunRecord:
        """Drive a run that this process has claimed, and release it whatever happens."""
        try:
            driver = self.driver(program, record, watch)
            if self.is_paused:
                driver.pause()
            driver.leaves_when_idle = self.is_background
            await self.run_driver(driver, first)
        finally:
            await self.release(record.state.run)
        if record.spec.alerts:
            await self.send_alerts()
        return record

    def driver(self, program: Program, record: RunRecord, watch: Watcher | None = None) -> Driver:
        commits = self.on_this_loop().commits
        return Driver(self.store, commits, self._executor, program, record, watch, self.send_alerts_soon)

    async def run_driver(self, driver: Driver, first: events.Event) -> None:
        store, runs, state = self.store, self.on_this_loop(), driver.record.state
        run = state.run
        if run.finished_at is not None:
            store.inbox.clear(run)
        driver.take_over(first, [] if isinstance(first, events.Begin) else store.inbox.waiting_for(run))
        if isinstance(first, events.Retry):
            with store.db.transaction():
                store.runs.replace_input(run, state.input)
                store.shared.update(RUN_RETRIES, run.run_id, int, lambda _: (None, None))
        runs.add(driver)
        try:
            await driver.until_ended()
        except BaseException as error:
            driver.crash(error)  # If a signal's handler raised it, attempts may still be going.
            raise
        finally:
            runs.remove(driver)

    async def release(self, run: Run) -> None:
        await ask_store(self.store, partial(self._release, run))

    def _release(self, run: Run) -> None:
        self.store.files.tidy(run)
        self.store.owners.release(run)

    def send_alerts_soon(self) -> None:
        if self._alert_sender is not None:
            self._alert_sender.send_soon()

    async def send_alerts(self) -> None:
        if self._alert_sender is not None:
            await self._alert_sender.send_now()

    def try_to_claim(self, run: Run) -> RunRecord | None:
        return self.load_claimed(run) if self.store.owners.claim(run) is Claim.WON else None

    def load_claimed(self, run: Run) -> RunRecord:
        try:
            self.store.files.take_over(run)
            return RunRecord.load(self.store, run)
        except BaseException:
            self.store.owners.release(run)
            raise
