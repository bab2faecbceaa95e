"""Counts the steps and model calls of runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from headway.core.log import Entry
from headway.core.status import Role, StageStatus
from headway.insight.audits import effect_steps
from headway.insight.latency import percentiles
from headway.insight.slis import ModelCalls, StepSummary
from headway.store.history import AnyAttempt, AnyUnit


class StepCounter:
    def __init__(self) -> None:
        self.calls = ModelCalls()
        self._seconds: defaultdict[str, list[float]] = defaultdict(list)
        self._failed, self._replayed = Counter[str](), Counter[str]()
        self._effects: set[tuple[str, str]] = set()

    def add_effects(self, run_id: str, units: Sequence[AnyUnit], attempts: Sequence[AnyAttempt]) -> None:
        """The log only marks where an effect was called, so its attempts say how it went."""
        for _, spec, own in effect_steps(units, attempts):
            self._effects.add((run_id, spec.name))
            for attempt in own:
                if attempt.role is Role.MAIN and attempt.began and attempt.finished_at is not None:
                    self._seconds[spec.name].append(attempt.finished_at - attempt.started_at)
                    self._failed[spec.name] += attempt.status is not StageStatus.SUCCEEDED

    def add_logs(self, entries: Iterable[tuple[str, Entry]]) -> None:
        """Each entry comes with the id of its run, whose effects have been added."""
        for run_id, entry in entries:
            if entry.kind == "call":
                self.calls.made += entry.was_sent
                self.calls.replayed += entry.replayed
                self.calls.hedged += entry.hedged and entry.was_sent
            elif entry.kind in ("step", "effect") and entry.replayed:
                self._replayed[entry.name] += 1
            elif entry.kind == "step" and (run_id, entry.name) not in self._effects:
                self._seconds[entry.name].append(entry.finished_at - entry.started_at)
                self._failed[entry.name] += entry.status == "FAILED"

    def summaries(self) -> dict[str, StepSummary]:
        return {
            name: StepSummary(
                **asdict(percentiles(sorted(times), ())),
                failed=self._failed[name],
                replayed=self._replayed[name],
            )
            for name, times in sorted(self._seconds.items())
        }
