"""Runs as users see them: read-only views of the journal's rows, and their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core import explain
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.next_steps import next_steps
from headway.core.spec import PipelineSpec
from headway.core.state import WHOLE, Approval, Artifact, Attempt, CallRecord, RunState, Unit, total_cost
from headway.core.status import EXIT_CODES, ArtifactState, Role, RunStatus, StageStatus
from headway.errors import ArtifactError, UsageError
from headway.masking import mask_json
from headway.store.artifacts import RunArtifacts

if TYPE_CHECKING:
    from headway.core.state import Run
    from headway.store import Store

MAX_OUTPUT_BYTES_IN_JSON = 16 * 1024 * 1024
_INSTANT_FIELDS = ("at", "started_at", "finished_at")


def instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float | None) -> str | None:
    return (
        None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")
    )


def _plain(value: Any) -> Any:
    if isinstance(value, _Record):
        return value.to_dict()
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, list):
        return [_plain(member) for member in value]
    if isinstance(value, CallRecord | Approval):
        fields = msgspec.structs.asdict(value).items()
        return {name: iso(field) if name in _INSTANT_FIELDS else field for name, field in fields}
    return value


class _Record:
    FIELDS: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {field: _plain(getattr(self, field)) for field in self.FIELDS}


class _Fallible(_Record):
    _failure: Failure | None

    @property
    def failure_class(self) -> FailureClass | None:
        return None if self._failure is None else self._failure.failure_class

    @property
    def failure_kind(self) -> FailureKind | None:
        return None if self._failure is None else self._failure.kind

    @property
    def error(self) -> str | None:
        return None if self._failure is None else self._failure.message


class AttemptRecord(_Fallible):
    FIELDS = (
        *("attempt_number", "role", "status", "attempt_started_at", "attempt_finished_at"),
        *("attempt_budget_seconds", "remaining_global_seconds", "remaining_stage_seconds"),
        *("reserved_downstream_seconds", "retry_backoff_seconds", "termination_lag_seconds"),
        *("processes_stopped", "failure_class", "failure_kind", "error", "artifact_state", "calls"),
    )

    def __init__(self, row: Attempt) -> None:
        self.row = row
        self._failure = row.failure
        self.attempt_number = row.number
        self.role = row.role
        self.status = row.status
        self.attempt_started_at = instant(row.started_at)
        self.attempt_finished_at = instant(row.finished_at)
        self.attempt_budget_seconds = round(row.limit_at - row.started_at, 6)
        self.remaining_global_seconds = row.remaining_global
        self.remaining_stage_seconds = row.remaining_stage
        self.reserved_downstream_seconds = row.reserved_downstream
        self.retry_backoff_seconds = row.backoff
        self.termination_lag_seconds = row.termination_lag
        self.processes_stopped = row.processes_stopped
        self.calls = list(row.calls)

    @property
    def artifact_state(self) -> ArtifactState:
        if self.row.artifact is None:
            return ArtifactState.NONE
        passed = self.status is StageStatus.SUCCEEDED and self.role in (Role.MAIN, Role.VERIFY)
        return ArtifactState.VALIDATED if passed else ArtifactState.PARTIAL_UNVERIFIED


class StageRecord(_Fallible):
    """A stage, or one item of a fan-out (then `index` is set)."""

    FIELDS = (
        *("status", "artifact_state", "digest", "started_at", "finished_at", "stage_deadline_at"),
        *("failure_class", "failure_kind", "error", "review_digest", "verdicts"),
        *("attempts", "recovery_attempts"),
    )

    def __init__(self, run: RunRecord, row: Unit) -> None:
        self._run = run
        self.row = row
        self._failure = row.failure
        self.name = row.stage
        self.index = None if row.item == WHOLE else row.item
        self.status = row.status
        self.artifact_state = row.artifact_state
        self.artifact: Artifact | None = None if row.artifact_state is ArtifactState.NONE else row.artifact
        self.digest = self.artifact.body.digest if self.artifact else None
        self.started_at = instant(row.started_at)
        self.finished_at = instant(row.finished_at)
        self.stage_deadline_at = instant(row.deadline_at)
        self.review_digest = row.review_digest
        self.verdicts = list(row.verdicts)

    @property
    def attempts(self) -> list[AttemptRecord]:
        return [AttemptRecord(row) for row in self._attempt_rows if row.role is Role.MAIN]

    @property
    def recovery_attempts(self) -> list[AttemptRecord]:
        """Runs of `reset`, `reconcile` and `compensate`."""
        return [AttemptRecord(row) for row in self._attempt_rows if row.role is not Role.MAIN]

    @property
    def items(self) -> list[StageRecord]:
        return list(self.each_item())

    @property
    def output(self) -> Any:
        """The validated artifact, parsed if it is JSON; None without one."""
        if self.artifact is None or self.artifact_state is not ArtifactState.VALIDATED:
            return None
        data = self._run.artifacts.read(self.artifact.body)
        return msgspec.json.decode(data) if self.artifact.format == "json" else data.decode(errors="replace")

    def each_item(self) -> Iterator[StageRecord]:
        """Every item that was started, in order."""
        rows = self._run.state.items.get(self.name, {}) if self.index is None else {}
        for index in sorted(rows):
            if self.row.count is None or index < self.row.count:
                yield StageRecord(self._run, rows[index])

    def to_dict(self, *, items: bool = True) -> dict[str, Any]:
        if self.index is not None:
            return {"index": self.index, **super().to_dict()}
        fields = {**super().to_dict(), "item_count": self.row.count}
        return {**fields, "items": [item.to_dict() for item in self.each_item()]} if items else fields

    @property
    def _attempt_rows(self) -> list[Attempt]:
        return self._run.state.attempts.get((self.row.stage, self.row.item), [])

    def __repr__(self) -> str:
        return f"<Stage {self.name} {self.status}>"


class RunRecord(_Record):
    """A run. While an engine in this process drives it, the record follows along."""

    FIELDS = (
        *("run_id", "pipeline", "status", "key", "slot", "started_at", "finished_at", "global_deadline_at"),
        *("termination_grace_seconds", "cost_usd", "retry_count", "error", "next_steps"),
    )

    def __init__(
        self, state: RunState, spec: PipelineSpec, artifacts: RunArtifacts, owned: bool = True
    ) -> None:
        self.state = state
        self.spec = spec
        self.artifacts = artifacts
        self.run_id = state.run.run_id
        self.pipeline = state.run.pipeline
        self.key = state.run.key
        self._owned = owned

    @classmethod
    def load(cls, store: Store, run: Run | str) -> RunRecord:
        """`run` may be an id, a unique prefix of one, or `last`."""
        if isinstance(run, str):
            run = store.runs.find(run)
        # Asked both before and after: an owner may let go, or take over, while the rows are read.
        owned = run.finished_at is None and store.owners.is_owned(run)
        state = store.runs.load(run)
        owned = owned or state.run.finished_at is not None or store.owners.is_owned(run)
        return cls(state, store.runs.spec(state.run), RunArtifacts(store.db, store.files, state.run), owned)

    @property
    def status(self) -> RunStatus:
        run = self.state.run
        return run.status if self._owned or run.finished_at is not None else RunStatus.INTERRUPTED

    @property
    def exit_code(self) -> int | None:
        return EXIT_CODES.get(self.status)

    @property
    def slot(self) -> datetime | None:
        return instant(self.state.run.slot)

    @property
    def started_at(self) -> datetime:
        return datetime.fromtimestamp(self.state.run.started_at, UTC)

    @property
    def finished_at(self) -> datetime | None:
        return instant(self.state.run.finished_at)

    @property
    def global_deadline_at(self) -> datetime:
        return datetime.fromtimestamp(self.state.run.deadline_at, UTC)

    @property
    def termination_grace_seconds(self) -> float:
        return self.state.run.grace

    @property
    def cost_usd(self) -> float | None:
        return total_cost(self.state)

    @property
    def retry_count(self) -> int:
        return self.state.run.times_retried

    @property
    def error(self) -> str | None:
        """Why the run did not succeed, in a line."""
        return explain.cause(self.state)

    @property
    def next_steps(self) -> list[str]:
        """The exact commands that a person can type next."""
        return next_steps(self.state, self.spec, self.status)

    @cached_property
    def input(self) -> dict[str, Any]:
        return msgspec.json.decode(self.state.input, type=dict[str, Any])

    @property
    def stages(self) -> dict[str, StageRecord]:
        return {stage.name: self.stage(stage.name) for stage in self.spec.stages}

    def stage(self, name: str) -> StageRecord:
        row = self.state.stages.get(name)
        if row is None and all(stage.name != name for stage in self.spec.stages):
            raise UsageError(explain.no_such_stage(name, self.spec))
        return StageRecord(self, row or Unit(name))

    @property
    def output_stage(self) -> StageRecord:
        return self.stage(self.spec.output_stage)

    @property
    def output(self) -> Any:
        """The validated artifact of the last stage that is not `always`."""
        return self.output_stage.output

    def to_dict(self, *, items: bool = True) -> dict[str, Any]:
        """The JSON record. An output that is too large, or harmed, is null: see `headway artifact`."""
        last = self.output_stage
        omitted = last.artifact is not None and last.artifact.body.size > MAX_OUTPUT_BYTES_IN_JSON
        try:
            output = None if omitted else mask_json(last.output)
        except ArtifactError:
            output, omitted = None, True
        return {
            **super().to_dict(),
            "input": mask_json(self.input),
            "output": output,
            "output_omitted": omitted,
            "stages": {name: stage.to_dict(items=items) for name, stage in self.stages.items()},
        }

    def json_chunks(self) -> Iterator[bytes]:
        """`to_dict` as JSON, without ever holding all the items of a fan-out."""
        encode, record = msgspec.json.encode, self.to_dict(items=False)
        stages = record.pop("stages")
        yield encode(record)[:-1] + b',"stages":{'
        for position, (name, fields) in enumerate(stages.items()):
            yield b"," * bool(position) + encode(name) + b":" + encode(fields)[:-1] + b',"items":['
            for index, item in enumerate(self.stage(name).each_item()):
                yield b"," * bool(index) + encode(item.to_dict())
            yield b"]}"
        yield b"}}"

    def __repr__(self) -> str:
        return f"<Run {self.run_id} of {self.pipeline} {self.status}>"
