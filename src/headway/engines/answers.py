"""Checks a person's answer to a wait, and sends it to the run."""

from __future__ import annotations

from typing import Any

from headway.core import explain, waits
from headway.core.artifacts import Artifact
from headway.core.errors import UsageError
from headway.core.events import WaitAnswered
from headway.core.paths import address, is_index
from headway.core.run_state import RunState
from headway.core.spec import Call, Gate, StageSpec, Wait
from headway.core.state import Run, Unit
from headway.core.status import BUSY, RunStatus, StageStatus
from headway.core.suggestions import did_you_mean
from headway.core.unit_parts import WaitAnswer
from headway.engines.dispatcher import Dispatcher
from headway.engines.verdicts import user_name
from headway.execution.answers import as_answer, fitted
from headway.runtime.clock import active_clock
from headway.runtime.masking import mask
from headway.runtime.stored_secrets import find_secrets
from headway.store import Store
from headway.store.threads import ask_store
from headway.views.records import RunRecord

_CHECK_PATIENCE_SECONDS = 30.0
_MOST_EARLY_ANSWERS = 1000
_MAX_NAME_CHARS = 1000
_NAMES_SHOWN = 10


def send_answer(
    store: Store, run: str, name: str, given: Any, *, asking: int | None, by: str
) -> tuple[RunRecord, WaitAnswered]:
    """Send the answer, and return it with the run as it was just before. `by` defaults to this user."""
    if not (isinstance(name, str) and 0 < len(name) <= _MAX_NAME_CHARS and name.isprintable()):
        raise UsageError("Give the name of a wait, as `headway show` lists it.")
    if asking is not None and (type(asking) is not int or asking < 1):
        raise UsageError(f"asking counts from 1, but got {asking!r}.")
    found, value = store.runs.find(run), as_answer(given)
    with store.db.transaction(sync=True, lock=f"verdict:{found.run_id}"):
        # An answer moves from the inbox to the run's rows, so reading in this order misses none.
        unread = [each.answer for _, each in store.inbox.waiting_for(found) if isinstance(each, WaitAnswered)]
        record = RunRecord.load(store, found)
        if record.finished_at is not None:
            raise UsageError(f"Run {record.run_id} has ended {record.status}, so it takes no answer.")
        unit = _open_wait(record.state, name, asking)
        if unit is not None:
            gate, name, asking = unit.spec_in(record.spec).gate, unit.path, unit.wait.asking
        else:
            gate = _gate_of_later_wait(record, name)
        for other in (*unread, *record.state.run.early_answers):
            is_same = waits.is_named(unit, other.name) if unit else other.name == name
            if is_same and (other.asking or 1) == (asking or 1):
                raise UsageError(f'"{name}" was already answered by {other.by}.')
        try:
            value = fitted(value, gate)
        except UsageError as complaint:
            raise _refusal(mask(str(complaint))) from None
        artifacts = record.artifacts
        body = Artifact(artifacts.put(value.data), value.format.name, secrets_at=find_secrets([value.data]))
        artifacts.save(artifacts.unsaved())
        now = active_clock.get().wall()
        signal = WaitAnswered(WaitAnswer(name, body, by or user_name(), now, asking, is_early=unit is None))
        store.inbox.send(found, signal)
    return record, signal


async def once_checked(dispatcher: Dispatcher, run: Run, sent: WaitAnswer) -> RunRecord:
    """Return the run once its code has passed an answer that it has read, or raise `UsageError`."""
    store, clock = dispatcher.store, active_clock.get()
    give_up_at = clock.steady() + _CHECK_PATIENCE_SECONDS
    while _is_being_checked(record := await ask_store(store, RunRecord.load, store, run), sent):
        if record.status is RunStatus.INTERRUPTED or clock.steady() > give_up_at:
            break
        await dispatcher.wait_for_change(run)
    return record


def _refusal(reason: str) -> UsageError:
    return UsageError(f"{reason}\nThe answer was refused, and the wait goes on.")


def _is_being_checked(record: RunRecord, sent: WaitAnswer) -> bool:
    """Return whether the pipeline's own code has yet to pass the answer. Raise if it was not taken."""
    for unit in record.state.units() if sent.is_early else [record.state.unit(sent.name)]:
        for answer in filter(sent.is_same, unit.wait.answers):
            if answer.refusal is not None:
                raise _refusal(answer.refusal)
            return answer is unit.wait.answer and _has_code_to_pass(record, unit)
    if sent.is_early:
        return False
    raise UsageError(f"The answer came too late. See: headway show {record.run_id}")


def _has_code_to_pass(record: RunRecord, unit: Unit) -> bool:
    stage = unit.spec_in(record.spec)
    if not unit.is_step:
        return unit.status in BUSY and stage.gate.check is not None
    owner = record.state.unit(address(unit.path).parent)
    is_replaying = owner.status in BUSY and (
        owner.status is not StageStatus.WAITING or unit.path in owner.wait.waits_on
    )
    return (
        unit.finished_at is None and is_replaying and isinstance(stage.action, Wait) and stage.action.is_typed
    )


def _open_wait(state: RunState, name: str, asking: int | None) -> Unit | None:
    """Return the wait that the answer is for, or None if it has not been asked yet."""
    asked = [unit for unit in state.units() if unit.wait.asking and waits.is_named(unit, name)]
    if asking is not None:
        asked = [unit for unit in asked if unit.wait.asking >= asking]
    waiting = [unit for unit in asked if waits.needs_answer(unit) and asking in (None, unit.wait.asking)]
    if len(waiting) > 1:
        listed = (f"{waits.full_name(unit)} (asking {unit.wait.asking})" for unit in waiting[:_NAMES_SHOWN])
        raise UsageError(f'Several waits are called "{name}". Say which you mean: {", ".join(listed)}.')
    if waiting or not asked:
        return next(iter(waiting), None)
    taken = [each for unit in asked for each in unit.wait.answers if asking in (None, each.asking)]
    last = max(asked, key=lambda unit: unit.wait.asked_at or 0.0)
    if taken and taken[-1].refusal is None and (asking or last.wait.answer or last.wait.question is None):
        raise UsageError(f'"{name}" was already answered by {taken[-1].by}, so this answer was refused.')
    raise UsageError(f"That asking is over: {explain.unit_line(state, last)}")


def _gate_of_later_wait(record: RunRecord, name: str) -> Gate:
    """Refuse an early answer that no wait could take. A wait inside a stage checks it when it asks."""
    state, stages = record.state, record.spec.stages
    if len(state.run.early_answers) >= _MOST_EARLY_ANSWERS:
        raise UsageError(f"The run has {_MOST_EARLY_ANSWERS:,} early answers, the limit. Let it ask first.")
    wait_stages = [stage for stage in stages if isinstance(stage.action, Wait)]
    for stage in wait_stages:
        if name == stage.short_name or address(name).stage == stage.name:
            _check_names_one_unit(record, stage, name)
            return stage.gate
    owner = name.rpartition("/")[0]
    for stage in stages:
        may_ask = stage.name == address(owner).stage if owner else isinstance(stage.action, Call)
        if may_ask and (state.get(owner or stage.name) or Unit(stage.name)).finished_at is None:
            return Gate()
    names = [*map(waits.full_name, filter(waits.needs_answer, state.units())), *(s.name for s in wait_stages)]
    raise UsageError(f'Run {record.run_id} has no wait "{name}".{did_you_mean(name, names)}')


def _check_names_one_unit(record: RunRecord, stage: StageSpec, name: str) -> None:
    around = (each for each in record.spec.stages if f"{stage.name}/".startswith(f"{each.name}/"))
    if any(each.fan_out for each in around) and not any(map(is_index, name.split("/"))):
        raise UsageError(f'"{name}" is asked once for each item. Give the path of one, with its number.')
    if (unit := record.state.get(name)) is not None and unit.finished_at is not None:
        raise UsageError(f"There is nothing to answer: {explain.unit_line(record.state, unit)}")
