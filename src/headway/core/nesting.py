"""Says what lies around a stage in a pipeline's spec: its groups, and the fan-out and loop that it is in."""

from __future__ import annotations

from collections.abc import Iterator

from headway.core.spec import Group, PipelineSpec, StageSpec


def around(spec: PipelineSpec, stage: StageSpec) -> Iterator[StageSpec]:
    """Yield the stage, and then each group around it, innermost first."""
    yield stage
    while stage.group:
        yield (stage := spec.by_name[stage.group])


def in_sight(spec: PipelineSpec, stage: StageSpec) -> Iterator[StageSpec]:
    """Yield those of `around` that were written in the same pipeline as the stage."""
    for each in around(spec, stage):
        if each.used and each is not stage:
            return
        yield each


def batch_of(spec: PipelineSpec, stage: StageSpec) -> StageSpec | None:
    """Return the stage whose `for_each` gives this one its `item`."""
    return next((each for each in in_sight(spec, stage) if each.fan_out), None)


def loop_of(spec: PipelineSpec, stage: StageSpec) -> StageSpec | None:
    """Return the stage whose `until` gives this one its `previous`."""
    return next((each for each in in_sight(spec, stage) if each.loop), None)


def is_used(spec: PipelineSpec, stage: StageSpec) -> bool:
    """Return whether the stage came with `uses`, from another pipeline."""
    return bool(stage.group) and any(each.used for each in around(spec, spec.by_name[stage.group]))


def is_in_rows(spec: PipelineSpec, stage: StageSpec) -> bool:
    """Return whether a group around the stage has a `for_each`, so that the stage runs once in each row."""
    return bool(stage.group) and any(each.fan_out for each in around(spec, spec.by_name[stage.group]))


def is_batch(stage: StageSpec) -> bool:
    """Return whether the stage takes the rows of a file, or takes its items through a group."""
    return stage.fan_out is not None and (stage.fan_out.file or isinstance(stage.action, Group))
