"""Turns records into the JSON that `--json` prints and the API returns, with secrets masked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import asdict

from headway.core.errors import ArtifactError
from headway.core.graph import Kind
from headway.views.hidden_secrets import secrets_to_hide

if TYPE_CHECKING:
    from headway.views.records import AttemptRecord, RunRecord, StageRecord

MAX_OUTPUT_BYTES = 16 * 2**20
_RUN_FIELDS = (
    *("run_id", "pipeline", "status", "key", "slot", "started_at", "finished_at", "global_deadline_at"),
    *("termination_grace_seconds", "cost_usd", "retry_count", "revision", "error"),
    *("partial", "lost_items", "warning", "next_steps"),
)
_STAGE_FIELDS = (
    *("status", "artifact_state", "digest", "started_at", "finished_at", "stage_deadline_at"),
    *("failure_class", "failure_kind", "error", "review_digest"),
)
_ATTEMPT_FIELDS = (
    *("attempt_number", "role", "status", "attempt_started_at", "attempt_finished_at"),
    *("attempt_budget_seconds", "remaining_global_seconds", "remaining_stage_seconds"),
    *("reserved_downstream_seconds", "retry_backoff_seconds", "termination_lag_seconds"),
    *("processes_stopped", "failure_class", "failure_kind", "error", "warning", "artifact_state"),
)
_QUESTION_FIELDS = ("path", "name", "status", "arguments", "question", "review_digest")
_INSTANTS_IN_ROWS = ("at", "started_at", "finished_at")


def of_run(run: RunRecord) -> dict[str, Any]:
    logged = run.logged_paths()
    stages = {name: of_stage(stage, logged) for name, stage in run.stages.items()}
    return {**_without_stages(run), "stages": stages}


def of_stage(stage: StageRecord, logged: set[str]) -> dict[str, Any]:
    """`logged` has the paths of the units that have a log, which saves asking the store about each."""
    fields = _without_items(stage, logged)
    if stage.index is not None:
        return {"index": stage.index, **fields}
    items = [of_stage(item, logged) for item in stage.each_item()]
    return {**fields, "item_count": stage.row.fan_out.count, "items": items}


def of_attempt(attempt: AttemptRecord) -> dict[str, Any]:
    return {**_fields(attempt, _ATTEMPT_FIELDS), "calls": list(map(_of_row, attempt.calls))}


def of_instant(at: datetime | float) -> str:
    moment = at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)
    return moment.isoformat(timespec="microseconds")


def run_chunks(run: RunRecord) -> Iterator[bytes]:
    """Yield `of_run` as encoded JSON, without ever holding all the items of a fan-out."""
    logged = run.logged_paths()
    yield encode(_without_stages(run))[:-1] + b',"stages":{'
    for position, (name, stage) in enumerate(run.stages.items()):
        fields = encode({**_without_items(stage, logged), "item_count": stage.row.fan_out.count})
        yield (b"," if position else b"") + encode(name) + b":" + fields[:-1] + b',"items":['
        for index, item in enumerate(stage.each_item()):
            yield (b"," if index else b"") + encode(of_stage(item, logged))
        yield b"]}"
    yield b"}}"


def list_chunks(members: Iterable[Iterable[bytes]]) -> Iterator[bytes]:
    """Yield a JSON list whose members come as chunks of JSON, holding only one member at a time."""
    yield b"["
    for position, member in enumerate(members):
        yield b",\n" if position else b""
        yield from member
    yield b"]\n"


def _without_stages(run: RunRecord) -> dict[str, Any]:
    output, omitted = _output(run)
    fields = _fields(run, _RUN_FIELDS)
    return {
        **fields,
        "input": secrets_to_hide(run.state.run, run.artifacts).mask_json(run.input),
        "waits": [_fields(wait, wait.__struct_fields__) for wait in run.waits],
        "steps_to_decide": [_fields(step, _QUESTION_FIELDS) for step in run.steps_to_decide],
        "output": output,
        "output_omitted": omitted,
    }


def _output(run: RunRecord) -> tuple[Any, bool]:
    """Return the run's output, and whether it was omitted as too large, too deep, damaged or not text."""
    stage = run.output_stage
    if stage.artifact is None or not stage.row.is_validated:
        return None, False
    if stage.artifact.body.size > MAX_OUTPUT_BYTES:
        return None, True
    try:
        output = secrets_to_hide(run.state.run, run.artifacts, stage.artifact).mask_json(stage.output)
    except (ArtifactError, RecursionError):
        return None, True
    return (None, True) if isinstance(output, bytes) else (output, False)


def _without_items(stage: StageRecord, logged: set[str]) -> dict[str, Any]:
    inner: dict[str, Any] = {}
    if (kind := stage.kind) is Kind.GROUP:
        inner["stages"] = {name: of_stage(member, logged) for name, member in stage.stages.items()}
    elif kind is Kind.LOOP:
        inner["rounds"] = [of_stage(each, logged) for each in stage.rounds]
    return {
        **_fields(stage, _STAGE_FIELDS),
        **inner,
        "verdicts": list(map(_of_row, stage.verdicts)),
        "steps": [step.to_dict() for step in stage.steps] if stage.row.path in logged else [],
        "attempts": list(map(of_attempt, stage.attempts)),
        "recovery_attempts": list(map(of_attempt, stage.recovery_attempts)),
    }


def _fields(record: object, names: Iterable[str]) -> dict[str, Any]:
    return {
        name: of_instant(value) if isinstance(value := getattr(record, name), datetime) else value
        for name in names
    }


def _of_row(row: Struct) -> dict[str, Any]:
    return {
        name: of_instant(value) if name in _INSTANTS_IN_ROWS and value is not None else value
        for name, value in asdict(row).items()
    }
