"""Checks the names and the nesting of a pipeline's stages, and works out what each of them waits for."""

from __future__ import annotations

from headway.core.errors import PipelineError
from headway.core.paths import STEP_MARK, enclosing, is_index
from headway.core.spec import MAX_DEPTH, MAX_ROUNDS, MAX_STAGES, Group, PipelineSpec, StageSpec
from headway.core.suggestions import did_you_mean


def checked_needs(spec: PipelineSpec) -> dict[str, tuple[str, ...]]:
    """Return each stage's needs within its own group. Its need of an outer stage becomes its group's."""
    if not 1 <= len(spec.stages) <= MAX_STAGES:
        message = f"a pipeline has 1 to {MAX_STAGES:,} stages; this one has {len(spec.stages):,}."
        raise PipelineError(message, key="stages")
    needs: dict[str, dict[str, None]] = {}
    for stage in spec.stages:
        if stage.name in needs:
            raise PipelineError(f'two stages are named "{stage.name}". Rename one.', stage=stage.name)
        _check_nesting(spec, stage)
        needs[stage.name] = {}
    for stage in spec.stages:
        for need in stage.needs:
            needs[_waiter(spec, stage, need)][need] = None
    return {name: tuple(needed) for name, needed in needs.items()}


def _check_nesting(spec: PipelineSpec, stage: StageSpec) -> None:
    name, short = stage.name, stage.short_name
    if name.count("/") > MAX_DEPTH:
        message = f'stage "{name}" is inside more than {MAX_DEPTH} groups, the limit. Nest less deeply.'
        raise PipelineError(message, stage=name)
    if stage.group and (is_index(short) or short.startswith(STEP_MARK)):
        message = f'a stage in a group cannot be named "{short}", which would read as an item or a step.'
        raise PipelineError(f"{message} Start its name with a letter.", stage=name)
    if isinstance(stage.action, Group) and not spec.members(name):
        raise PipelineError(f'group "{name}" has no stages. Give it one.', stage=name, key="stages")
    if stage.loop is not None and not 1 <= stage.loop.rounds <= MAX_ROUNDS:
        message = f'stage "{name}" has {stage.loop.rounds:,} rounds. Give it 1 to {MAX_ROUNDS:,}.'
        raise PipelineError(message, stage=name, key="rounds")


def _waiter(spec: PipelineSpec, stage: StageSpec, need: str) -> str:
    """Return the stage itself, or else the group around it, that is in the same group as `need`."""
    if need not in spec.by_name:
        message = f'stage "{stage.name}" needs "{need}", which does not exist.'
        raise PipelineError(message + did_you_mean(need, spec.by_name), stage=stage.name, key="needs")
    group = spec.by_name[need].group
    for name in (stage.name, *enclosing(stage.name)):
        if spec.by_name[name].group == group:
            return name
    message = f'stage "{stage.name}" needs "{need}", which is inside another group. Need "{group}" instead.'
    raise PipelineError(message, stage=stage.name, key="needs")
