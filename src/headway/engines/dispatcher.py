"""A dispatcher chooses where runs are carried out. This one uses the event loop that asks for them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from headway.core import events
from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.state import Run
from headway.core.status import RunStatus
from headway.engines import programs
from headway.engines.admission import Admission, Request, admit
from headway.engines.loop_runs import POLL_SECONDS
from headway.engines.run_manager import RunManager
from headway.engines.updates import Watcher
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_T = TypeVar("_T")


class Dispatcher:
    """Holds all that differs between the local engine and Temporal, whose dispatcher overrides this one."""

    def __init__(self, manager: RunManager) -> None:
        self.manager = manager
        self.store = manager.store

    async def connect(self, program: Program) -> None:
        """Raise `UsageError` if whatever would run the program cannot be reached."""

    def stand_in_program(self, run: Run) -> Program | None:
        """Return a program to use in place of the run's own file, or None if that file should be read."""
        return None

    def prepare(self, program: Program, run: Run | None = None) -> Program:
        return self.manager.prepare(program, run)

    async def admit(self, request: Request, skip_as: RunStatus | None) -> Admission:
        return await ask_store(self.store, partial(admit, self.store, request, skip_as=skip_as))

    async def take_on(
        self, program: Program, record: RunRecord, first: events.Event, watch: Watcher | None
    ) -> RunRecord | None:
        """Carry a claimed run to its end, or hand it to other processes and return None."""
        return await self.manager.drive(program, record, first, watch)

    async def offer_again(self, run: Run, given: Program | None) -> None:
        """Take a run that is being resumed out of Temporal's queue, in case its workers are gone."""
        if self.store.db.remote and run.finished_at is None:
            with suppress(UsageError):  # If it cannot be run here, it stays with the workers.
                self.prepare(programs.as_started(self.store, run, given), run)
                self.store.owners.recall(run)

    async def move_to_todays_code(self, run: Run, given: Program | None) -> None:
        """Let a run that only waits go on with today's functions. Here they are loaded when it goes on."""

    def takeover(self, run: Run, given: Program | None, cancelling: bool) -> tuple[events.Event, Program]:
        """Return the event and the program with which to go on with a run that has no owner."""
        try:
            return events.Proceed(), self.prepare(programs.as_started(self.store, run, given), run)
        except UsageError:
            if not cancelling:
                raise
            # With its code out of reach it can still be ended; what needs putting right is then reported.
            return events.Abandon(cancel=True), Program(self.store.runs.spec(run))

    async def deliver_signals(self, run: Run) -> None:
        """Tell the run's owner that its inbox has a new signal."""
        self.manager.on_this_loop().deliver(self.store.inbox.waiting())

    async def store_signals(self, run: Run) -> None:
        """If the run can be claimed, commit what its waiting signals decide, and start nothing."""
        if (record := self.manager.try_to_claim(run)) is not None:
            try:
                if record.finished_at is None:
                    await self.decide_only(Program(record.spec), record, events.Proceed())
            finally:
                await self.manager.release(run)

    async def decide_only(self, program: Program, record: RunRecord, first: events.Event) -> None:
        """Commit what `first` decides for a claimed run, and start nothing."""
        driver = self.manager.driver(program, record)
        driver.pause()
        await self.manager.run_driver(driver, first)

    async def read(self, run: Run, query: Callable[[], _T]) -> _T:
        """Query the store for someone who is waiting for the run."""
        return await ask_store(self.store, query)

    async def wait_for_change(self, run: Run) -> None:
        await asyncio.sleep(POLL_SECONDS / 2)
