"""Carries out one item's attempt for the worker that owns its run."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from functools import partial

from headway.core.events import Outcome
from headway.core.graph import Graph, Kind
from headway.core.paths import address, enclosing, member_path, path_of
from headway.core.program import Program
from headway.core.run_state import RunState
from headway.core.state import Unit
from headway.engines.jobs import JobMaker
from headway.engines.lookups import Lookups
from headway.engines.temporal.remote_requests import RemoteRequests, read_replies
from headway.engines.temporal.row_poller import RowPoller
from headway.execution.executor import AttemptExecutor
from headway.execution.job import StopSignal
from headway.store import Store, journal
from headway.store.artifacts import RunArtifacts
from headway.store.overview import read_units
from headway.store.postgres.owners import acting_under, leases_of
from headway.store.postgres.remote_attempts import RemoteAttempts, Taken
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_LINGER_SECONDS = 10.0


class _FanOut:
    """Holds what the items of one fan-out share on this worker: its list, and the folder of its inputs."""

    def __init__(self, store: Store, program: Program, taken: Taken) -> None:
        run, top = store.runs.find(taken.offer.run_id), taken.offer.attempt.path.partition("/")[0]
        state = RunState(run, store.runs.input(run))
        journal.replay(store.db, state)
        self.record = RunRecord(state, program.spec, RunArtifacts(store.db, store.files, run))
        lookups = Lookups(program, state, self.record.artifacts)
        if program.spec.by_name[top].fan_out:
            lookups.scopes.lists.of(top)
        self.jobs = JobMaker(store, program, self.record, lookups)
        self.users = 0


def _paths_in_sight(graph: Graph, path: str) -> Iterator[str]:
    """Yield the path of every unit that an attempt at `path` may read."""
    for each in (path, *enclosing(path)):
        at, holders = address(each), [each]
        if at.index is not None and not graph.is_item(each):
            holders.append(path_of(at.parent, at.index - 1))
        yield from holders
        if graph.kind(each) is Kind.GROUP:
            yield from (member_path(holder, name) for holder in holders for name in graph.members(at.stage))


class RemoteAttemptRunner:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._executor = AttemptExecutor()
        self._remote_attempts = RemoteAttempts(store.db, leases_of(store))
        self._poller = RowPoller(store, self._remote_attempts.progress)
        self._replies = RowPoller(store, partial(read_replies, store))
        self._fan_outs: dict[str, _FanOut] = {}
        self._running: dict[asyncio.Task[Outcome], bool] = {}
        """Each task maps to whether its attempt is an effect."""

    async def carry_out(self, offer_id: str, program: Program) -> None:
        """If it stores no outcome, the sender counts the attempt as lost once the lease is gone."""
        taken = await ask_store(self._store, self._remote_attempts.take, offer_id)
        if taken is None:
            return
        try:
            key = taken.offer.fan_out_id
            if key not in self._fan_outs:
                fan_out = await ask_store(self._store, _FanOut, self._store, program, taken)
                self._fan_outs.setdefault(key, fan_out)
            fan_out = self._fan_outs[key]
            fan_out.users += 1
            try:
                if (outcome := await self._attempt(offer_id, taken, fan_out, program)) is not None:
                    await ask_store(self._store, self._finish, taken, fan_out, outcome)
            finally:
                asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._leave, key)
        finally:
            await ask_store(self._store, leases_of(self._store).give_up, taken.lease)

    def cut_short(self, *, effects_too: bool) -> None:
        for task, is_effect in self._running.items():
            if (effects_too or not is_effect) and not task.cancelling():
                task.cancel()

    def close(self) -> None:
        while self._fan_outs:
            self._end(self._fan_outs.popitem()[1])

    async def _attempt(
        self, offer_id: str, taken: Taken, fan_out: _FanOut, program: Program
    ) -> Outcome | None:
        attempt, stop, state = taken.offer.attempt, StopSignal(), fan_out.record.state
        stage = program.spec.by_name[attempt.stage]
        # A plain item needs no other rows, unless it has earlier attempts.
        if attempt.number > 1 or stage.group or stage.loop:
            paths = list(_paths_in_sight(program.graph, attempt.path))
            await ask_store(self._store, read_units, self._store.db, state, paths)
        state.put(Unit(attempt.path, feedback=taken.offer.feedback, cuts=taken.offer.cuts))
        requests = RemoteRequests(self._store, fan_out.record, self._replies, attempt.number)
        acting_under.set(taken.lease)
        work = asyncio.create_task(
            fan_out.jobs.run(
                self._executor, attempt, taken.ends_at, stop, lambda: None, taken.offer.traceparent, requests
            )
        )
        self._running[work] = program.graph.nodes[attempt.stage].spec.effect is not None
        orphaned = self._poller.watch(offer_id, lambda progress: not (progress and progress.sender_has_lease))
        stopped = self._poller.watch(offer_id, lambda progress: progress is not None and progress.stop)
        orphaned.add_done_callback(lambda _: work.cancel())
        stopped.add_done_callback(lambda _: None if work.done() else stop.request())
        try:
            await asyncio.wait([work])
        finally:
            del self._running[work]
            orphaned.cancel()
            stopped.cancel()
            await requests.close()
        return None if work.cancelled() else work.result()

    def _finish(self, taken: Taken, fan_out: _FanOut, outcome: Outcome) -> None:
        artifacts = fan_out.record.artifacts
        blobs = artifacts.unsaved()
        self._store.files.save_logs()
        self._remote_attempts.finish(taken.lease, outcome, partial(artifacts.save, blobs))
        artifacts.mark_saved(blobs)

    def _leave(self, key: str) -> None:
        if (fan_out := self._fan_outs.get(key)) is not None:
            fan_out.users -= 1
            if not fan_out.users:
                self._end(self._fan_outs.pop(key))

    def _end(self, fan_out: _FanOut) -> None:
        fan_out.jobs.close()
        self._executor.release(fan_out.record.artifacts)
