"""Sums up the calls that an attempt's row keeps. Its model calls are derived from its log."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from headway.core.log import Entry
from headway.core.state import CallRecord

MAX_RECORDS = 1000


def call_of(entry: Entry) -> CallRecord:
    return CallRecord(
        model=entry.name,
        status=entry.status,
        failure_kind=entry.failure.kind if entry.failure else None,
        cost_usd=entry.cost_usd,
        repeat=entry.repeat,
        input_tokens=entry.input_tokens,
        output_tokens=entry.output_tokens,
        started_at=entry.started_at,
        finished_at=entry.finished_at,
    )


def for_the_journal(calls: list[CallRecord]) -> tuple[CallRecord, ...]:
    """Past a thousand calls, sum them by sort, so that a busy stage does not swell the journal."""
    return tuple(calls if len(calls) <= MAX_RECORDS else summed(calls))


def summed(calls: Iterable[CallRecord]) -> list[CallRecord]:
    sums: dict[object, CallRecord] = {}
    for call in calls:
        sort = call.model, call.tool, call.status, call.failure_kind, call.repeat, call.cost_usd is None
        if (earlier := sums.get(sort)) is not None:
            totals = {
                field: (getattr(earlier, field) or 0) + getattr(call, field)
                for field in ("count", "cost_usd", "input_tokens", "output_tokens")
                if getattr(call, field) is not None
            }
            call = replace(earlier, **totals, finished_at=call.finished_at)
        sums[sort] = call
    return list(sums.values())
