"""Repeats a stage or group, one round after another, until its `until` holds."""

from __future__ import annotations

from collections.abc import Callable

from headway.core.coordinator import conditions
from headway.core.coordinator.endings import record_failure
from headway.core.coordinator.fan_out import make_room
from headway.core.coordinator.working_state import WorkingState
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import path_of
from headway.core.spec import Expression, Loop
from headway.core.state import Unit
from headway.core.status import BUSY, ArtifactState, StageStatus


class LoopProgress:
    def __init__(self, work: WorkingState, loop: Unit, spec: Loop, begin: Callable[[Unit], None]) -> None:
        self._work = work
        self._loop = loop
        self._spec = spec
        self._begin = begin
        self._number = 1

    def child_ended(self, unit: Unit) -> None:
        """Do nothing, since `advance` reads all that it needs from the rounds' rows."""

    def advance(self) -> None:
        """Start the next round, or end the loop. Call this at any time while the loop runs."""
        work, loop = self._work, self._loop
        latest = self._latest_round()
        if latest is None or latest.status is StageStatus.PENDING:
            self._start_round()
        elif latest.status in BUSY:
            return
        elif not latest.is_validated:
            record_failure(work, latest, latest.status)
            held_back = StageStatus.CANCELLED if latest.status is StageStatus.CANCELLED else None
            status = loop.pending_status or held_back or StageStatus.FAILED
            work.end(loop, StageStatus.IN_DOUBT if work.is_in_doubt(latest) else status)
        elif latest.condition is None:
            conditions.evaluate(work, latest, "until")
        elif latest.condition:
            work.succeed(loop, latest.artifact)
        else:
            self._give_up(latest)

    def _latest_round(self) -> Unit | None:
        while True:
            unit = self._work.state.get(path_of(self._loop.path, self._number))
            goes_on = unit is not None and unit.is_validated and unit.condition is False
            if not goes_on or self._number >= self._spec.rounds:
                return unit
            self._number += 1

    def _start_round(self) -> None:
        work, loop, path = self._work, self._loop, path_of(self._loop.path, self._number)
        if work.paused or path in work.live:
            return
        if work.forbids_attempt(loop, work.stage_of(loop)):
            return work.end(loop, StageStatus.CANCELLED)
        is_new = self._number > 1 and work.state.get(path) is None
        if not is_new or make_room(work, loop, work.nodes[loop.stage].size - 1):
            self._begin(work.unit_at(path))

    def _give_up(self, last: Unit) -> None:
        loop, until, rounds = self._loop, self._spec.until, self._spec.rounds
        condition = f"`until: {until.text}`" if isinstance(until, Expression) else "`until`"
        message = f"Its {condition} was still false after {rounds:,} round{'s' * (rounds > 1)}, the limit."
        loop.failure = Failure(FailureClass.LOGICAL, FailureKind.GATE, message)
        if last.artifact is not None:
            loop.artifact, loop.artifact_state = last.artifact, ArtifactState.PARTIAL_UNVERIFIED
        self._work.end(loop, StageStatus.FAILED)
