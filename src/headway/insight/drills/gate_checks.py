"""Checks that each stage's gate refuses the first half of a real artifact."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from headway.core.artifacts import Artifact
from headway.core.errors import ArtifactError, UsageError
from headway.core.graph import Graph
from headway.core.program import Program
from headway.core.spec import (
    Call,
    Command,
    FanOut,
    Gate,
    Group,
    InputSpec,
    PipelineSpec,
    RetryPolicy,
    StageSpec,
    Wait,
)
from headway.core.status import ArtifactState, StageStatus
from headway.insight.drills.trials import TrialRunner
from headway.insight.drills.verdicts import Observation
from headway.insight.sources import source_of_history
from headway.store import Store
from headway.store.scopes import Scopes
from headway.views.phrasing import listed
from headway.views.records import RunRecord

_RUNS_SEARCHED = 20
_GATE_SECONDS = 10.0
_AT_ONCE = 4
_REPLAY = 'if [ -d "$1.files" ]; then cp -R "$1.files/." "$HEADWAY_OUT"; fi; head -c "$2" "$1"'


async def check_gates(program: Program, store: Store, runner: TrialRunner) -> list[Observation]:
    """Try each gate. A stage without one is tried too, if another stage reads its output."""
    graph, slots = program.graph, asyncio.Semaphore(_AT_ONCE)
    acting = (stage for stage in program.spec.stages if not isinstance(stage.action, Wait | Group))
    wanted = [stage.name for stage in acting if _is_read(graph, stage) or _has_gate(stage.gate)]
    found = dict(_real_artifacts(program, store, set(wanted)))

    async def check(name: str) -> Observation:
        async with slots:
            return await _GateCheck(program, runner, graph.nodes[name].spec, *found[name]).observation()

    observations = list(await asyncio.gather(*map(check, found)))
    if untried := [name for name in wanted if name not in found]:
        what = f"Not checked: the gates of {listed(untried)}, as history has no output to halve. Run it once."
        observations.append(Observation("no_partial_leak", "pass", what))
    return observations


def _is_read(graph: Graph, stage: StageSpec) -> bool:
    """Return whether a later stage reads its output, which may be as that of its group."""
    if graph.nodes[stage.name].dependents or not stage.group:
        return bool(graph.nodes[stage.name].dependents)
    group = graph.spec.by_name[stage.group]
    assert isinstance(group.action, Group)
    return group.action.output in (None, stage.name) and _is_read(graph, group)


def _has_gate(gate: Gate) -> bool:
    return replace(gate, repairs=0) != Gate()


def _real_artifacts(
    program: Program, store: Store, wanted: set[str]
) -> Iterator[tuple[str, tuple[RunRecord, str, Artifact]]]:
    for run in store.runs.newest(pipeline=program.spec.name, limit=_RUNS_SEARCHED):
        if not wanted:
            return
        if source_of_history(program) not in (None, run.source):
            continue
        record = RunRecord.load(store, run)
        for unit in chain(record.state.stages.values(), *map(record.state.below, record.state.stages)):
            is_own = unit.fan_out.count is None and unit.artifact_state is ArtifactState.VALIDATED
            if unit.stage in wanted and is_own and unit.artifact and unit.artifact.body.size > 1:
                wanted.remove(unit.stage)
                yield unit.stage, (record, unit.path, unit.artifact)


class _GateCheck:
    def __init__(
        self,
        program: Program,
        runner: TrialRunner,
        stage: StageSpec,
        record: RunRecord,
        path: str,
        artifact: Artifact,
    ) -> None:
        self._program, self._runner, self._stage = program, runner, stage
        self._record, self._path, self._artifact = record, path, artifact
        self._scopes = Scopes(program.graph, record.state, record.artifacts, lambda: record.state.input)
        self._folder = Path(tempfile.mkdtemp(dir=runner.root))

    async def observation(self) -> Observation:
        stage, size = self._stage, self._artifact.body.size
        if isinstance(stage.action, Call) and self._artifact.format == "json":
            what = "A value that Python returns arrives whole or not at all."
            return Observation("no_partial_leak", "pass", what)
        try:
            given = [self._replay_stage(name, artifact) for name, artifact in self._inputs()]
            whole = self._replay_stage(stage.short_name, self._artifact)
            status = await self._run_gate(given, whole, size // 2)
            if status is StageStatus.SUCCEEDED:
                cause = (
                    "passes its gate" if _has_gate(stage.gate) else "would be passed on, as it has no gate"
                )
                what = (
                    f"{stage.name}: half of its output in run {self._record.run_id} {cause}. Ask for "
                    "something that only a whole one has: JSON, or a last line."
                )
                return Observation("no_partial_leak", "fail", what)
            # A gate that refuses everything here has shown nothing.
            if (
                status is StageStatus.FAILED
                and await self._run_gate(given, whole, size) is StageStatus.SUCCEEDED
            ):
                return Observation("no_partial_leak", "pass", "Gates refused half of a real artifact.")
            reason = f"it did not pass the whole output of run {self._record.run_id} either."
        except (ArtifactError, UsageError) as error:
            reason = str(error)
        return Observation("no_partial_leak", "unknown", f"The gate of {stage.name} was not judged: {reason}")

    def _inputs(self) -> Iterator[tuple[str, Artifact]]:
        """Yield the artifacts that the stage was handed, since a gate's own code may read them."""
        if self._stage.gate.check is not None:
            for name, stage in self._program.graph.visible(self._stage.name).items():
                if artifact := self._scopes.artifact(self._path, stage, or_withdrawn=True):
                    yield name, artifact

    def _replay_stage(self, name: str, artifact: Artifact) -> StageSpec:
        path = str(self._folder / name)
        files = {f"{path}.files/{relative}": blob for relative, blob in (artifact.files or {}).items()}
        for file, blob in {path: artifact.body, **files}.items():
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            self._record.artifacts.copy_to(blob, file)
        replay = Command(("sh", "-c", _REPLAY, "replay", path, str(artifact.body.size)))
        return StageSpec(
            name, replay, retry=RetryPolicy(attempts=1), gate=Gate(json=artifact.format == "json")
        )

    async def _run_gate(self, given: list[StageSpec], whole: StageSpec, size: int) -> StageStatus:
        stage, real = self._stage, self._program
        assert isinstance(whole.action, Command)
        gated = replace(
            whole,
            action=Command((*whole.action.argv[:-1], str(size))),
            needs=tuple(earlier.name for earlier in given),
            gate=replace(stage.gate, repairs=0),
        )
        if stage.gate.check is not None:
            gated = replace(gated, env=stage.env, cwd=stage.cwd, isolation=stage.isolation)
            if item := real.graph.place(self._path).item:
                gated = replace(gated, fan_out=FanOut(items=(msgspec.json.decode(self._scopes.item(item)),)))
        input = self._scopes.input(self._path)
        inputs, folder = dict.fromkeys(input, InputSpec()), real.spec.folder_of(stage)
        spec = PipelineSpec(real.spec.name, _GATE_SECONDS, (*given, gated), folder, inputs=inputs)
        played = await self._runner.engine.run(Program(spec, real.functions), input)
        return played.state.stages[stage.short_name].status
