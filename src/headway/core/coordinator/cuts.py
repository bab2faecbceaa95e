"""Decides how much of a unit's log its next attempt replays, from the way in which the last one ended."""

from __future__ import annotations

from headway.core.coordinator.step_calls import stands
from headway.core.coordinator.working_state import WorkingState
from headway.core.failures import LEAVES_DOUBT, FailureKind
from headway.core.kept import Cut, Drops
from headway.core.state import Attempt, Unit
from headway.core.status import Role, StageStatus

_OUTAGES = LEAVES_DOUBT | {FailureKind.RATE_LIMIT, FailureKind.OVERLOADED, FailureKind.QUOTA}


def after_failure(work: WorkingState, unit: Unit, attempt: Attempt) -> None:
    """Keep everything after a crash or a wait. A stage's own error may come from what it would replay."""
    failure = attempt.failure
    if attempt.status is StageStatus.TIMED_OUT:
        previous = work.last_attempt(unit, Role.MAIN, skip=1)
        if previous is not None and previous.status is StageStatus.TIMED_OUT:
            keep_up_to_last_effect(work, unit, "all_if_stalled")
    elif attempt.status is StageStatus.FAILED and failure is not None and not failure.killed:
        keep_up_to_last_effect(work, unit, "errors_if_stalled" if failure.kind in _OUTAGES else "all")


def keep_up_to_last_effect(work: WorkingState, unit: Unit, drops: Drops = "all") -> None:
    steps = work.state.inner.get(unit.path, {}).values()
    entries = (
        each.step.entry
        for each in steps
        if stands(each) or each.step.same_as or each.is_validated or each.wait.answer
    )
    _cut(work, unit, max(entries, default=0), drops)


def keep_only_effects(work: WorkingState, unit: Unit) -> None:
    _cut(work, unit, 0, "all")


def keep_all_before(work: WorkingState, step: Unit) -> None:
    """The step is to happen again, so nothing that was built on its last result may be replayed."""
    owner = work.parent_of(step)
    assert owner is not None
    _cut(work, owner, step.step.entry - 1, "all")


def _cut(work: WorkingState, unit: Unit, after: int, drops: Drops) -> None:
    if unit.spec is None and (last := work.last_attempt(unit, Role.MAIN)) is not None:
        new = Cut(last.number, after, drops)
        if not any(_covers(cut, new) for cut in unit.cuts):
            unit.cuts = (*(cut for cut in unit.cuts if not _covers(new, cut)), new)
            work.mark_changed(unit)


def _covers(cut: Cut, other: Cut) -> bool:
    return cut.drops == "all" and cut.attempt >= other.attempt and cut.after <= other.after
