"""Describes what a run is asking people for."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

from headway.core import explain, waits
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.core.state import Run, Unit
from headway.runtime.masking import mask
from headway.store import Store, journal
from headway.store.runs import load_waiting

_ALL_QUESTIONS_CHARS = 6000


class WaitRecord(Struct, frozen=True):
    """A question that is waiting for its answer."""

    name: str
    path: str
    """`answer` takes this in place of `name`, which several waits may share."""
    question: str
    schema: dict[str, Any] | None
    asking: int
    asked_at: datetime | None
    ends_at: datetime | None
    refusal: str | None
    """This is why its last answer was not taken."""


def wait_record(spec: PipelineSpec, unit: Unit) -> WaitRecord:
    stage, wait = unit.spec_in(spec), unit.wait
    asked_at, ends_at = (
        None if at is None else datetime.fromtimestamp(at, UTC) for at in (wait.asked_at, unit.wake_at)
    )
    return WaitRecord(
        stage.short_name,
        waits.full_name(unit),
        mask(wait.question or ""),
        stage.gate.schema,
        wait.asking,
        asked_at,
        ends_at,
        wait.latest.refusal if wait.latest else None,
    )


def waiting_state(store: Store, run: Run) -> RunState:
    """Read the run's stages and the units inside them that wait, and no others."""
    state = RunState(run, b"")
    journal.replay(store.db, state)
    load_waiting(store.db, state)
    return state


def asking_lines(state: RunState, most: int = 20) -> list[str]:
    asking = list(waits.needing_people(state))
    chars = _ALL_QUESTIONS_CHARS // max(1, min(most, len(asking)))
    lines = [mask(explain.unit_line(state, unit, chars)) for unit in asking[:most]]
    return [*lines, f"{len(asking) - most:,} more are waiting."] if len(asking) > most else lines
