"""Finds a run's waits for an answer, by the names that people give for them."""

from __future__ import annotations

from collections.abc import Iterator

from headway.core.paths import address
from headway.core.run_state import RunState
from headway.core.state import Unit
from headway.core.status import StageStatus


def full_name(unit: Unit) -> str:
    """Return a wait stage's path, or `stage/name` for a wait inside a stage."""
    return unit.path if unit.spec is None else f"{address(unit.path).parent}/{unit.spec.name}"


def is_named(unit: Unit, name: str) -> bool:
    own = unit.stage if unit.spec is None else unit.spec.name
    return name in (unit.path, full_name(unit), own, own.rpartition("/")[2])


def needs_answer(unit: Unit) -> bool:
    return unit.status is StageStatus.WAITING and unit.wait.question is not None and not unit.wait.answer


def needs_verdict(unit: Unit) -> bool:
    """A stage that is `WAITING` and needs neither has been stopped while something inside it waits."""
    return (
        unit.status is StageStatus.WAITING
        and unit.approval.review_digest is not None
        and (unit.step.stray is not None or not unit.approval.approved_digest)
    )


def calls_to_use(unit: Unit) -> tuple[str, ...]:
    """Return the calls of which approving a held step must name one. Any other approval names none."""
    if (stray := unit.step.stray) is None or stray.arguments is None:
        return ()
    return ("new",) if stray.earlier is None else ("earlier", "new")


def needing_people(state: RunState) -> Iterator[Unit]:
    return (unit for unit in state.units() if needs_answer(unit) or needs_verdict(unit))
