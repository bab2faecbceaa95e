"""This module makes one admitted request: it sends it, settles its hold and records it, however it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec.structs import replace

from headway.core.errors import StoreError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.state import CallRecord
from headway.models.admission import EntryAdmission, Permit
from headway.models.callers import CallContext
from headway.models.chain_failure import FailedEntry
from headway.models.providers import name_of
from headway.models.request import Usage
from headway.policies.calls import announce_call, record_call
from headway.policies.classify import classify
from headway.policies.stage import off_the_loop
from headway.runtime.clock import active_clock

_T = TypeVar("_T")
_CUT_OFF = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, "It was still answering when time ran out.")


class Call(Generic[_T]):
    """Once `make` has returned, the call has either an `answer` or the entry has `failed`."""

    answer: _T
    failed: FailedEntry | None = None
    record: CallRecord | None = None
    is_hedge = False
    is_unwanted = False
    """Another call has answered, so a cancellation says nothing of this entry."""

    def __init__(
        self,
        admission: EntryAdmission[_T],
        permit: Permit,
        context: CallContext,
        *,
        ends_at: float,
        is_time_fair: bool,
        on_fault: Callable[[Failure], object],
    ) -> None:
        """Without `is_time_fair`, a timeout is not the entry's fault. `on_fault` may use the store."""
        self.usage = Usage()
        self._admission, self._permit, self._context = admission, permit, context
        self._ends_at, self._is_time_fair, self._on_fault = ends_at, is_time_fair, on_fault

    async def make(self, *, repeat: bool) -> None:
        caller, usage, name = self._admission.caller, self.usage, name_of(self._admission.caller.entry)
        started_at = active_clock.get().wall()
        served, failure = False, None
        try:
            self._context.supervisor.progress()
            if name:
                announce_call(name, started_at, repeat=repeat)
            self.answer = await caller.call(usage, self._ends_at)
            served = True
        except asyncio.CancelledError:
            failure = _CUT_OFF if not self.is_unwanted and self._context.is_cut_off() else None
            raise
        except (StoreError, AssertionError):
            raise
        except Exception as error:
            failure = caller.explain(error, classify(error, self._context.policy), usage)
            by_own_load = self._admission.is_caused_by_own_load(self._permit, failure)
            self.failed = FailedEntry(caller.entry, error, failure, by_own_load)
        finally:
            record = usage.as_record(name, started_at, served, failure, repeat=repeat)
            self.record = record if usage.relayed_usd is None else replace(record, cost_usd=usage.relayed_usd)
            await off_the_loop(self._context.store, lambda: self._finish(record, failure))

    def _finish(self, record: CallRecord, failure: Failure | None) -> None:
        """Record the call before its hold is settled, so that no crash leaves a cost that is not shown."""
        transcript = self.usage.transcript
        is_excused = failure is not None and failure.kind is FailureKind.TIMEOUT and not self._is_time_fair
        fault = None if is_excused else failure
        # What an agent did to files is not in its reply, so it is never replayed.
        is_answer = record.status == "SUCCEEDED" and not self._admission.caller.entry.agent
        if transcript is not None and is_answer and not self.is_unwanted:
            transcript.replay = self._context.replay
        try:
            record_call(record, transcript and replace(transcript, failure=failure, hedged=self.is_hedge))
        finally:
            self._admission.release(
                self._permit, self.usage, served=record.status == "SUCCEEDED", fault=fault
            )
        if fault is not None:
            self._on_fault(fault)
