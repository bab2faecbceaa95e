"""The artifacts that a stage or item has had, which outlast a redo, a retry and a compensation."""

from __future__ import annotations

import msgspec

from headway.core.artifacts import Artifact, Blob
from headway.core.run_state import RunState
from headway.core.state import Unit
from headway.core.status import Role
from headway.store.artifacts import RunArtifacts


class _Result(msgspec.Struct, gc=False):
    index: int


class _Gathered(msgspec.Struct):
    results: list[_Result]


def validated_artifacts(state: RunState, unit: Unit) -> dict[int, Artifact]:
    """Return them by attempt number. A fan-out counts the times that it gathered its items.

    A fan-out's earlier artifacts lack their files, which `with_files` adds.
    """
    found, number = {}, 0
    for attempt in state.attempts.get(unit.path, ()):
        number = attempt.number if attempt.role is Role.MAIN else number
        if attempt.artifact is not None and attempt.passed_gate:
            found[number] = attempt.artifact
    kept = [*unit.fan_out.earlier_artifacts, *filter(None, [unit.artifact])]
    by_fingerprint = {artifact.fingerprint: artifact for artifact in kept}
    for nth, (fingerprint, _) in enumerate(unit.fan_out.gathered, number + 1):
        if fingerprint in by_fingerprint:
            found[nth] = by_fingerprint[fingerprint]
    return found


def with_files(
    state: RunState, artifacts: RunArtifacts, unit: Unit, number: int, found: Artifact
) -> Artifact:
    """Give a fan-out's artifact the files that its items had when it was gathered."""
    nth = number - len(state.main_attempts(unit.path))
    if nth < 1:
        return found
    _, gathered_at = unit.fan_out.gathered[nth - 1]
    by_item: dict[int, dict[str, Blob]] = {}
    for index, item in state.items.get(unit.path, {}).items():
        for attempt in state.attempts.get(item.path, ()):
            if attempt.artifact and attempt.passed_gate and (attempt.finished_at or 0.0) <= gathered_at:
                by_item[index] = attempt.artifact.files or {}
    files: dict[str, Blob] = {}
    if any(by_item.values()):
        for result in msgspec.json.decode(artifacts.read(found.body), type=_Gathered).results:
            files |= {f"{result.index}/{path}": blob for path, blob in by_item[result.index].items()}
    return msgspec.structs.replace(found, files=files or None)
