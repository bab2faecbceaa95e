"""Counts the steps and model calls that runs logged."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import asdict

from headway.core.log import Entry
from headway.insight.latency import percentiles
from headway.insight.slis import ModelCalls, StepSummary


def count_log(entries: Iterable[Entry]) -> tuple[ModelCalls, dict[str, StepSummary]]:
    calls = ModelCalls()
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    failed, replayed = Counter[str](), Counter[str]()
    for entry in entries:
        if entry.kind == "call":
            calls.made += entry.was_sent
            calls.replayed += entry.replayed
            calls.hedged += entry.hedged and entry.was_sent
        elif entry.kind == "step" and entry.replayed:
            replayed[entry.name] += 1
        elif entry.kind == "step":
            seconds[entry.name].append(entry.finished_at - entry.started_at)
            failed[entry.name] += entry.status == "FAILED"
    return calls, {
        name: StepSummary(
            **asdict(percentiles(sorted(times), ())), failed=failed[name], replayed=replayed[name]
        )
        for name, times in sorted(seconds.items())
    }
