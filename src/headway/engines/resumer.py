"""Resumes runs that have no owner, for `serve` and for a program's `recover`."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from math import inf
from typing import NamedTuple

from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.state import Run
from headway.engines.engine import Engine
from headway.engines.launcher import Launcher, Stopping
from headway.engines.updates import Watcher
from headway.runtime.clock import active_clock
from headway.views.queries import NEVER_STARTED, list_runs
from headway.views.records import RunRecord

_START_WAIT_SECONDS = 5.0
_LONGEST_PAUSE_SECONDS = 30.0


class _Try(NamedTuple):
    begun: asyncio.Future[RunRecord]
    at: float
    pause: float
    """The pause before the next try grows, so that a run that always crashes its owner does not spin."""


class Resumer:
    def __init__(
        self,
        engine: Engine,
        launcher: Launcher,
        find_orphans: Callable[[], list[tuple[Run, Program]]],
        log: logging.Logger,
        *,
        closes_overdue: bool = True,
    ) -> None:
        """`find_orphans` returns the runs to resume, oldest first. It is called on another thread.

        With `closes_overdue`, a run that is past its deadline is closed, and nothing of it is run.
        """
        self.obstacles: dict[str, str] = {}
        """It says, by run id, why a run could not be resumed."""
        self._engine = engine
        self._launcher = launcher
        self._find_orphans = find_orphans
        self._log = log
        self._closes_overdue = closes_overdue
        self._tries: dict[str, _Try] = {}

    async def sweep(self) -> list[RunRecord]:
        """Resume runs, and return them once each is owned, so that the next slot sees them as live."""
        orphans = await asyncio.to_thread(self._find_orphans)
        clock, resumed = active_clock.get(), []
        closed_before = clock.wall() if self._closes_overdue else -inf
        for name in {run.pipeline for run, _ in orphans if run.deadline_at < closed_before}:
            await self._engine.close_abandoned(name)
        self._tries = {run.run_id: self._tries[run.run_id] for run, _ in orphans if run.run_id in self._tries}
        self.obstacles = {id: why for id, why in self.obstacles.items() if id in self._tries}
        ours = {record.run_id for record in self._launcher.records()}
        for run, program in orphans:
            last = self._tries.get(run.run_id)
            if run.run_id in ours or run.deadline_at < closed_before:
                continue
            if last is None or (last.begun.done() and clock.steady() >= last.at + last.pause):
                begun = self._launcher.launch(partial(self._resume, run, program), "resumed")
                begun.add_done_callback(partial(self._note_obstacle, run))
                pause = min(2 * last.pause if last else 1.0, _LONGEST_PAUSE_SECONDS)
                self._tries[run.run_id] = _Try(begun, clock.steady(), pause)
                # Each start is awaited, so that of two runs that may not overlap, the second sees the first.
                await asyncio.wait([begun], timeout=_START_WAIT_SECONDS)
                record = begun.result() if begun.done() and begun.exception() is None else None
                # Another process may have claimed it first.
                if record is not None and (record.finished_at or self._launcher.drives(record)):
                    resumed.append(record)
        return resumed

    async def _resume(self, run: Run, program: Program, watch: Watcher) -> RunRecord:
        if program.spec.overlap == "replace" and run.ending is None:
            newer = await asyncio.to_thread(self._successor, run)
            if newer is not None:
                raise UsageError(
                    f"Run {newer.run_id} has taken its place. End it with: headway cancel {run.run_id}"
                )
        return await self._engine.resume(run.run_id, program=program, watch=watch)

    def _successor(self, run: Run) -> Run | None:
        listed = (other for other, _ in list_runs(self._engine.store, pipeline=run.pipeline))
        newer = takewhile(lambda other: other.number > run.number, listed)
        return next((other for other in newer if other.status not in NEVER_STARTED), None)

    def _note_obstacle(self, run: Run, begun: asyncio.Future[RunRecord]) -> None:
        error = begun.exception()
        if error is not None and not isinstance(error, Stopping):
            if self.obstacles.get(run.run_id) != str(error):
                self._log.warning("%s: run %s was not resumed. %s", run.pipeline, run.run_id, error)
            self.obstacles[run.run_id] = str(error)
