"""The questions that an ended run puts to a person about its effects, and which answers fit them.

A question is about one attempt. An answer that may have been meant for an earlier question is refused,
because acting on it could repeat an effect.
"""

from __future__ import annotations

from headway.core import explain
from headway.core.coordinator.working_state import WorkingState
from headway.core.errors import UsageError
from headway.core.events import Answer
from headway.core.paths import Addressed, enclosing
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.core.state import Unit
from headway.core.status import EffectState, Role, StageStatus
from headway.core.unit_parts import Question


def failed_but_may_stand(state: RunState, unit: Unit, spec: PipelineSpec) -> bool:
    """Return whether an effect failed the run with an error or at its gate, yet may have done its work."""
    return unit.effect.state in (EffectState.HALF_DONE, EffectState.DONE) and all(
        each.status in (StageStatus.FAILED, StageStatus.TIMED_OUT) and not each.spec_in(spec).optional
        for each in (unit, *map(state.unit, enclosing(unit.path)))
    )


def last_attempt_number(state: RunState, unit: Unit) -> int:
    return len(state.main_attempts(unit.path))


def remember_open_questions(work: WorkingState) -> None:
    """Record the open questions before an ended run changes, since late answers to them may still come."""
    for unit in work.state.units():
        if unit.stage in work.nodes and _is_open(work.state, unit, work.graph.spec):
            question = Question(last_attempt_number(work.state, unit), _is_about_undoing(unit))
            if question not in unit.effect.questions:
                unit.effect = unit.effect.updated(questions=(*unit.effect.questions, question))
                work.mark_changed(unit)


def needs_undone(state: RunState, unit: Unit) -> bool:
    """Return whether "it did not happen" could be a late answer to a doubt that has since been settled."""
    doubt = Question(last_attempt_number(state, unit), about_undoing=False)
    said_to_have_happened = _answers(state, unit).get(doubt.attempt, False)
    return said_to_have_happened or (_is_about_undoing(unit) and doubt in unit.effect.questions)


def reconcile_command(state: RunState, unit: Unit) -> str:
    """Return the command that answers the unit's present question, less the answer itself."""
    attempt = last_attempt_number(state, unit)
    return f"headway reconcile {state.run.run_id} {explain.unit_arguments(unit)} --attempt {attempt}"


def answer_command(state: RunState, unit: Unit, answer: Answer) -> str:
    if answer.happened:
        return f"{reconcile_command(state, unit)}{' --output FILE' * bool(answer.output)} --happened"
    return f"{reconcile_command(state, unit)} {'--undone' if answer.undone else '--not-happened'}"


def unit_to_answer(state: RunState, spec: PipelineSpec, answer: Answer) -> Unit:
    """Return the unit that the answer is about. Raise `UsageError` unless its question is open now."""

    def takes_answer(unit: Unit) -> bool:
        is_contradicted = unit.effect_happened and not answer.happened
        return explain.needs_person(unit) or (failed_but_may_stand(state, unit, spec) and not is_contradicted)

    run_id, unit = state.run.run_id, state.get(answer.path)
    if state.run.finished_at is None:
        raise UsageError(f"Run {run_id} has not ended. Go on with it first: headway resume {run_id}")
    if inside := [
        each for each in state.below(answer.path) if each.stage in spec.by_name and takes_answer(each)
    ]:
        if all(each.path == f"{answer.path}/{each.index}" and not each.spec_in(spec).loop for each in inside):
            listed = ", ".join(map(str, sorted(each.index or 0 for each in inside)[:20]))
            raise UsageError(f'"{answer.path}" runs once per item. Say which with --item: {listed}.')
        listed = ", ".join(each.path for each in inside[:20])
        raise UsageError(f'The question is about an effect inside "{answer.path}". Name it: {listed}.')
    if unit is None or unit.stage not in spec.by_name or not takes_answer(unit):
        name = explain.unit_name(Addressed(answer.path))
        status = unit.status if unit else StageStatus.PENDING
        raise UsageError(f"{name} of run {run_id} is {status}, not in doubt. See: headway show {run_id}")
    if unit.status is StageStatus.COMPENSATION_FAILED and answer.happened:
        raise UsageError(
            f"The compensation of {explain.unit_name(unit)} failed. Try it again: headway resume {run_id}"
            "\nIf you undid the effect yourself, answer --undone."
        )
    _refuse_if_stale(state, unit, answer)
    return unit


def _refuse_if_stale(state: RunState, unit: Unit, answer: Answer) -> None:
    name, current = explain.unit_name(unit), last_attempt_number(state, unit)
    asked = {question.attempt for question in unit.effect.questions} | _answers(state, unit).keys()
    if answer.attempt not in (None, current):
        raise UsageError(
            f"That answer is about attempt {answer.attempt} of {name}, but the open question is about "
            f"attempt {current}, so nothing was changed. Look at the outside system again, then see: "
            f"headway show {state.run.run_id}"
        )
    if answer.attempt is None and asked - {current}:
        raise UsageError(
            f"More than one attempt of {name} has needed an answer, and this one does not say which it is "
            f"about, so nothing was changed. If you have checked attempt {current}, the latest:\n"
            f"  {answer_command(state, unit, answer)}"
        )
    if not (answer.happened or answer.undone) and needs_undone(state, unit):
        raise UsageError(
            f"The doubt about attempt {current} of {name} was already settled, and it counts as having "
            "happened, so nothing was changed. If you have checked that it does not stand now:\n"
            f"  {reconcile_command(state, unit)} --undone"
        )


def _is_open(state: RunState, unit: Unit, spec: PipelineSpec) -> bool:
    return explain.needs_person(unit) or failed_but_may_stand(state, unit, spec)


def _is_about_undoing(unit: Unit) -> bool:
    return unit.effect_happened or unit.status is StageStatus.COMPENSATION_FAILED


def _answers(state: RunState, unit: Unit) -> dict[int, bool]:
    """Return, by attempt number, whether a person last said that the attempt happened."""
    answers, number = {}, 0
    for attempt in state.attempts.get(unit.path, ()):
        if attempt.role is Role.MAIN:
            number = attempt.number
        elif attempt.role is Role.ANSWER:
            answers[number] = bool(attempt.happened)
    return answers
