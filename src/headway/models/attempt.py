"""This module makes one attempt on a chain: it asks each available entry in turn until one answers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from headway.core.errors import PermanentError
from headway.core.failures import FailureClass
from headway.core.spec import ModelEntry
from headway.core.state import CallRecord
from headway.models import waiting
from headway.models.admission import EntryAdmission, Permit, Unavailable
from headway.models.call import Call
from headway.models.callers import CallContext, Caller
from headway.models.chain_failure import FailedEntry, summarize
from headway.models.failure_memory import FailureMemory
from headway.models.hedging import History, SharedHistory
from headway.models.limits import limit_of
from headway.models.request import ModelError
from headway.models.timeout_attribution import FAIR_TIME
from headway.policies.activity import activity_of
from headway.policies.classify import classify
from headway.policies.deadline import remaining
from headway.policies.layers import LONGEST_UNBOUNDED_WAIT
from headway.policies.stage import current_stage, off_the_loop
from headway.runtime.clock import active_clock

_T = TypeVar("_T")
_DEFAULT_MODEL_SECONDS, _DEFAULT_AGENT_SECONDS = 600.0, 3600.0
_MOST_REQUEUES = 10


class Unusable(Struct, frozen=True):
    """This stands for an entry that cannot be asked at all, as for want of a key."""

    entry: ModelEntry
    error: Exception


class ChainAttempt(Struct, Generic[_T], eq=False):
    """A chain attempt tries the callers in order. It adds each request to `calls`, the answered one last."""

    callers: Sequence[Caller[_T] | Unusable]
    context: CallContext
    memory: FailureMemory
    calls: list[CallRecord]
    for_program: bool = False
    """The first caller is a program's own choice. It has no default time limit, and is the last resort."""
    streams: bool = True
    loading_seconds: float = 0.0
    is_over: bool = False
    """A request failed after which no other may be sent, in this attempt or another."""
    _admissions: dict[int, EntryAdmission[_T]] = {}
    _pending: list[int] = []
    _failed: dict[int, FailedEntry] = {}
    _requeues: int = 0
    _reset_due: bool = False
    __repr__ = object.__repr__  # The callers hold keys, which a traceback must not show.

    async def run(self) -> _T:
        """Return the first answer, or raise `AllModelsFailed`."""
        self._prepare_entries()
        stage = current_stage()
        activity = activity_of(stage) if stage is not None and stage.replays_calls else None
        if activity is not None:
            activity.begin(self)
        try:
            while not self.is_over and (admitted := await self._next_entry()) is not None:
                ask = self._ask_with_hedge if self._hedge_for(admitted[0]) else self._ask
                if (call := await ask(admitted[0], self._call_to(*admitted))) is not None:
                    return call.answer
        finally:
            if activity is not None:
                activity.end(self)
            for admission in self._admissions.values():
                admission.limiter.remove_user()
        entries = [caller.entry for caller in self.callers]
        failed = [self._failed[position] for position in sorted(self._failed)]
        unasked = [] if self.context.may_repeat else [entries[at] for at in self._pending]
        raise summarize(failed, entries, unasked, self.context)

    def _prepare_entries(self) -> None:
        for position, caller in enumerate(self.callers):
            if isinstance(caller, Unusable):
                self._skip(position, caller.error)
            elif known := self.memory.failed.get(caller.identity) or self.memory.failed.get(str(position)):
                self._skip(position, ModelError.of(known))
            else:
                is_last_resort = self.for_program and position == 0
                self._admissions[position] = EntryAdmission(caller, self.context, is_last_resort)
        for admission in self._admissions.values():
            admission.limiter.add_user()
        self._pending = sorted(
            self._admissions, key=lambda at: self.memory.rank_of(self._admissions[at].caller.identity)
        )

    async def _next_entry(self) -> tuple[int, Permit] | None:
        while self._pending or await self._requeue_rate_limited():
            if self._reset_due:
                self._reset_due = False
                await self.context.supervisor.reset()
            admissions = {position: self._admissions[position] for position in self._pending}
            for position, outcome in (await waiting.first_admitted(admissions, self._longest_wait())).items():
                self._pending.remove(position)
                if isinstance(outcome, Permit):
                    return position, outcome
                self._skip(position, outcome.error() if isinstance(outcome, Unavailable) else outcome)
        return None

    def _longest_wait(self) -> float:
        """Return how long to wait for an unavailable entry: about until a failed one can be retried."""
        waits = [
            failed.failure.retry_after or 0.0
            for failed in self._failed.values()
            if failed.failure.failure_class is FailureClass.TRANSIENT
        ]
        return max(1.0, min(waits)) if waits else inf if remaining() < inf else LONGEST_UNBOUNDED_WAIT

    async def _requeue_rate_limited(self) -> bool:
        """Queue again the entries that our own load pushed over a rate limit, if they serve others."""
        for position, failed in list(self._failed.items()):
            fits = (failed.failure.retry_after or 0.0) < remaining() and self._requeues < _MOST_REQUEUES
            limiter = self._admissions[position].limiter if failed.caused_by_own_load else None
            if limiter and fits and await waiting.is_serving(limiter):
                self._requeues += 1
                self._pending.append(position)
                del self._failed[position]
        return bool(self._pending)

    def _call_to(self, position: int, permit: Permit) -> Call[_T]:
        admission, left = self._admissions[position], remaining()
        entry = admission.caller.entry
        limit = limit_of(entry, [self.callers[later].entry for later in self._pending], left)
        if limit == inf and not admission.is_last_resort:
            limit = _DEFAULT_AGENT_SECONDS if entry.agent else _DEFAULT_MODEL_SECONDS
        # A fan-out or slow imports may leave so little time that a timeout is not the entry's fault.
        was_shortened = self.context.starts_late or limit < self.loading_seconds
        return Call(
            admission,
            permit,
            self.context,
            # The limit of the whole attempt is enforced from outside, and a second timer would only race it.
            ends_at=inf if limit >= left else active_clock.get().steady() + limit,
            is_time_fair=not was_shortened or limit >= (entry.timeout or FAIR_TIME),
            on_fault=partial(self.memory.record, admission.caller.identity, str(position)),
        )

    async def _ask(self, position: int, call: Call[_T]) -> Call[_T] | None:
        """Make the call, and return it if it was answered."""
        try:
            await call.make(repeat=bool(self.calls) or call.is_hedge)
        finally:
            if call.record is not None:
                self.calls.append(call.record)
        if call.failed is None:
            return call
        self._failed[position], self._reset_due = call.failed, True
        self.is_over |= call.usage.is_final or not (self.context.may_repeat or call.failed.failure.harmless)
        return None

    def _hedge_for(self, position: int) -> bool | float:
        stage = self.context.stage_context
        if (stage is not None and stage.effect) or self.callers[position].entry.model is None:
            return False
        return (
            stage.hedge if stage is not None and self.context.hedge is None else self.context.hedge or False
        )

    async def _ask_with_hedge(self, position: int, first: Call[_T]) -> Call[_T] | None:
        """Ask the next entry too, if this one is slow to begin. The first whole reply wins."""
        store, hedge = self.context.store, self._hedge_for(position)
        shared = SharedHistory(store, self._admissions[position].caller.identity, streams=self.streams)
        began, running = active_clock.get().steady(), {asyncio.create_task(self._ask(position, first)): first}
        try:
            delay = (await off_the_loop(store, shared.read)).delay() if hedge is True else hedge
            ended, _ = await asyncio.wait(running, timeout=delay)
            is_slow = not ended and first.usage.first_token_at is None
            if is_slow and (admitted := await self._admit_hedge(shared)):
                second = self._call_to(*admitted)
                second.is_hedge = True
                running[asyncio.create_task(self._ask(admitted[0], second))] = second
            winner = await self._first_answer(running)
        finally:
            for task in running:
                task.cancel()
            await asyncio.wait(running)
            took = None if (at := first.usage.first_token_at) is None else at - began
            await off_the_loop(store, lambda: shared.update(lambda history: history.add_call(took)))
        self.calls.sort(key=lambda record: winner is not None and record is winner.record)
        return winner

    async def _admit_hedge(self, shared: SharedHistory) -> tuple[int, Permit] | None:
        """Admit the next model that can be asked at once. A hedge never waits, for a cap or anything else."""
        store = self.context.store
        if not (await off_the_loop(store, shared.read)).may_hedge():
            return None
        for position in [at for at in self._pending if self.callers[at].entry.model is not None]:
            with suppress(PermanentError):
                if permit := await self._admissions[position].admit_if(
                    partial(shared.update, History.take_hedge)
                ):
                    self._pending.remove(position)
                    return position, permit
        return None

    async def _first_answer(self, running: dict[asyncio.Task[Call[_T] | None], Call[_T]]) -> Call[_T] | None:
        waiting_for = set(running)
        while waiting_for:
            ended, waiting_for = await asyncio.wait(waiting_for, return_when=asyncio.FIRST_COMPLETED)
            answers = [task.result() for task in ended if not task.cancelled()]
            if (winner := next(filter(None, answers), None)) or self.is_over:
                for task in waiting_for:
                    running[task].is_unwanted = True
                return winner
        return None

    def _skip(self, position: int, error: Exception) -> None:
        failure = replace(classify(error), harmless=True)
        self._failed[position] = FailedEntry(self.callers[position].entry, error, failure, asked=False)
