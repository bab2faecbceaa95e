"""Going on with an ended run once a person, or a second try, has put its effects right."""

from __future__ import annotations

from headway.core import explain
from headway.core.coordinator import outcomes, renewal, saga
from headway.core.coordinator.book import Book
from headway.core.coordinator.endings import ends_run
from headway.core.events import Answer
from headway.core.spec import StageSpec
from headway.core.state import WHOLE, RunState, Unit
from headway.core.status import ArtifactState, EffectState, RunStatus, StageStatus
from headway.errors import UsageError

_UNDONE = (StageStatus.COMPENSATED, StageStatus.COMPENSATION_FAILED)
HELD_BACK = (StageStatus.CANCELLED, StageStatus.SKIPPED_DEPENDENCY)


def failed_but_may_stand(state: RunState, unit: Unit, stage: StageSpec) -> bool:
    """It failed the run with an error or at its gate, yet may have done its work."""
    failed = (StageStatus.FAILED, StageStatus.TIMED_OUT)
    return (
        unit.status in failed
        and state.stages[unit.stage].status in failed
        and unit.effect in (EffectState.HALF_DONE, EffectState.DONE)
        and not stage.optional
    )


def unit_to_answer(state: RunState, stage: StageSpec, item: int, *, happened: bool) -> Unit:
    """Raises `UsageError` unless a person's answer can settle this stage or item."""

    def is_open(unit: Unit) -> bool:
        if unit.status in explain.NEEDS_PERSON:
            return True
        return failed_but_may_stand(state, unit, stage) and (happened or not unit.effect_happened)

    run_id, items = state.run.run_id, state.items.get(stage.name, {})
    unit = state.stages.get(stage.name) if item == WHOLE else items.get(item)
    if state.run.finished_at is None:
        raise UsageError(f"Run {run_id} has not ended. Go on with it first: headway resume {run_id}")
    if item == WHOLE and (open_items := [index for index, each in items.items() if is_open(each)]):
        listed = ", ".join(map(str, sorted(open_items)[:20]))
        raise UsageError(f'"{stage.name}" runs once per item. Say which with --item: {listed}.')
    if unit is None or not is_open(unit):
        name = explain.unit_name(unit or Unit(stage.name, item))
        status = unit.status if unit else StageStatus.PENDING
        raise UsageError(f"{name} of run {run_id} is {status}, not in doubt. See: headway show {run_id}")
    if unit.status is StageStatus.COMPENSATION_FAILED and happened:
        raise UsageError(
            f"The compensation of {explain.unit_name(unit)} failed. Try it again: headway resume {run_id}"
            "\nIf you undid the effect yourself, answer --not-happened."
        )
    return unit


def answer(book: Book, event: Answer) -> None:
    unit = unit_to_answer(book.state, book.nodes[event.stage].spec, event.item, happened=event.happened)
    _reopen_run(book)
    if unit.status not in explain.NEEDS_PERSON or _ended_run_by_living_on(book, unit):
        _withdraw_failure(book, unit)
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
    if event.fresh_deadline:
        _give_fresh_deadline(book)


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


def _ended_run_by_living_on(book: Book, unit: Unit) -> bool:
    """Doubt alone fails no run. A sender that could not be confirmed dead does."""
    is_doubt = unit.status is StageStatus.IN_DOUBT and not book.undoes_doubt(unit)
    return is_doubt and unit.item == WHOLE and book.run.ending is RunStatus.FAILED


def _withdraw_failure(book: Book, unit: Unit) -> None:
    """If nothing else went wrong and nothing has been undone, the run need not end after all."""
    run, whole = book.run, book.state.stages[unit.stage]
    others = (other for other in book.state.stages.values() if other is not whole)
    alone = not any(ends_run(book, other, other.status) for other in others)
    intact = not any(other.status in _UNDONE for other in book.state.units())
    if run.ending_stage == unit.stage and alone and intact and not run.cancels:
        run.ending = run.ending_stage = None
    if whole is not unit:
        whole.fate = whole.failure = whole.finished_at = None
        book.move(whole, StageStatus.RUNNING)


def _give_fresh_deadline(book: Book) -> None:
    book.run.deadline_at, book.run.retried_at = book.now + book.graph.spec.deadline, book.now
    for unit in book.state.units():
        if unit.finished_at is None and unit.deadline_at is not None:
            unit.spent = 0.0
            if unit.item == WHOLE:
                book.start_clock(unit)
            else:
                unit.deadline_at = book.state.stages[unit.stage].deadline_at
            book.touch(unit)


def _reopen_run(book: Book) -> None:
    run = book.run
    # Owning the run again is the proof that its processes are gone.
    run.status, run.finished_at, run.unconfirmed = RunStatus.RUNNING, None, False
    book.decision.run_changed = book.decision.sync = True


def _take_up(book: Book, unit: Unit) -> None:
    unit.finished_at = unit.wake_at = None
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
        if unit.status in HELD_BACK and unit.stage in book.nodes and _can_go_on(book, unit):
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
    return whole.fate is None and whole.status in (StageStatus.RUNNING, StageStatus.PENDING, *HELD_BACK)
