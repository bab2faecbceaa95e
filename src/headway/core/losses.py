"""Finds the work that a run went on without: items of a `best_effort` fan-out, and whole lists of items."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from itertools import groupby, islice
from operator import attrgetter
from shlex import quote
from typing import NamedTuple

from headway.core.failures import FailureKind
from headway.core.nesting import is_batch
from headway.core.paths import address, member_path, path_of
from headway.core.run_state import RunState
from headway.core.spec import Group, PipelineSpec, StageSpec
from headway.core.state import Unit
from headway.core.status import HELD_BACK, StageStatus

NOT_REPEATED = "not_repeated"
"""The kind of loss at an effect that had already happened when a retry made up for lost items."""
IN_CHILD_RUN = "in_child_run"
"""The kind of loss at a stage that started a run which lost items."""
_ITEMS_NAMED = 5
_STAGES_NAMED = 20


class Loss(NamedTuple):
    stage: str
    """This is the stage's path."""
    item: int | None
    """None stands for the whole stage."""
    kind: str


def losses(
    state: RunState, spec: PipelineSpec, among: Container[str] | None = None, group: str = ""
) -> Iterator[Loss]:
    """Yield each loss of the run, or of the group at a path. A `quorum` that was reached lost nothing.

    `state` must hold the rows of all items.
    """
    members = spec.members(group and address(group).stage)
    sources = {stage.fan_out.source for stage in members if stage.fan_out}
    for stage in members:
        whole = state.get(member_path(group, stage.name))
        if whole is None or whole.finished_at is None or (among is not None and stage.name not in among):
            continue
        if whole.is_validated:
            if whole.effect.outdated:
                yield Loss(whole.path, None, NOT_REPEATED)
            yield from _lost_inside(state, spec, whole, stage)
        elif stage.optional and not (whole.discarded or whole.is_complete) and whole.status not in HELD_BACK:
            kind = failure_kind(whole) or "timeout"
            if stage.fan_out or stage.name in sources or kind == FailureKind.SPEND:
                yield Loss(whole.path, None, kind)


def _lost_inside(state: RunState, spec: PipelineSpec, whole: Unit, stage: StageSpec) -> Iterator[Loss]:
    is_group = isinstance(stage.action, Group)
    if not is_group and any(_child_losses(state, whole.path)):
        yield Loss(whole.path, None, IN_CHILD_RUN)
    yield from _lost_items(state, whole, stage)
    if is_group:
        for body in _validated_bodies(state, whole):
            yield from losses(state, spec, group=body.path)


def _validated_bodies(state: RunState, unit: Unit) -> Iterator[Unit]:
    """Yield the unit, or else its innermost validated items and rounds. Packed ones lost nothing."""
    if unit.path in state.inner:
        yield unit
    for _, child in sorted(state.items.get(unit.path, {}).items()):
        if child.is_validated and not (state.packed and child.path in state.packed):
            yield from _validated_bodies(state, child)


def stopped_by_cap(state: RunState, spec: PipelineSpec) -> bool:
    return any(loss.kind == FailureKind.SPEND for loss in losses(state, spec))


def failure_kind(unit: Unit | None) -> str | None:
    """Return why a stage or item gave nothing, or None if it was never tried."""
    if unit is not None and unit.status is StageStatus.CANCELLED:
        return "cancelled"
    if unit is None or unit.failure is None:
        return None
    return "rejected" if unit.failure.rejected else unit.failure.kind.value


def loss_lines(state: RunState, spec: PipelineSpec, preview: Callable[[str, int], str]) -> Iterator[str]:
    """Say what was lost, in a line for each stage. `preview` gives a short text of an item."""
    run, found = state.run, list(losses(state, spec))
    by_stage = groupby(found, attrgetter("stage"))
    for stage, of_stage in islice(by_stage, _STAGES_NAMED):
        items = []
        for _, item, kind in of_stage:
            if item is not None:
                items.append((item, kind))
            elif kind == IN_CHILD_RUN:
                yield from islice(_child_losses(state, stage), _ITEMS_NAMED)
            elif kind == NOT_REPEATED:
                yield (
                    f"{stage} had already happened without the items that a retry made up for, and was not "
                    f"repeated. To repeat it: headway retry {run.run_id} --from {quote(stage)} "
                    f"--revision {run.revision} --repeat-effects"
                )
            else:
                yield f"The run went on without {stage} ({kind}), which is optional."
        if items:
            named = ", ".join(f"[{i}] {preview(stage, i)} ({kind})" for i, kind in items[:_ITEMS_NAMED])
            more = f", and {len(items) - _ITEMS_NAMED:,} more" if len(items) > _ITEMS_NAMED else ""
            count = state.unit(stage).fan_out.count
            yield f"{stage} lost {len(items):,} of {count:,} items: {named}{more}."
    if others := sum(1 for _ in by_stage):
        yield f"{others:,} more stages lost work. See: headway show {run.run_id} --json"
    if any(loss.item is not None and is_batch(state.unit(loss.stage).spec_in(spec)) for loss in found):
        yield f"To run only the lost items again: headway retry {run.run_id} --failed-items"
    if capped := next((loss for loss in found if loss.kind == FailureKind.SPEND), None):
        unit = state.unit(path_of(capped.stage, capped.item))
        reason = " ".join(unit.failure.message.split()) if unit.failure else ""
        yield f"A spend cap stopped {capped.stage}. Raise it, and a retry does what is missing. {reason}"


def _child_losses(state: RunState, stage: str) -> Iterator[str]:
    for unit in (state.unit(stage), *state.items.get(stage, {}).values()):
        if unit.artifact is not None:
            yield from unit.artifact.child_losses


def _lost_items(state: RunState, whole: Unit, stage: StageSpec) -> Iterator[Loss]:
    if stage.fan_out is not None and stage.fan_out.strategy == "best_effort":
        items = state.items.get(whole.path, {})
        for index in range(whole.fan_out.count or 0):
            unit = items.get(index)
            if unit is None or not (unit.discarded or unit.is_complete):
                yield Loss(whole.path, index, failure_kind(unit) or "timeout")
