"""Stops an attempt that only waits for people, and has the stage go on once one of them has replied.

Such an attempt ends with the status `WAITING`. It uses no try, and the stage's budget stands still meanwhile.
"""

from __future__ import annotations

from headway.core.coordinator import waiting
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Ended, Outcome
from headway.core.state import Attempt, Unit
from headway.core.status import Role, StageStatus


def suspend(work: WorkingState, owner: Unit) -> None:
    """Stop the owner's attempt. Advance the owner whenever one of its steps stops waiting."""
    attempt = work.live.get(owner.path)
    if attempt is not None and attempt.role is Role.MAIN and attempt.status is StageStatus.RUNNING:
        steps = work.state.children(owner.path)
        waits_on = tuple(step.path for step in steps if step.status is StageStatus.WAITING)
        owner.wait = owner.wait.updated(since=work.now, waits_on=waits_on)
        work.stop(owner)


def attempt_ended(work: WorkingState, owner: Unit, attempt: Attempt, outcome: Outcome) -> bool:
    """Return whether the attempt ended by being suspended. It may have ended in another way just before."""
    if owner.wait.since is None:
        return False
    if outcome.ended not in (Ended.STOPPED, Ended.LOST) or not outcome.confirmed_dead or work.run.cancels:
        _resume(work, owner)
        return False
    attempt.status, attempt.failure, attempt.artifact = StageStatus.WAITING, None, None
    work.move(owner, StageStatus.WAITING)
    return True


def goes_on_waiting(work: WorkingState, owner: Unit) -> bool:
    """Return whether a suspended stage stays so. If it does not, its clock runs again."""
    steps = [work.state.unit(path) for path in owner.wait.waits_on]
    all_wait = steps and all(step.status is StageStatus.WAITING for step in steps)
    # A run that is changing hands may be queued for long, which must not use up the stage's budget.
    if (all_wait or work.paused) and not waiting.is_needless(work, owner):
        return True
    _resume(work, owner)
    return False


def _resume(work: WorkingState, owner: Unit) -> None:
    owner.wait = owner.wait.updated(waits_on=())
    waiting.restart_clock(work, owner)
