"""Takes each unit's next step, at any depth. A stage starts when those that it needs have ended."""

from __future__ import annotations

from collections import deque

from headway.core import waits
from headway.core.coordinator import approval, attempts, conditions, steps
from headway.core.coordinator.endings import record_failure
from headway.core.coordinator.fan_out import FanOutProgress, has_items_to_start
from headway.core.coordinator.groups import GroupProgress
from headway.core.coordinator.loops import LoopProgress
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import CountItems
from headway.core.graph import Kind, Node
from headway.core.paths import address, member_path
from headway.core.spec import HUMAN
from headway.core.state import Unit
from headway.core.status import BUSY, StageStatus

_NOT_STARTED = (StageStatus.PENDING, StageStatus.WAITING)
_Progress = GroupProgress | FanOutProgress | LoopProgress


class Flow:
    """Each busy unit that holds others has a progress, which is built from the rows when it is needed."""

    def __init__(self, work: WorkingState) -> None:
        self._work = work
        self._progress: dict[str, _Progress] = {}
        self._ready: deque[str] = deque()
        self._run = GroupProgress(work, None, self._ready)
        self._saw_halt = (False, False)

    def is_done(self) -> bool:
        return self._run.is_done()

    def restart(self, group: str = "") -> None:
        """Walk a group, or by default the run, from its first stages again, past whatever has ended."""
        if group:
            self.reconsider(self._work.state.unit(group))
        else:
            self._run = GroupProgress(self._work, None, self._ready)

    def reconsider(self, unit: Unit) -> None:
        """Go on with a unit whose row, or the rows inside it, changed behind its progress."""
        self._progress.pop(unit.path, None)
        if unit.finished_at is None:
            self.advance(unit)

    def drain(self) -> None:
        """Do all that can be done now. Ends come first, so that no effect starts after a failure."""
        work = self._work
        while True:
            if work.just_ended:
                self._ended(work.just_ended.popleft())
            elif work.just_decided:
                for unit in work.busy_inside(work.just_decided.popleft()):
                    self._wake(unit)
            elif self._saw_halt != (halt := (work.run.ending is not None, bool(work.doubts))):
                self._saw_halt = halt
                self.wake_all()
            elif work.to_advance:
                self._wake(work.to_advance.popleft())
            elif self._ready:
                self.advance(work.unit_at(self._ready.popleft()))
            else:
                return

    def wake_all(self) -> None:
        for unit in list(self._work.busy.values()):
            self._wake(unit)

    def _wake(self, unit: Unit) -> None:
        if unit.status in BUSY or unit.spec is not None:
            self.advance(unit)

    def advance(self, unit: Unit) -> None:
        """Take the unit's next step, if one is due. Call this at any time, on any unit."""
        work = self._work
        if unit.spec is not None:
            return steps.advance(work, unit)
        if unit.status in BUSY and not waits.needs_verdict(unit):
            if work.kind(unit) is Kind.ACTION:
                return attempts.advance(work, unit)
            return self._progress_of(unit).advance()
        holder = self._holder_of(unit)
        if holder is None:
            return
        if not isinstance(holder, GroupProgress):
            holder.advance()
        elif unit.status not in _NOT_STARTED:
            holder.child_ended(unit)
            holder.advance()
        elif holder.is_ready(unit) and unit.path not in work.live:
            self._start_if_allowed(unit, is_blocked=unit.stage in holder.blocked)

    def evaluated(self, unit: Unit, holds: bool) -> None:
        work = self._work
        unit.condition = holds
        work.mark_changed(unit)
        if unit.status is StageStatus.PENDING and not holds:
            work.end(unit, StageStatus.SKIPPED_CONDITION)
        elif work.graph.is_item(unit.path):
            self._begin(unit)
        else:
            self.advance(unit)

    def _holder_of(self, unit: Unit) -> _Progress | None:
        """Return the progress of the unit's parent, unless that has ended or the unit is a step."""
        at = address(unit.path)
        if not at.parent:
            return self._run
        parent = None if at.is_step else self._work.busy.get(at.parent)
        return None if parent is None else self._progress_of(parent)

    def _progress_of(self, unit: Unit) -> _Progress:
        if (progress := self._progress.get(unit.path)) is None:
            work, stage, kind = self._work, self._work.stage_of(unit), self._work.kind(unit)
            if kind is Kind.FAN_OUT and stage.fan_out:
                progress = FanOutProgress(work, unit, stage.fan_out, self._begin)
            elif kind is Kind.LOOP and stage.loop:
                progress = LoopProgress(work, unit, stage.loop, self._begin)
            else:
                progress = GroupProgress(work, unit, self._ready)
            self._progress[unit.path] = progress
        return progress

    def _ended(self, unit: Unit) -> None:
        if unit.spec is not None:
            return steps.ended(self._work, unit)
        if unit.path in self._work.state.inner:
            steps.owner_ended(self._work, unit)
        self._progress.pop(unit.path, None)
        record_failure(self._work, unit, unit.status)
        if (holder := self._holder_of(unit)) is not None:
            holder.child_ended(unit)
            holder.advance()

    def _start_if_allowed(self, unit: Unit, *, is_blocked: bool) -> None:
        work, node = self._work, self._work.nodes[unit.stage]
        stage = node.spec
        if unit.path in work.looking_up:
            return
        if is_blocked and not stage.always and not work.run.cancels:
            work.end(unit, StageStatus.SKIPPED_DEPENDENCY)
        elif work.forbids_attempt(unit, stage):
            work.end(unit, StageStatus.CANCELLED)
        elif conditions.is_undecided(work, unit):
            conditions.evaluate(work, unit, "when")
        elif stage.approver is not None and unit.approval.approved_digest is None:
            self._seek_approval(unit, node, stage.approver)
        else:
            self._start_stage(unit, node)

    def _seek_approval(self, unit: Unit, node: Node, approver: str) -> None:
        """A person is asked about a fan-out only once it is known that an item would start."""
        work, fan_out = self._work, node.spec.fan_out
        if fan_out is None or approver != HUMAN or unit.status is StageStatus.WAITING:
            approval.request(work, unit, approver)
        elif unit.fan_out.count is None:
            unit.input_bytes = self._input_bytes(unit, node)
            work.mark_changed(unit)
            work.look_up(CountItems(unit.path))
        elif has_items_to_start(work, unit, fan_out):
            approval.request(work, unit, approver)
        else:
            self._start_stage(unit, node)

    def _input_bytes(self, unit: Unit, node: Node) -> int:
        """Return the size of what the stage needs, added to that of what its group was given."""
        state, group = self._work.state, address(unit.path).group
        size = state.unit(address(group).whole).input_bytes if group else state.run.input_bytes
        given = (state.unit(member_path(group, need)).validated_artifact for need in node.needs)
        return size + sum(artifact.size for artifact in given if artifact)

    def _start_stage(self, unit: Unit, node: Node) -> None:
        work = self._work
        if work.paused:
            return
        if unit.deadline_at is None:
            unit.input_bytes = self._input_bytes(unit, node)
            work.start_clock(unit)
        self._run_body(unit)

    def _begin(self, unit: Unit) -> None:
        """Start an item or a round, which has the time that is left to its stage."""
        work = self._work
        if work.state.packed is not None:
            work.state.packed.unpack(unit.path)
        unit.started_at = work.now if unit.started_at is None else unit.started_at
        unit.deadline_at = work.whole_of(unit).deadline_at
        work.mark_changed(unit)
        if conditions.is_undecided(work, unit):
            conditions.evaluate(work, unit, "when")
        else:
            self._run_body(unit)

    def _run_body(self, unit: Unit) -> None:
        work = self._work
        if work.kind(unit) is Kind.ACTION:
            attempts.advance(work, unit)
        else:
            work.move(unit, StageStatus.RUNNING)
            self._progress_of(unit).advance()
