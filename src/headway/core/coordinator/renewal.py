"""Makes a stage or item pending again, so that it is redone."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator import cuts
from headway.core.coordinator.step_owners import steps_of
from headway.core.coordinator.working_state import WorkingState
from headway.core.spec import StageSpec
from headway.core.state import Unit
from headway.core.status import EffectState, Role


def time_spent(unit: Unit) -> float:
    if unit.started_at is None or unit.finished_at is None:
        return unit.spent
    return unit.spent + unit.finished_at - unit.started_at


def would_repeat(unit: Unit, stage: StageSpec) -> bool:
    """Return whether running the unit again could make its effect happen twice."""
    if unit.effect.state is EffectState.HALF_DONE:
        return stage.effect is None or not stage.effect.idempotent
    return unit.effect.state is EffectState.DONE


def renew_stage(work: WorkingState, whole: Unit) -> None:
    """Have the stage and all inside it done again, each in what is left of its budget."""
    for unit in work.with_inner(whole):
        renew(work, unit).spent = time_spent(unit) if unit.index is None else 0.0


def renew(work: WorkingState, old: Unit, *, new_key: bool = False) -> Unit:
    """Replace the unit with a pending one that has no artifact or approval, but keeps its history."""
    gathered = (replace(old.artifact, files=None),) if old.fan_out.gathered and old.artifact else ()
    unit = Unit(
        old.path,
        spec=old.spec,
        step=old.step.updated(stray=None, same_as=None, waived=False, fails_owner=False),
        cuts=old.cuts,
    )
    unit.retry = unit.retry.updated(reset_due=old.retry.reset_due)
    unit.effect = unit.effect.updated(
        key_epoch=old.effect.key_epoch + new_key, questions=old.effect.questions
    )
    unit.approval = old.approval.updated(review_digest=None, approved_digest=None, redos=0)
    unit.fan_out = old.fan_out.updated(
        count=None, earlier_artifacts=old.fan_out.earlier_artifacts + gathered, earlier_lists=()
    )
    unit.wait = unit.wait.updated(asking=old.wait.asking, answers=old.wait.answers)
    if old.spec is not None and old.effect.state is EffectState.HALF_DONE and not new_key:
        # An idempotent step is safe to repeat only as the same call, so a replay must still come back to it.
        unit.effect, unit.approval = old.effect, old.approval
    work.state.put(unit)
    work.mark_changed(unit)
    if old.spec is None:
        _renew_steps(work, unit)
    elif new_key:
        cuts.keep_all_before(work, unit)
    return unit


def _renew_steps(work: WorkingState, owner: Unit) -> None:
    """Void approvals that were not used. If the owner was undone or is repeated, so are its steps."""
    last = work.last_attempt(owner, Role.MAIN)
    starts_over = last is not None and last.key_epoch != owner.effect.key_epoch
    for step in steps_of(work, owner):
        if starts_over or (step.effect.state is EffectState.NONE and step.approval.approved_digest):
            renew(work, step, new_key=would_repeat(step, work.stage_of(step)))
    if starts_over:
        cuts.keep_only_effects(work, owner)
    else:
        cuts.keep_up_to_last_effect(work, owner)
