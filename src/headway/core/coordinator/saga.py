"""Compensates effects once every stage has ended, one at a time and newest first, and then ends the run."""

from __future__ import annotations

from collections import defaultdict

from headway.core.coordinator import attempts, cuts
from headway.core.coordinator.working_state import WorkingState
from headway.core.graph import Kind
from headway.core.paths import enclosing
from headway.core.state import Unit
from headway.core.status import ArtifactState, EffectState, Role, RunStatus, StageStatus

_UNDONE = (StageStatus.COMPENSATED, StageStatus.COMPENSATION_FAILED)


class Saga:
    def __init__(self, work: WorkingState) -> None:
        self._work = work
        self._due: list[Unit] | None = None
        self._ending: RunStatus | None = None

    def advance(self) -> RunStatus | None:
        """Start the next compensation, or return the run's last status. Call this only when nothing runs."""
        work = self._work
        if work.doubts:
            return RunStatus.NEEDS_ATTENTION
        if self._due is None or self._ending is not work.run.ending:
            self._end_if_incomplete()
            self._ending = work.run.ending
            self._unpack_due_effects()
            self._due = sorted(filter(self._is_due, self._effects()), key=lambda unit: unit.effect.completion)
        while self._due and not self._is_due(self._due[-1]):
            self._due.pop()
        if self._due:
            if work.only_closing:
                return RunStatus.NEEDS_ATTENTION
            self._compensate(self._due[-1])
            return None
        self._update_holders()
        if work.run.unconfirmed or any(u.status is StageStatus.COMPENSATION_FAILED for u in self._effects()):
            return RunStatus.NEEDS_ATTENTION
        return work.run.ending or RunStatus.SUCCEEDED

    def _end_if_incomplete(self) -> None:
        """Fail the run if a required stage has no result, as can happen when an ownerless run was closed."""
        for name, node in self._work.graph.members().items():
            unit = self._work.state.stages[name]
            if not (node.spec.optional or unit.is_complete or unit.discarded):
                return self._work.record_ending(RunStatus.FAILED, name)

    def _unpack_due_effects(self) -> None:
        work = self._work
        if (packed := work.state.packed) is None:
            return
        for unit in packed.effects():
            if _is_compensable(work, unit) and not work.is_final(unit) and self._is_due(unit):
                packed.unpack(unit.path)

    def _effects(self) -> list[Unit]:
        work = self._work
        acted = (u for u in work.state.units() if u.effect.state is not EffectState.NONE)
        return [u for u in acted if _is_compensable(work, u) and not work.is_final(u)]

    def _is_due(self, unit: Unit) -> bool:
        if unit.status is StageStatus.COMPENSATION_FAILED or unit.effect.state is EffectState.NONE:
            return False
        if unit.effect.state is EffectState.DONE:
            return self._work.run.ending is not None or self._is_part_of_a_failure(unit)
        effect = self._work.stage_of(unit).effect
        return unit.effect.state is EffectState.DOUBT or (effect is not None and effect.compensate_in_doubt)

    def _is_part_of_a_failure(self, unit: Unit) -> bool:
        """Return whether the effect, or a row, group or loop around it, failed in a run that goes on."""
        holders = (each for each in self._work.around(unit) if self._work.kind(each) is not Kind.FAN_OUT)
        return unit.status is not StageStatus.SUCCEEDED or not all(each.was_validated for each in holders)

    def _compensate(self, unit: Unit) -> None:
        work = self._work
        if unit.status is not StageStatus.COMPENSATING:
            work.move(unit, StageStatus.COMPENSATING)
        # Undoing a request that has yet to land would undo nothing.
        not_before = max(unit.wake_at or 0.0, unit.effect.settles_at or 0.0)
        if not_before > work.now:
            return work.sleep(unit, not_before)
        work.decision.sync = True  # A power cut must not forget the ending once an effect is being undone.
        attempts.start_recovery(work, unit, Role.COMPENSATE)

    def _update_holders(self) -> None:
        """Give each fan-out, loop and group the status that compensating the units inside it calls for."""
        work, inside = self._work, defaultdict[str, set[StageStatus]](set)
        for unit in work.state.units():
            if unit.status in _UNDONE and _is_compensable(work, unit) and work.kind(unit) is Kind.ACTION:
                for path in enclosing(unit.path):
                    inside[path].add(unit.status)
        for path, statuses in inside.items():
            holder = work.state.unit(path)
            if work.stage_of(holder).effect is not None and work.kind(holder) is Kind.ACTION:
                continue  # Its status is about its own effect.
            if StageStatus.COMPENSATION_FAILED in statuses:
                work.move(holder, StageStatus.COMPENSATION_FAILED)
            elif holder.status is StageStatus.COMPENSATION_FAILED or (
                holder.status is StageStatus.SUCCEEDED and holder.discarded
            ):
                work.move(holder, StageStatus.SUCCEEDED if holder.is_validated else StageStatus.COMPENSATED)


def _is_compensable(work: WorkingState, unit: Unit) -> bool:
    effect = work.stage_of(unit).effect if unit.stage in work.nodes else None
    return effect is not None and effect.compensate is not None


def mark_compensated(work: WorkingState, unit: Unit) -> None:
    for each in (unit, *work.around(unit)):
        if not each.is_validated:
            break
        _discard(work, each)
        if each.index is None and each.spec is None:
            for name in sorted(work.graph.descendants(each.stage)):
                _discard(work, work.seen_from(each, name))
    if unit.spec is not None:
        cuts.keep_all_before(work, unit)
    next_epoch = unit.effect.key_epoch + 1
    unit.effect = unit.effect.updated(state=EffectState.NONE, settles_at=None, key_epoch=next_epoch)
    if unit.failure is not None and work.last_attempt(unit, Role.COMPENSATE, skip=1):
        own = work.last_attempt(unit, Role.MAIN)
        unit.failure = own.failure if own else None  # An earlier compensation's failure is now stale.
    work.move(unit, StageStatus.COMPENSATED)


def _discard(work: WorkingState, unit: Unit) -> None:
    if unit.is_validated and not work.is_final(unit):
        unit.artifact_state, unit.discarded = ArtifactState.NONE, True
        work.mark_changed(unit)
