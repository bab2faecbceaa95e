"""Drives runs for a caller that does not wait for them, and lets go of each one while it only waits."""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from headway.core.errors import HeadwayError, StoreError
from headway.core.program import Program
from headway.core.state import Run
from headway.engines import open_engine
from headway.engines.launcher import Launcher
from headway.engines.resumer import Resumer
from headway.runtime.clock import active_clock
from headway.store import Store
from headway.store.shared import WATCHED_PIPELINES
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_SWEEP_SECONDS = 0.5
_NOTICE_SECONDS = 10.0
_log = logging.getLogger("headway")


class _Watch(NamedTuple):
    program: Callable[[], Program]
    recovers: bool


class Background:
    """Its methods belong to one event loop. Those that take a run on return once it is under way."""

    def __init__(self, store: Store) -> None:
        self.engine = open_engine(store.home, store.url or "", background=True)
        self.launcher = Launcher(self.engine, _log)
        self._store = store
        self._resumer = Resumer(self.engine, self.launcher, self._orphans, _log, closes_overdue=False)
        self._watches: dict[str, _Watch] = {}
        self._sweeping: asyncio.Task[None] | None = None
        self._one_sweep = asyncio.Lock()
        self._notice_due_at = 0.0

    async def start(self, program: Program, input: Mapping[str, Any], key: str | None) -> RunRecord:
        begun = self.launcher.launch(lambda watch: self.engine.run(program, input, key=key, watch=watch))
        return await asyncio.shield(begun)

    async def carry_on(self, run: str, program: Program | None = None) -> RunRecord:
        """Take the run on if it needs an owner. Raise `UsageError` if it cannot be run here."""
        begun = self.launcher.launch(
            lambda watch: self.engine.resume(run, program=program, watch=watch), "goes on"
        )
        return await asyncio.shield(begun)

    def is_watching(self, pipeline: str) -> bool:
        return pipeline in self._watches

    async def watch(
        self, pipeline: str, program: Callable[[], Program], *, recovers: bool
    ) -> list[RunRecord]:
        """From now on, carry on the pipeline's waiting runs when they are answered or their time is up.

        With `recovers`, also take on its interrupted runs, and return those that there are now.
        """
        earlier = self._watches.get(pipeline)
        self._watches[pipeline] = _Watch(program, recovers or (earlier is not None and earlier.recovers))
        if earlier is None:
            await ask_store(self._store, self._give_notice, _NOTICE_SECONDS)
        if self._sweeping is None:
            self._sweeping = asyncio.create_task(self._sweep_until_stopped(), context=contextvars.Context())
        return await self._sweep() if recovers else []

    async def stop(self, drain: float) -> None:
        """Start nothing more, give running effects `drain` seconds, and leave the runs to be resumed."""
        if self._sweeping is not None:
            self._sweeping.cancel()
        self.engine.pause()
        with suppress(StoreError):
            await ask_store(self._store, self._give_notice, 0.0)
        await self.launcher.stop(drain, asyncio.Event())

    async def _sweep(self) -> list[RunRecord]:
        async with self._one_sweep:
            return await self._resumer.sweep()

    async def _sweep_until_stopped(self) -> None:
        last_error, clock = "", active_clock.get()
        began = clock.steady()
        while True:
            # The more runs there are to look at, the less often they are looked at.
            await asyncio.sleep(min(_NOTICE_SECONDS / 4, max(_SWEEP_SECONDS, 20 * (clock.steady() - began))))
            began = clock.steady()
            try:
                if active_clock.get().wall() > self._notice_due_at:
                    await ask_store(self._store, self._give_notice, _NOTICE_SECONDS)
                await self._sweep()
            except HeadwayError as error:
                if last_error != (last_error := str(error)):
                    _log.error("Looking for runs to carry on is held up: %s", error)

    def _orphans(self) -> list[tuple[Run, Program]]:
        return [
            (run, watch.program())
            for pipeline, watch in list(self._watches.items())
            for run in self._store.runs.due(pipeline, active_clock.get().wall(), running_too=watch.recovers)
            if not self._store.owners.is_owned(run)
        ]

    def _give_notice(self, seconds: float) -> None:
        """Tell the command line that for this long, it can leave the watched pipelines to this process."""
        now = active_clock.get().wall()
        self._notice_due_at = now + seconds / 2
        for pipeline in list(self._watches):
            self._store.shared.set_flag(WATCHED_PIPELINES, pipeline, until=now + seconds)
