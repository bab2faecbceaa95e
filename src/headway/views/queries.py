"""Queries over stored runs, which the command line and the dashboard share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from headway.core.artifacts import Artifact, Blob
from headway.core.errors import UsageError
from headway.core.explain import unit_name
from headway.core.graph import Kind
from headway.core.paths import is_within, path_of
from headway.core.state import Attempt, Run, Unit
from headway.core.status import ArtifactState, Role, RunStatus, StageStatus
from headway.core.suggestions import did_you_mean
from headway.store import Store
from headway.store.artifacts import CHUNK_BYTES
from headway.store.earlier_artifacts import validated_artifacts, with_files
from headway.views.records import RunRecord, StageRecord, status_without_owner

_PAGE = 200
NEVER_STARTED = (RunStatus.MISSED, RunStatus.SKIPPED_OVERLAP)
_UNFINISHED = (RunStatus.RUNNING, RunStatus.WAITING, RunStatus.INTERRUPTED)


class ListedRun(NamedTuple):
    run: Run
    status: RunStatus
    """This is the status to show, which is `INTERRUPTED` if the owner has died."""


def list_runs(
    store: Store,
    *,
    pipeline: str | None = None,
    status: RunStatus | None = None,
    before_number: int | None = None,
) -> Iterator[ListedRun]:
    """Yield runs, newest first. They are read a page at a time, so take only as many as you need."""
    if status in _UNFINISHED:
        for run in sorted(store.runs.unfinished(pipeline), key=lambda run: -run.number):
            if before_number is None or run.number < before_number:
                listed = as_listed(store, run)
                if listed.status is status:
                    yield listed
        return
    while page := store.runs.newest(
        pipeline=pipeline, status=status, before_number=before_number, limit=_PAGE
    ):
        yield from (as_listed(store, run) for run in page)
        before_number = page[-1].number


def as_listed(store: Store, run: Run) -> ListedRun:
    if run.finished_at is not None or store.owners.is_owned(run):
        return ListedRun(run, run.status)
    # An owner also lets go when it finishes, which it may have done since the row was read.
    run = store.runs.find(run.run_id)
    return ListedRun(run, status_without_owner(run))


def needs_an_owner(store: Store, run: Run) -> bool:
    """Return whether the run has no owner, and has something to do or a signal to read."""
    if store.owners.is_owned(run):
        return False
    run = store.runs.find(run.run_id)  # Its owner may have let go since the row was read.
    is_interrupted = status_without_owner(run) is RunStatus.INTERRUPTED
    return is_interrupted or (run.finished_at is None and bool(store.inbox.waiting_for(run)))


def choose_unit(record: RunRecord, stage: str, item: int | None = None) -> StageRecord:
    """Return a stage or one item of it, or raise a `UsageError` that says why there is none."""
    whole = record.stage(stage)
    if item is None:
        return whole
    row = record.state.items.get(stage, {}).get(item)
    if row is not None:
        return StageRecord(record, row)  # A redo may have shortened the list, or an edit removed it.
    if whole.kind is not Kind.FAN_OUT:
        raise UsageError(f'Stage "{stage}" has no for_each, so it has no items. Leave out --item.')
    count = whole.row.fan_out.count
    if count is not None and item >= count:
        raise UsageError(f'Stage "{stage}" has no item {item}. It has {count:,}, counted from 0.')
    raise UsageError(f'Item {item} of stage "{stage}" has not started.')


def choose_artifact(
    record: RunRecord, stage: str, *, item: int | None, partial: bool, attempt: int | None
) -> Artifact:
    """Return the validated artifact, or with `partial` the latest unvalidated. `attempt` picks another."""
    unit = choose_unit(record, stage, item)
    name = f'Stage "{stage}"' if item is None else f'Item {item} of stage "{stage}"'
    command = f"headway artifact {record.run_id} {stage}" + ("" if item is None else f" --item {item}")
    set_aside = [
        tried.row.artifact
        for tried in unit.attempts
        if tried.artifact_state is ArtifactState.PARTIAL_UNVERIFIED
        and attempt in (None, tried.attempt_number)
    ]
    if attempt is None and unit.artifact_state is ArtifactState.PARTIAL_UNVERIFIED:
        set_aside.append(unit.artifact)
    validated = unit.row.validated_artifact
    if partial and set_aside and set_aside[-1]:
        return set_aside[-1]
    if partial:
        source = "" if attempt is None else f" in attempt {attempt}"
        other = f" Its validated output: {command}" if validated else ""
        raise UsageError(f"{name} left no partial output{source}.{other}")
    if validated and attempt is None:
        return validated
    earlier = validated_artifacts(record.state, unit.row)
    if attempt is not None and attempt in earlier:
        return with_files(record.state, record.artifacts, unit.row, attempt, earlier[attempt])
    if attempt is None:
        problem = f"{name} has no validated artifact: it is {unit.status}."
    else:
        problem = f"{name} has no validated artifact from attempt {attempt}."
    if set_aside:
        problem += f" Its partial output: {command} --partial" + (f" --attempt {attempt}" if attempt else "")
    if earlier:
        problem += f"\nThe last that it had: {command} --attempt {max(earlier)}"
    elif item is None and record.state.items.get(stage):
        problem += f"\nRead the items that succeeded with: {command} --item I"
    raise UsageError(problem)


def choose_file(artifact: Artifact, name: str) -> Blob:
    """Return one of the files that the stage left in `HEADWAY_OUT`."""
    files = artifact.files or {}
    if name not in files:
        advice = did_you_mean(name, files) or " List its files with --files."
        raise UsageError(f'The artifact has no file "{name}".{advice}')
    return files[name]


def verified_chunks(record: RunRecord, blob: Blob) -> Iterator[bytes]:
    """Check the blob's digest and then return its chunks, so that no byte of an altered one is ever sent."""
    if blob.size <= CHUNK_BYTES:
        return iter([record.artifacts.read(blob)])
    for _ in record.artifacts.chunks(blob):
        pass
    return record.artifacts.chunks(blob)


def choose_attempts(
    record: RunRecord, stage: str | None = None, *, item: int | None = None, attempt: int | None = None
) -> list[Attempt]:
    """Return the attempts of the run, oldest first, or only those of a stage, an item or one attempt.

    A full name, such as `tickets/reply`, stands for that stage in every row and round.
    """
    if stage is not None:
        if stage not in record.spec.by_name or item is not None:
            choose_unit(record, stage, item if record.finished_at else None)
    elif item is not None:
        raise UsageError("--item needs the name of a stage.")
    chosen = [
        row
        for rows in record.state.attempts.values()
        for row in rows
        if stage is None
        or is_within(row.path, path_of(stage, item))
        or (item is None and is_within(row.stage, stage))
        if attempt is None or (row.number == attempt and row.role is Role.MAIN)
    ]
    if attempt is not None and not chosen and record.finished_at:
        raise UsageError(f"There was no attempt {attempt}. See them with: headway show {record.run_id}")
    return sorted(chosen, key=lambda row: row.started_at)


def attempt_label(attempt: Attempt) -> str:
    """Return a label such as `planner, attempt 2` or `publisher[3], compensate 1`."""
    role = "attempt" if attempt.role is Role.MAIN else attempt.role.value
    return f"{unit_name(attempt)}, {role} {attempt.number}"


def went_wrong(attempt: Attempt) -> bool:
    return attempt.finished_at is not None and attempt.status not in (
        StageStatus.SUCCEEDED,
        StageStatus.WAITING,
    )


def time_used(unit: Unit, now: float) -> tuple[float, float] | None:
    """Return the seconds that a stage has used and those that it may use, or None if it has not started."""
    if unit.started_at is None or unit.deadline_at is None:
        return None
    start = unit.started_at - min(unit.spent, 0.0)  # Time spent waiting for people does not count.
    return (unit.finished_at or unit.wait.since or now) - start, unit.deadline_at - start


def stage_units(record: RunRecord) -> list[Unit]:
    """Return a unit for every stage at the top, in the order written."""
    return [record.state.stages.get(stage.name) or Unit(stage.name) for stage in record.spec.members()]


def last_moment(record: RunRecord, now: float) -> float:
    """Return where the run's timeline ends. For an interrupted run, that is the last thing it recorded."""
    run = record.state.run
    if record.status is not RunStatus.INTERRUPTED:
        return run.finished_at or now
    attempts = (row for rows in record.state.attempts.values() for row in rows)
    return max((row.finished_at or row.started_at for row in attempts), default=run.started_at)
