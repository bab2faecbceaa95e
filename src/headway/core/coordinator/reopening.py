"""Going on with a run that ended `NEEDS_ATTENTION`, inside its old deadline."""

from __future__ import annotations

from headway.core import explain
from headway.core.coordinator import outcomes, renewal, saga
from headway.core.coordinator.book import Book
from headway.core.events import Answer
from headway.core.state import WHOLE, RunState, Unit
from headway.core.status import ArtifactState, EffectState, RunStatus, StageStatus
from headway.errors import UsageError

_HELD_BACK = (StageStatus.CANCELLED, StageStatus.SKIPPED_DEPENDENCY)


def unit_to_answer(state: RunState, stage: str, item: int, *, happened: bool) -> Unit:
    """Raises `UsageError` unless a person's answer is what this stage or item waits for."""
    run_id, items = state.run.run_id, state.items.get(stage, {})
    unit = state.stages.get(stage) if item == WHOLE else items.get(item)
    if item == WHOLE and (open_items := [i for i, u in items.items() if u.status in explain.NEEDS_PERSON]):
        listed = ", ".join(map(str, sorted(open_items)[:20]))
        raise UsageError(f'"{stage}" runs once per item. Say which with --item: {listed}.')
    if unit is None or unit.status not in explain.NEEDS_PERSON:
        name = explain.unit_name(unit or Unit(stage, item))
        status = unit.status if unit else StageStatus.PENDING
        raise UsageError(f"{name} of run {run_id} is {status}, not in doubt. See: headway show {run_id}")
    if unit.status is StageStatus.COMPENSATION_FAILED and happened:
        raise UsageError(
            f"The compensation of {explain.unit_name(unit)} failed. Try it again: headway resume {run_id}"
            "\nIf you undid the effect yourself, answer --not-happened."
        )
    return unit


def answer(book: Book, event: Answer) -> None:
    unit = unit_to_answer(book.state, event.stage, event.item, happened=event.happened)
    _reopen_run(book)
    book.record_answer(unit, event.happened)
    if unit.status is StageStatus.COMPENSATION_FAILED:
        saga.mark_compensated(book, unit)
    elif event.happened:
        outcomes.adopt_output(book, unit, event.output)
        unit.answered_by_person = True
        _take_up(book, unit)
    else:
        unit.effect, unit.settles_at, unit.verify_due = EffectState.NONE, None, False
        unit.next_attempt, unit.retry_at, unit.backoff = "due", 0.0, 0.0
        _take_up(book, unit)
    for other in book.state.units():
        # Closing an ownerless run leaves these undecided, though they need no person.
        if other.status is StageStatus.IN_DOUBT and book.undoes_doubt(other):
            _take_up(book, other)
    _revive(book, redone=set() if event.happened else {unit.stage})


def try_again(book: Book) -> None:
    """Ask each `reconcile` again, retry idempotent effects, and repeat failed compensations."""
    _reopen_run(book)
    for unit in book.state.units():
        if unit.count is not None or unit.status not in explain.NEEDS_PERSON:
            continue
        if unit.status is StageStatus.COMPENSATION_FAILED:
            book.move(unit, StageStatus.COMPENSATING)
            continue
        effect = book.stage_of(unit).effect
        if effect is not None and effect.idempotent and not unit.verify_due:
            unit.next_attempt = "due"
        _take_up(book, unit)
    _revive(book, redone=set())


def _reopen_run(book: Book) -> None:
    run = book.run
    # Owning the run again is the proof that its processes are gone.
    run.status, run.finished_at, run.unconfirmed = RunStatus.RUNNING, None, False
    book.decision.run_changed = book.decision.sync = True


def _take_up(book: Book, unit: Unit) -> None:
    unit.finished_at = None
    book.move(unit, StageStatus.RECONCILING)
    whole = book.state.stages[unit.stage]
    if whole is not unit and whole.status is StageStatus.IN_DOUBT:
        whole.finished_at = None
        book.move(whole, StageStatus.RUNNING)


def _revive(book: Book, redone: set[str]) -> None:
    """Stages that only the doubt held back get their turn, and cleanup runs again after them."""
    if book.run.ending is not None or book.doubts:
        return
    for unit in book.state.units():
        if unit.status in _HELD_BACK and unit.stage in book.nodes and _can_go_on(book, unit):
            unit.finished_at = None
            book.move(unit, StageStatus.PENDING)
            redone.add(unit.stage)
    for name, node in book.nodes.items():
        if redone.isdisjoint(node.needs):
            continue
        redone.add(name)
        unit = book.state.stages[name]
        time_is_left = book.run.deadline_at - book.now > node.held + node.reserved_downstream
        is_cleanup = node.spec.always and node.spec.effect is None and not node.dependents
        if is_cleanup and time_is_left and unit.artifact_state is ArtifactState.VALIDATED:
            renewal.renew_stage(book, name, same_budget=True)


def _can_go_on(book: Book, unit: Unit) -> bool:
    if unit.item == WHOLE:
        return True
    whole = book.state.stages[unit.stage]
    return whole.fate is None and whole.status in (StageStatus.RUNNING, StageStatus.PENDING, *_HELD_BACK)
