"""`headway worker`: polls Temporal for the pipelines that it was given, until it is told to drain."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import temporalio.worker
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from headway.core.errors import HeadwayError, StoreError, UsageError
from headway.core.program import Program
from headway.engines.earlier_definitions import as_read_by_0_1
from headway.engines.run_manager import RunManager
from headway.engines.temporal import queues, workflow
from headway.engines.temporal.connection import TemporalConnection
from headway.engines.temporal.remote_attempts import RemoteAttemptRunner
from headway.engines.temporal.run_activity import RunActivity
from headway.engines.temporal.sending import SendingExecutor
from headway.runtime.clock import steady
from headway.runtime.masking import mask
from headway.store import Store
from headway.store.postgres.leases import check_clock
from headway.store.postgres.owners import leases_of
from headway.store.postgres.queued import QueuedRuns
from headway.store.threads import ask_store

_SWEEP_SECONDS = 2.0
_LATE_SECONDS = 3.0
_REMINDER_SECONDS = 10.0
_REMINDERS_PER_SWEEP = 20
_SHUTDOWN_SECONDS = 5.0
_CODE_CHECK_SECONDS = 0.25
_POLLERS = temporalio.worker.PollerBehaviorSimpleMaximum(2)
"""There are few, since each open poll of a frozen worker takes a task that it will not do."""
_log = logging.getLogger("headway.worker")

_Work = Callable[[str], Coroutine[Any, Any, float | None]]


class Worker:
    """`concurrency` is for each pipeline: that many runs, and that many items sent by other workers."""

    def __init__(
        self, store: Store, address: str, programs: Sequence[Program], *, concurrency: int, drain: float
    ) -> None:
        self._store = store
        self._concurrency = concurrency
        self._drain_seconds = drain
        self._temporal = TemporalConnection(address, leases_of(store).seconds)
        self._queued = QueuedRuns(store.db)
        store_id = self._queued.store_id
        self._programs = {queues.run_queue(store_id, program): program for program in programs}
        for earlier in map(as_read_by_0_1, programs):
            if self._queued.was_used(queue := queues.run_queue(store_id, earlier)):
                self._programs.setdefault(queue, earlier)
        self._code = queues.LoadedCode(programs)
        self._edited: Path | None = None
        self._manager = RunManager(store, SendingExecutor(store, self._temporal, store_id))
        self._activity = RunActivity(self._manager)
        self._remote_attempts = RemoteAttemptRunner(store)
        self._busy: dict[str, asyncio.Task[float | None]] = {}
        self._stopping = asyncio.Event()
        self._stopping_at_once = self._had_task = False

    def stop(self) -> None:
        """Takes no more work, and hands each run back once its running attempts have ended."""
        self._stopping.set()

    def stop_at_once(self) -> None:
        """Cuts off running effects too, which leaves them in doubt."""
        self._stopping_at_once = True
        self.stop()

    async def serve(self) -> None:
        check_clock(time.time(), self._store.db.execute("SELECT unix_now()")[0][0])
        self._queued.take_late(0.0, hide_seconds=0.0, limit=0)  # A store that is read-only refuses this.
        client, pollers = await self._temporal.client(), []
        for queue, program in self._programs.items():
            try:
                program = self._manager.prepare(program)
            except UsageError as refusal:
                raise UsageError(f"{program.source}: {refusal}") from None
            turn = partial(self._activity.take, queue=queue, program=program)
            carry_out = partial(self._carry_out, program=program)
            items = queues.item_queue(queue)
            pollers += [
                self._poller(client, queue, workflow.RunWorkflow, workflow.TURN, turn),
                self._poller(client, items, workflow.RemoteAttemptWorkflow, workflow.CARRY_OUT, carry_out),
            ]
        polling = [asyncio.create_task(poller.run()) for poller in pollers]
        sweeping = asyncio.create_task(self._sweep())
        for task in (*polling, sweeping):
            task.add_done_callback(lambda _: self._stopping.set())
        for program in self._programs.values():
            _log.info("Serving %s (version %s).", program.spec.name, queues.version(program))
        while not self._stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), _CODE_CHECK_SECONDS)
            self._stop_if_edited()

        sweeping.cancel()
        leaving = [asyncio.create_task(poller.shutdown()) for poller in pollers]
        await self._drain()
        # Temporal may be out of reach. The store already has all that happened.
        await asyncio.wait(leaving, timeout=_SHUTDOWN_SECONDS)
        for task in (*polling, sweeping):
            if task.done() and not task.cancelled() and (error := task.exception()) is not None:
                raise HeadwayError(mask(f"The worker stopped: {error.__cause__ or error}")) from error

        if self._edited is not None:
            raise HeadwayError(
                f"{self._edited} has changed since this worker loaded it, so the worker has handed its runs "
                "back. Start it again to serve the new version."
            )

    def _stop_if_edited(self) -> None:
        if not self._stopping.is_set():
            self._edited = self._code.changed_file()
            if self._edited is not None:
                self._manager.pause()
                self.stop()

    def _poller(
        self, client: Client, queue: str, definition: type, name: str, work: _Work
    ) -> temporalio.worker.Worker:
        @activity.defn(name=name)
        async def perform(id: str) -> float | None:
            """The work outlives an activity that Temporal has given up on, and the next one joins it."""
            self._stop_if_edited()
            key, self._had_task = f"{queue}/{id}", True
            if (task := self._busy.get(key)) is None:
                task = self._busy[key] = asyncio.create_task(work(id))
                task.add_done_callback(partial(self._ended, key))
            while not (await asyncio.wait([task], timeout=self._temporal.heartbeat / 4))[0]:
                activity.heartbeat()
            if task.exception() is not None:
                raise ApplicationError("See the worker's log.")
            return task.result()

        return temporalio.worker.Worker(
            client,
            task_queue=queue,
            workflows=[definition],
            activities=[perform],
            workflow_runner=temporalio.worker.UnsandboxedWorkflowRunner(),
            # Histories are tiny, and a cached one would tie its next task to a worker that may be dead.
            max_cached_workflows=0,
            max_concurrent_activities=self._concurrency,
            workflow_task_poller_behavior=_POLLERS,
            activity_task_poller_behavior=_POLLERS,
            max_heartbeat_throttle_interval=timedelta(seconds=self._temporal.heartbeat / 4),
            graceful_shutdown_timeout=timedelta(days=365),
        )

    def _ended(self, key: str, task: asyncio.Task[float | None]) -> None:
        del self._busy[key]
        if not task.cancelled() and (error := task.exception()) is not None:
            trace = None if isinstance(error, HeadwayError) else error
            _log.warning("%s was let go: %s", key, mask(str(error)), exc_info=trace)

    async def _carry_out(self, offer_id: str, program: Program) -> None:
        if not self._stopping.is_set():
            await self._remote_attempts.carry_out(offer_id, program)

    async def _drain(self) -> None:
        _log.info("Draining. Signal again to stop at once, which leaves running effects in doubt.")
        patient_until = steady() + self._drain_seconds
        self._manager.pause()
        while self._busy:
            if self._stopping_at_once or steady() >= patient_until:
                self._activity.cut_short(effects_too=self._stopping_at_once)
                self._remote_attempts.cut_short(effects_too=self._stopping_at_once)
            await asyncio.wait(self._busy.values(), timeout=0.1)
        self._remote_attempts.close()
        with suppress(StoreError):
            await self._manager.send_alerts()

    async def _sweep(self) -> None:
        """Wakes the workflows of runs that a dead client, or a Temporal that lost its state, left waiting."""
        late = partial(self._queued.take_late, _LATE_SECONDS, hide_seconds=_REMINDER_SECONDS)
        serving_since = steady()
        while True:
            # While tasks keep coming, late runs are most likely a backlog, which reminders would add to.
            limit = 1 if self._had_task else _REMINDERS_PER_SWEEP
            self._had_task = False
            with suppress(StoreError, RPCError):
                for queued_run in await ask_store(self._store, partial(late, limit=limit)):
                    await self._temporal.wake(queued_run)
            with suppress(HeadwayError):
                # After an outage, the workers that can put an overdue run right get the first go at it.
                if steady() > serving_since + 2 * _REMINDER_SECONDS:
                    for pipeline in await ask_store(self._store, self._queued.overdue_pipelines):
                        await self._manager.close_abandoned(pipeline)
                await ask_store(self._store, self._manager.send_alerts_soon)
            await asyncio.sleep(_SWEEP_SECONDS)
