"""The client's side of Temporal: it stores what is asked, and workers do the rest."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from temporalio.service import RPCError

from headway.core import events
from headway.core.errors import StoreError, UsageError
from headway.core.program import Program
from headway.core.state import Run
from headway.core.status import RunStatus
from headway.engines import programs
from headway.engines.admission import Admission, Request, admit
from headway.engines.dispatcher import Dispatcher
from headway.engines.run_manager import RunManager
from headway.engines.temporal import queues
from headway.engines.temporal.connection import TemporalConnection
from headway.engines.temporal.row_poller import RowPoller
from headway.engines.updates import Watcher
from headway.execution.python.routes import refuse_values_that_loading_lacks
from headway.runtime.clock import active_clock, steady
from headway.store.database import Unreachable
from headway.store.postgres.owners import leases_of
from headway.store.postgres.queued import QueuedRun, QueuedRuns
from headway.store.threads import ask_store, uninterrupted
from headway.views.records import RunRecord

_T = TypeVar("_T")
_REFRESH_SECONDS = 0.25
_UNSERVED_SECONDS = 3.0
_WARNING_SECONDS = 300.0
_log = logging.getLogger("headway")


class TemporalDispatcher(Dispatcher):
    """Queues runs for workers.

    What needs none of the pipeline's code is decided here, by a paused driver. So a retry, an answer, a
    verdict or a cancel is checked and stored whether or not a worker is up.
    """

    def __init__(self, manager: RunManager, address: str) -> None:
        super().__init__(manager)
        self._temporal = TemporalConnection(address, leases_of(self.store).seconds)
        self._queued = QueuedRuns(self.store.db)
        self._pollers: dict[asyncio.AbstractEventLoop, RowPoller[int, bool]] = {}
        self._quiet_until: dict[str, float] = {}
        self._waiting_since: WeakKeyDictionary[asyncio.Task[Any], float] = WeakKeyDictionary()

    async def connect(self, program: Program) -> None:
        if _is_for_workers(program):
            await self._temporal.client()

    async def offer_again(self, run: Run, given: Program | None) -> None:
        """Queue a run that no worker has for the workers whose functions are today's."""
        if run.finished_at is None and self._queued.lacks_worker(run, 0.0):
            with suppress(UsageError):  # Without its file, it stays where it is queued.
                self._queued.add(run, self._queue_for(programs.as_started(self.store, run, given)))
            await self._wake(run)

    async def move_to_todays_code(self, run: Run, given: Program | None) -> None:
        """Queue a run that only waits for the workers whose functions are today's, if there are any."""
        if run.idle_until is None or (queue := self._queued.queue_of(run)) is None:
            return
        with suppress(UsageError, RPCError):
            todays = self._queue_for(programs.as_started(self.store, run, given))
            if todays != queue and await self._temporal.is_polled(todays):
                self._queued.add(run, todays)

    def stand_in_program(self, run: Run) -> Program | None:
        """Return the stored definition if the run's file is not on this machine. Workers have the code."""
        if not _is_elsewhere(run.source):
            return None
        program = Program(self.store.runs.runnable_spec(run), source=run.source)
        program.digest = run.definition
        return program

    def prepare(self, program: Program, run: Run | None = None) -> Program:
        if not _is_for_workers(program):
            return super().prepare(program, run)
        if run is None:
            refuse_values_that_loading_lacks(program)
        return program

    async def admit(self, request: Request, skip_as: RunStatus | None) -> Admission:
        if not _is_for_workers(request.program):
            return await super().admit(request, skip_as)
        queue = self._queue_for(request.program)

        def hand_to_temporal(run: Run) -> None:
            self._queued.add(run, queue, is_new=True)
            self._queued.remember(run.definition, queue)

        admission = await ask_store(
            self.store, partial(admit, self.store, request, skip_as=skip_as, hand_to=hand_to_temporal)
        )
        run = admission.existing
        if run is not None and run.run_id == request.run_id and run.finished_at is None:
            await self._wake(run, queue)
        return admission

    async def take_on(
        self, program: Program, record: RunRecord, first: events.Event, watch: Watcher | None
    ) -> RunRecord | None:
        if isinstance(first, events.Abandon) or not _is_for_workers(program):
            return await super().take_on(program, record, first, watch)
        run = record.state.run
        try:
            await self._temporal.client()
            queue = self._queue_for(program)
            self._queued.add(run, queue)
            self._queued.remember(program.digest, queue)
            await self.decide_only(program, record, first)
        finally:
            await self.manager.release(run)
        await self._wake(run)
        return None

    async def decide_only(self, program: Program, record: RunRecord, first: events.Event) -> None:
        await super().decide_only(program, record, first)
        self._queued.due_in(record.state.run, 0.0)

    async def deliver_signals(self, run: Run) -> None:
        await super().deliver_signals(run)
        if (queue := self._queued.queue_of(run)) is not None:
            await self.store_signals(run)
            await self._wake(run, queue)

    def takeover(self, run: Run, given: Program | None, cancelling: bool) -> tuple[events.Event, Program]:
        if self._queued.queue_of(run) is None:
            return super().takeover(run, given, cancelling)
        # A queued run stops counting as owned only when its deadline has passed and no worker came.
        return events.Abandon(), Program(self.store.runs.spec(run))

    async def read(self, run: Run, query: Callable[[], _T]) -> _T:
        """Workers go on with the run through an outage, so this waits one out."""
        while True:
            try:
                return await ask_store(self.store, query)
            except Unreachable:
                if active_clock.get().wall() > run.deadline_at:
                    raise
            await asyncio.sleep(_REFRESH_SECONDS)

    async def wait_for_change(self, run: Run) -> None:
        task = asyncio.current_task()
        assert task is not None
        since = self._waiting_since.setdefault(task, steady())
        poller = self._poller()
        ended = poller.watch(run.number, bool, since)
        try:
            # An end is seen at once. All else is read less often the more runs are followed.
            await asyncio.wait([ended], timeout=_REFRESH_SECONDS * max(1, poller.watchers / 4))
        finally:
            ended.cancel()
        if ended.cancelled() and steady() - since > _UNSERVED_SECONDS:
            await self._stand_in_if_unserved(run)
        elif not ended.cancelled():
            del self._waiting_since[task]

    async def _stand_in_if_unserved(self, run: Run) -> None:
        store = self.store
        with suppress(StoreError):
            if await ask_store(store, self._queued.lacks_worker, run, _UNSERVED_SECONDS):
                await self._warn_unserved(run)
                # A signal may have been sent to a worker which then died.
                if await ask_store(store, store.inbox.waiting_for, run):
                    await self.deliver_signals(run)

    async def _warn_unserved(self, run: Run) -> None:
        if steady() < self._quiet_until.get(run.pipeline, 0.0) or not (queue := self._queued.queue_of(run)):
            return
        self._quiet_until[run.pipeline] = steady() + _WARNING_SECONDS
        try:
            polled = await uninterrupted(asyncio.ensure_future(self._temporal.is_polled(queue)))
        except (RPCError, UsageError):
            why = f"Temporal at {self._temporal.address} is not answering."
        else:
            why = (
                "no free worker has taken it. Those with its version are busy, recovering or just gone."
                if polled
                else f'no free worker has this version of "{run.pipeline}". Start one: headway worker FILE'
            )
        _log.warning(
            "Run %s is queued, and its deadline is running: %s\n"
            "To drive it on this machine instead: HEADWAY_TEMPORAL= headway resume %s",
            *(run.run_id, why, run.run_id),
        )

    async def _wake(self, run: Run, queue: str | None = None) -> None:
        """The store already says that the run is due, and workers' sweeps read that."""
        if (queue := queue or self._queued.queue_of(run)) is None:
            return
        waking = asyncio.ensure_future(self._temporal.wake(QueuedRun(run.run_id, queue, run.deadline_at)))
        try:
            await uninterrupted(waking)
        except (RPCError, UsageError) as error:
            _log.warning(
                "Temporal at %s was not told of run %s, which goes on when it is back. %s",
                *(self._temporal.address, run.run_id, error),
            )

    def _queue_for(self, program: Program) -> str:
        if _is_elsewhere(program.source) and (queue := self._queued.last_queue_for(program.digest)):
            return queue
        return queues.run_queue(self._queued.store_id, program)

    def _poller(self) -> RowPoller[int, bool]:
        loop = asyncio.get_running_loop()
        if loop not in self._pollers:
            self._pollers = {other: kept for other, kept in self._pollers.items() if not other.is_closed()}
            self._pollers[loop] = RowPoller(self.store, self._queued.ended)
        return self._pollers[loop]


def _is_elsewhere(source: str | None) -> bool:
    return source is not None and not any(map(os.path.isfile, (source, source.rpartition(":")[0])))


def _is_for_workers(program: Program) -> bool:
    """No worker can load what `headway exec` makes up on the spot, so that runs where it was typed."""
    return program.source is not None or bool(program.functions)
