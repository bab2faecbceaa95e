"""Finds the stage whose artifact is that of its group, or of its run."""

from __future__ import annotations

from headway.core.paths import address, member_path
from headway.core.run_state import RunState
from headway.core.spec import Group, PipelineSpec
from headway.core.status import StageStatus


def output_path(spec: PipelineSpec, state: RunState, group: str = "") -> str:
    """Return the stage that `output` names, or else the last one that is neither `always` nor skipped."""
    name = group and address(group).stage
    action = spec.by_name[name].action if name else None
    if isinstance(action, Group) and action.output is not None:
        return member_path(group, action.output)
    members = spec.members(name)
    candidates = [stage for stage in members if not stage.always] or members
    for stage in reversed(candidates):
        unit = state.get(path := member_path(group, stage.name))
        if unit is None or unit.status is not StageStatus.SKIPPED_CONDITION:
            return path
    return member_path(group, candidates[-1].name)
