"""Reads what a command appended to `HEADWAY_USAGE`: the calls that it made, and retries that it gave up."""

from __future__ import annotations

import codecs
import io
import os
from typing import Annotated

import msgspec

from headway.core.failures import Failure, FailureKind
from headway.core.state import CallRecord

MAX_USAGE_BYTES = 16 * 2**20
_MAX_RECORDS = 1000
_MAX_FAULTS = 10


class _Line(msgspec.Struct):
    calls: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 1
    cost_usd: Annotated[float, msgspec.Meta(ge=0)] | None = None
    gave_up: FailureKind | None = None
    doubt: FailureKind | None = None


class Usage:
    def __init__(self, path: str) -> None:
        self.calls: list[CallRecord] = []
        self.faults: list[str] = []
        self.unsettled_usd = 0.0
        self._gave_up: set[tuple[FailureKind, FailureKind | None]] = set()
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            lines = io.BytesIO(file.read(MAX_USAGE_BYTES).removeprefix(codecs.BOM_UTF8))
            if file.read(1):
                self.faults.append("HEADWAY_USAGE is over 16 MiB; the rest counts as a call of unknown cost.")
                self.calls.append(CallRecord())
        # Headway's own calls, which are the ones with a start, have settled with the caps themselves.
        reported: list[CallRecord] = []
        sum_at = _MAX_RECORDS
        for number, line in enumerate(lines, 1):
            if line.strip() and (call := self._read(line, number)) is not None:
                (reported if call.started_at is None else self.calls).append(call)
            if len(reported) > sum_at:
                reported = _summed(reported)
                sum_at = max(sum_at, 2 * len(reported))
        self.unsettled_usd = sum(call.cost_usd or 0.0 for call in reported)
        self.calls += _summed(reported) if sum(call.count for call in reported) > _MAX_RECORDS else reported

    def amend(self, failure: Failure) -> Failure:
        from headway.core.classify import after_report

        for gave_up, doubt in sorted(self._gave_up, key=lambda pair: pair[1] is not None):
            failure = after_report(failure, gave_up, doubt)
        return failure

    def _read(self, text: bytes, number: int) -> CallRecord | None:
        try:
            line = msgspec.json.decode(text, type=_Line)
            if line.gave_up is None:
                return msgspec.structs.replace(msgspec.json.decode(text, type=CallRecord), count=line.calls)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if len(self.faults) < _MAX_FAULTS:
                self.faults.append(
                    f"Line {number} of HEADWAY_USAGE counts as a call of unknown cost: {error}"
                )
            return CallRecord()  # Something was spent, and nobody knows how much.
        self._gave_up.add((line.gave_up, line.doubt))
        return None


def for_the_journal(calls: list[CallRecord]) -> tuple[CallRecord, ...]:
    """Past a thousand, one record for each sort of call, so that a busy stage does not swell the journal."""
    from headway.policies.calls import without_superseded

    calls = without_superseded(calls)
    return tuple(calls if len(calls) <= _MAX_RECORDS else _summed(calls))


def _summed(calls: list[CallRecord]) -> list[CallRecord]:
    sums: dict[object, CallRecord] = {}
    for call in calls:
        sort = call.model, call.tool, call.status, call.failure_kind, call.repeat, call.cost_usd is None
        if (earlier := sums.get(sort)) is not None:
            totals = {
                field: (getattr(earlier, field) or 0) + getattr(call, field)
                for field in ("count", "cost_usd", "input_tokens", "output_tokens")
                if getattr(call, field) is not None
            }
            call = msgspec.structs.replace(earlier, **totals, finished_at=call.finished_at)
        sums[sort] = call
    return list(sums.values())
