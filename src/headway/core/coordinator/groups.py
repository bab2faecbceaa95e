"""Follows the stages of one group, in one row or round. The run itself is the outermost group."""

from __future__ import annotations

from collections import deque

from headway.core.coordinator.endings import blocks_dependents, record_failure
from headway.core.coordinator.working_state import WorkingState
from headway.core.outputs import output_path
from headway.core.paths import member_path
from headway.core.state import Unit
from headway.core.status import HELD_BACK, StageStatus


class GroupProgress:
    """A stage is *ready* when all that it needs are passed, and *passed* when it is ready and has ended.

    It walks from the first stages, past whatever has ended, and puts the path of each ready one in `ready`.
    """

    def __init__(self, work: WorkingState, group: Unit | None, ready: deque[str]) -> None:
        self._work = work
        self._group = group
        self._path = "" if group is None else group.path
        self._nodes = work.graph.members("" if group is None else group.stage)
        self._ready = ready
        self._unmet = {name: len(node.needs) for name, node in self._nodes.items()}
        self._passed: set[str] = set()
        self.blocked: set[str] = set()
        ready.extend(member_path(self._path, name) for name, count in self._unmet.items() if not count)

    def is_done(self) -> bool:
        return len(self._passed) == len(self._nodes)

    def is_ready(self, unit: Unit) -> bool:
        return not self._unmet[unit.stage]

    def child_ended(self, unit: Unit) -> None:
        name = unit.stage
        if name in self._passed or self._unmet[name]:
            return
        self._passed.add(name)
        node = self._nodes[name]
        blocks = name in self.blocked or blocks_dependents(self._work, unit, node.spec)
        for dependent in node.dependents:
            if blocks:
                self.blocked.add(dependent)
            self._unmet[dependent] -= 1
            if not self._unmet[dependent]:
                self._ready.append(member_path(self._path, dependent))

    def advance(self) -> None:
        """End the group if all of its stages are passed."""
        work, group = self._work, self._group
        if group is None or not self.is_done():
            return
        members = list(work.members_of(group.path).values())
        if (status := self._failure(group, members)) is not None:
            return work.end(group, status)
        output = work.state.unit(output_path(work.graph.spec, work.state, group.path))
        work.succeed(group, output.validated_artifact)

    def _failure(self, group: Unit, members: list[Unit]) -> StageStatus | None:
        work = self._work
        lacking = [member for member in members if not member.is_complete]
        for member in lacking:
            record_failure(work, member, member.status)
        if any(map(work.is_in_doubt, lacking)):
            return StageStatus.IN_DOUBT
        if group.pending_status is not None:
            return group.pending_status
        if any(member.status in HELD_BACK for member in lacking):
            return StageStatus.CANCELLED
        return None if all(work.stage_of(member).optional for member in lacking) else StageStatus.FAILED
