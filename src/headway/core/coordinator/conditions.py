"""Has the engine evaluate a `when` or an `until`. The value is stored, so that it is asked for only once."""

from __future__ import annotations

from typing import Literal

from headway.core.coordinator.attempts import out_of_time_status
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import Evaluate
from headway.core.state import Unit


def is_undecided(work: WorkingState, unit: Unit) -> bool:
    """Return whether the unit has a `when` that must be evaluated before it starts."""
    stage = work.stage_of(unit)
    if stage.when is None or unit.condition is not None:
        return False
    return work.graph.is_item(unit.path) if stage.fan_out and stage.fan_out.filters else unit.index is None


def evaluate(work: WorkingState, unit: Unit, key: Literal["when", "until"]) -> None:
    if work.only_closing:
        work.end(waiting_for(work, unit), out_of_time_status(work.stage_of(unit)))
    elif not work.paused:
        # A unit that is out of time still learns whether it was wanted, within the grace.
        work.look_up(Evaluate(unit.path, key, max(work.latest_end(unit), work.now + work.run.grace / 2)))


def waiting_for(work: WorkingState, unit: Unit) -> Unit:
    """Return the unit that cannot go on without a lookup about `unit`. For a round, that is its loop."""
    is_round = unit.index is not None and not work.graph.is_item(unit.path)
    return (is_round and work.parent_of(unit)) or unit
