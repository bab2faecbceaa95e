"""Gives stages their time after a person's answer. The wait counts against the deadline, but no budget."""

from __future__ import annotations

from collections.abc import Iterator

from headway.core import ledger
from headway.core.coordinator import questions, renewal
from headway.core.coordinator.working_state import WorkingState
from headway.core.errors import UsageError
from headway.core.events import Answer
from headway.core.graph import Kind
from headway.core.paths import address, is_within
from headway.core.spec import HUMAN
from headway.core.state import Unit
from headway.core.status import HELD_BACK, StageStatus
from headway.core.strategy import verdict

_TO_GO_ON = HELD_BACK | {StageStatus.PENDING}


def resume_clock(work: WorkingState, unit: Unit) -> None:
    """Take up an ended unit again, with the budget that it had left. Do so first for those around it."""
    if unit.spec is not None:
        unit.deadline_at = work.state.unit(address(unit.path).parent).deadline_at
    elif unit.index is not None:
        unit.deadline_at = work.whole_of(unit).deadline_at
    elif unit.deadline_at is not None and unit.finished_at is not None:
        unit.deadline_at = work.stage_deadline(unit, renewal.time_spent(unit))
        unit.spent -= work.now - unit.finished_at
    unit.finished_at = None


def refuse_if_out_of_time(work: WorkingState, answered: Unit, answer: Answer) -> None:
    """Raises `UsageError` if, after this answer, a required stage would have no time for its work."""
    other_doubts = work.doubts - {answered.path}
    for whole in _required_stages(work, "", answered):
        # Another doubt holds everything back but cleanup, and its own answer can still bring more time.
        held = other_doubts and not (work.stage_of(whole).always and is_within(answered.path, whole.path))
        if held or not _has_work_left(work, whole, answered, answer.happened):
            continue
        if not _has_time(work, whole):
            is_budget = _deadline_if_resumed(work, whole) < _latest_end_in_run(work, whole)
            spent = "its budget" if is_budget else "the run's deadline"
            command = questions.answer_command(work.state, answered, answer)
            undone = " and be compensated" * bool(work.graph.compensable)
            raise UsageError(
                f"With that answer the run would time out{undone}: {spent} leaves {whole.path} no time "
                "for an attempt. Nothing was changed. Give the rest of the run a new deadline and budgets:\n"
                f"  {command} --fresh-deadline\nOr let it time out:\n  {command} --allow-timeout"
            )


def _required_stages(work: WorkingState, group: str, answered: Unit) -> Iterator[Unit]:
    """Yield the required stages of a group, and of the groups inside it that the answer lets go on."""
    for whole in work.members_of(group).values():
        if not work.stage_of(whole).optional:
            yield whole
            for inner in _open_groups(work, whole, answered):
                yield from _required_stages(work, inner.path, answered)


def _open_groups(work: WorkingState, unit: Unit, answered: Unit) -> Iterator[Unit]:
    if unit.status in _TO_GO_ON or is_within(answered.path, unit.path):
        if work.kind(unit) is Kind.GROUP:
            yield unit
        for child in work.state.items.get(unit.path, {}).values():
            yield from _open_groups(work, child, answered)


def _has_work_left(work: WorkingState, whole: Unit, answered: Unit, happened: bool) -> bool:
    """Return whether the stage has an attempt, an item or a round to begin."""
    if not is_within(answered.path, whole.path):
        has_begun = work.kind(whole) is Kind.GROUP and whole.deadline_at is not None
        if whole.status is StageStatus.IN_DOUBT and whole.pending_status is None:
            return len(work.state.items.get(whole.path, ())) < (whole.fan_out.count or 0)
        return whole.status in _TO_GO_ON and not has_begun
    fan_out, count = work.stage_of(whole).fan_out, whole.fan_out.count
    succeeds = (happened and answered.spec is None) or answered.stage != whole.stage
    if fan_out is None or count is None:
        return not succeeds
    items = work.state.items[whole.path].values()
    succeeded = succeeds + sum(item.status is StageStatus.SUCCEEDED for item in items)
    count -= sum(item.status is StageStatus.SKIPPED_CONDITION for item in items)
    return not verdict(fan_out.strategy, fan_out.quorum, count, succeeded, count - succeeded)


def _has_time(work: WorkingState, whole: Unit) -> bool:
    to_be_approved = work.stage_of(whole).approver == HUMAN and whole.approval.approved_digest is None
    if to_be_approved and work.now >= work.latest_start(whole, _group_end_if_resumed(work, whole)):
        return False
    return work.has_time(whole, work.now, _deadline_if_resumed(work, whole))


def _deadline_if_resumed(work: WorkingState, whole: Unit) -> float:
    budget = ledger.budget_of(work.stage_of(whole), whole.input_bytes) - renewal.time_spent(whole)
    latest = _group_end_if_resumed(work, whole) - work.nodes[whole.stage].reserved_downstream - work.run.grace
    return min(work.now + budget, latest)


def _group_end_if_resumed(work: WorkingState, whole: Unit) -> float:
    if not (group := address(whole.path).group):
        return work.run.deadline_at
    return _deadline_if_resumed(work, work.whole_of(work.state.unit(group))) + work.run.grace


def _latest_end_in_run(work: WorkingState, whole: Unit) -> float:
    node = work.nodes[whole.stage]
    return work.run.deadline_at - node.reserved_outside - node.reserved_downstream - work.run.grace
