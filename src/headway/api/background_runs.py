"""This module gives `Pipeline` its methods for runs that go on while the caller does something else."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from headway.api.runs import blocking, given_inputs, succeeded
from headway.api.waiting_runs import WaitingRuns
from headway.core.errors import DeadlineExceeded, UsageError
from headway.core.quantities import Duration, format_duration, parse_duration

if TYPE_CHECKING:
    from headway.core.program import Program
    from headway.core.state import Run
    from headway.engines.background import Background
    from headway.engines.background_thread import BackgroundThread
    from headway.store import Store
    from headway.views.records import RunRecord
    from headway.views.run_events import RunEvent

_POLL_SECONDS = 0.05


class Events:
    """Gives a run's events from its beginning to its end, to `for` or to `async for`."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store = store
        self._run = run

    def __iter__(self) -> Iterator[RunEvent]:
        from headway.runtime.clock import active_clock
        from headway.views.run_events import EventReader

        reader = EventReader(self._store, self._run)
        yield from reader.read()
        while not reader.has_ended:
            active_clock.get().sleep(_POLL_SECONDS)
            yield from reader.read()

    async def __aiter__(self) -> AsyncIterator[RunEvent]:
        import asyncio

        from headway.store.threads import ask_store
        from headway.views.run_events import EventReader

        reader = EventReader(self._store, self._run)
        while True:
            for event in await ask_store(self._store, reader.read):
                yield event
            if reader.has_ended:
                return
            await asyncio.sleep(_POLL_SECONDS)


class BackgroundRuns(WaitingRuns):
    async def astart(
        self, input: Mapping[str, Any] | None = None, /, *, run_key: str | None = None, **inputs: Any
    ) -> RunRecord:
        """Start a run and return at once. If this process shuts down, the run is left to be resumed."""
        given = given_inputs(input, inputs)
        self._warm_up()
        thread, program = self._background("start"), self._engine().prepare(self.program)

        async def start(background: Background) -> RunRecord:
            await background.watch(self.name, self._program_now, recovers=False)
            return await background.start(program, given, run_key)

        return await self._as_stored(await thread.call(start))

    async def arecover(self) -> list[RunRecord]:
        """Take on the pipeline's interrupted runs and return them. Later ones are taken on as they appear.

        Any number of processes may call this: each run goes to one of them.
        """
        thread = self._background("recover")
        self._engine().prepare(self.program)
        taken = await thread.call(lambda runs: runs.watch(self.name, self._program_now, recovers=True))
        return [await self._as_stored(record) for record in taken if record.pipeline == self.name]

    async def await_(self, run: str | RunRecord, *, timeout: Duration | None = None) -> RunRecord:
        """Wait for the run's end, and raise `RunFailed` unless it succeeded. Giving up cancels nothing."""
        import asyncio

        run_id, seconds = self._id_of(run), None if timeout is None else parse_duration(timeout)
        try:
            async with asyncio.timeout(seconds) as limit:
                return succeeded(await self._engine().follow(run_id, self._carry_on))
        except TimeoutError:
            if seconds is None or not limit.expired():
                raise
            raise DeadlineExceeded(
                f"Run {run_id} did not end in {format_duration(seconds)}. It has not been cancelled."
            ) from None

    async def adrain(self, timeout: Duration = 10) -> None:
        """Before a shutdown, start nothing more and let running effects finish, so that none is in doubt.

        It covers all of this process's background runs in the pipeline's store.
        """
        from headway.engines.background_thread import close_background_threads

        await close_background_threads(self._store(), parse_duration(timeout))

    start = blocking(astart)
    recover = blocking(arecover)
    wait = blocking(await_)
    drain = blocking(adrain)

    def events(self, run: str | RunRecord = "last") -> Events:
        """Return the run's events, whichever process drives it: stages, steps, calls, tokens and waits."""
        store = self._store()
        return Events(store, store.runs.find(self._id_of(run)))

    def _program_now(self) -> Program:
        return self.program

    def _background(self, method: str) -> BackgroundThread:
        from headway.engines.background_thread import background_thread
        from headway.execution.child_runs import enclosing_stages

        if enclosing_stages():
            raise UsageError(
                f"{method}() cannot be called inside a stage, since nothing outlives an attempt. Use run()."
            )
        return background_thread(self._store())

    async def _as_stored(self, live: RunRecord) -> RunRecord:
        """Read the run again, since another thread goes on changing the live record."""
        from headway.store.threads import ask_store

        return await ask_store(self._store(), self.record, live.run_id)
