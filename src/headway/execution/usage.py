"""Reads what a command appended to `HEADWAY_USAGE`: the calls that it made, and retries that it gave up."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec

from headway.core.calls import MAX_RECORDS, summed
from headway.core.failures import Failure, FailureKind
from headway.core.state import Attempt, CallRecord, Run
from headway.core.status import RunStatus
from headway.execution.scratch import remove
from headway.runtime.context import StageContext

if TYPE_CHECKING:
    from headway.store import Store

MAX_USAGE_BYTES = 16 * 2**20
_MAX_FAULTS = 10
_BARE_POINT = re.compile(r'("\s*:\s*"?)(?=\.\d)')
_NOT_SPACE = re.compile(r"\S")


class _Line(msgspec.Struct):
    calls: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 1
    cost_usd: Annotated[float, msgspec.Meta(ge=0, le=10**9)] | None = None
    gave_up: FailureKind | None = None
    doubt: FailureKind | None = None
    child_ending: tuple[RunStatus, str] | None = None


class Usage:
    def __init__(self, path: str) -> None:
        self.calls: list[CallRecord] = []
        self.faults: list[str] = []
        self.child_endings: list[tuple[RunStatus, str]] = []
        self.unsettled_usd = 0.0
        self._gave_up: set[tuple[FailureKind, FailureKind | None]] = set()
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            text = file.read(MAX_USAGE_BYTES).decode("utf-8-sig", errors="replace")
            if file.read(1):
                self.faults.append("HEADWAY_USAGE is over 16 MiB; the rest counts as a call of unknown cost.")
                self.calls.append(CallRecord())
        # A line with a start announces one of Headway's own requests, whose cost is in the attempt's log.
        reported: list[CallRecord] = []
        sum_at = MAX_RECORDS
        for call in self._calls_in(_BARE_POINT.sub(r"\g<1>0", text)):  # bc prints 0.2 as .2
            (reported if call.started_at is None else self.calls).append(call)
            if len(reported) > sum_at:
                reported = summed(reported)
                sum_at = max(sum_at, 2 * len(reported))
        self.unsettled_usd = sum(call.cost_usd or 0.0 for call in reported)
        self.calls += summed(reported) if sum(call.count for call in reported) > MAX_RECORDS else reported

    def deduct(self, metered_usd: float) -> None:
        """Take out what the gateway has counted already. A line with a `tool` is about something else."""
        for position, call in enumerate(self.calls):
            if call.cost_usd and call.started_at is None and call.tool is None:
                counted = min(call.cost_usd, metered_usd)
                metered_usd, self.unsettled_usd = metered_usd - counted, self.unsettled_usd - counted
                self.calls[position] = msgspec.structs.replace(call, cost_usd=call.cost_usd - counted)

    def amend(self, failure: Failure) -> Failure:
        from headway.core.classify import after_report

        for gave_up, doubt in sorted(self._gave_up, key=lambda pair: pair[1] is not None):
            failure = after_report(failure, gave_up, doubt)
        return failure

    def _calls_in(self, text: str) -> Iterator[CallRecord]:
        """Read JSON objects, however they are spread over lines, and numbers even in quotes."""
        decoder, end = json.JSONDecoder(), 0
        while len(self.faults) < _MAX_FAULTS and (start := _NOT_SPACE.search(text, end)):
            try:
                fields, end = decoder.raw_decode(text, start.start())
                line = msgspec.convert(fields, _Line, strict=False)
                if line.cost_usd is None and re.search("(?i)cost|usd|price", " ".join(fields)):
                    raise ValueError('it has no number under "cost_usd"')
                if line.child_ending is not None:
                    self.child_endings.append(line.child_ending)
                elif line.gave_up is None:
                    yield msgspec.convert(fields | {"count": line.calls}, CallRecord, strict=False)
                else:
                    self._gave_up.add((line.gave_up, line.doubt))
            except (ValueError, msgspec.ValidationError, RecursionError) as error:
                number = text.count("\n", 0, start.start()) + 1
                self.faults.append(f"Line {number} of HEADWAY_USAGE is a call of unknown cost: {error}.")
                end = max(end, text.find("\n", start.start()) + 1 or len(text))
                yield CallRecord()


def usage_path(store: Store, run: Run, attempt: Attempt) -> str:
    """Return an attempt's `HEADWAY_USAGE`. It outlasts a killed runner, so that the next owner counts it."""
    os.makedirs(folder := f"{store.home}/usage", 0o700, exist_ok=True)
    return f"{folder}/{run.run_id}.{store.files.log_path(run, attempt).stem}"


def settle_usage(path: str, store: Store, context: StageContext, relayed_since: float | None) -> Usage:
    """Read a `HEADWAY_USAGE`, count it against the spend caps, and remove it.

    `relayed_since` is when the command started, if its model requests went through the gateway.
    """
    usage = Usage(path)
    if usage.unsettled_usd and relayed_since is not None:
        calls = store.log.calls(context.run_number, context.path, context.role, context.attempt)
        usage.deduct(sum(call.cost_usd or 0.0 for call in calls if (call.started_at or 0.0) >= relayed_since))
    if usage.unsettled_usd:
        from headway.models.spend import record_reported

        record_reported(store, context, usage.unsettled_usd)
    remove(path)
    return usage
