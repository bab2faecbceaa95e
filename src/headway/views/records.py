"""Records are the read-only views through which users see a run's rows. `record_json` gives their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core import explain
from headway.core.artifacts import Artifact
from headway.core.calls import for_the_journal
from headway.core.errors import UsageError
from headway.core.failures import Failure
from headway.core.graph import Graph, Kind, kind_at, kinds_of
from headway.core.losses import loss_lines, losses
from headway.core.next_steps import next_steps
from headway.core.outputs import output_path
from headway.core.paths import address, member_path
from headway.core.run_state import RunState, total_cost
from headway.core.spec import PipelineSpec
from headway.core.state import Attempt, CallRecord, Run, Unit
from headway.core.status import EXIT_CODES, ArtifactState, Role, RunStatus
from headway.core.waits import needs_answer
from headway.runtime.clock import active_clock
from headway.store.artifacts import RunArtifacts
from headway.store.log.rows import LogRows
from headway.views import effect_steps, record_json
from headway.views.item_rows import ItemValues, item_rows
from headway.views.spend_notes import attempt_warnings
from headway.views.waits import WaitRecord, wait_record

if TYPE_CHECKING:
    from headway.store import Store
    from headway.views.log_records import StepRecord

_INPUT = msgspec.json.Decoder(dict[str, Any])


def instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def iso(seconds: float | None) -> str | None:
    return None if seconds is None else record_json.of_instant(seconds)


def status_without_owner(run: Run) -> RunStatus:
    needs_none = run.finished_at is not None or run.is_idle(active_clock.get().wall())
    return run.status if needs_none else RunStatus.INTERRUPTED


class _Fallible:
    def __init__(self, failure: Failure | None) -> None:
        self.failure_class = failure.failure_class if failure else None
        self.failure_kind = failure.kind if failure else None
        self.error = failure.message if failure else None


class AttemptRecord(_Fallible):
    def __init__(self, run: RunRecord, row: Attempt) -> None:
        super().__init__(row.failure)
        self._run = run
        self.row = row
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
        self.warning = row.warning
        self.processes_stopped = row.processes_stopped

    @cached_property
    def calls(self) -> list[CallRecord]:
        return list(self.row.calls or self._run.live_calls(self.row))

    @property
    def steps(self) -> list[StepRecord]:
        """Its steps and model calls, in the order in which they ended."""
        from headway.views.log_records import steps_of

        # A process commits its notes of replays in batches, so the log's own order is not enough.
        return sorted(steps_of(self._run, self.row), key=lambda step: step.row.finished_at)

    @property
    def artifact_state(self) -> ArtifactState:
        if self.row.artifact is None:
            return ArtifactState.NONE
        return ArtifactState.VALIDATED if self.row.passed_gate else ArtifactState.PARTIAL_UNVERIFIED

    def to_dict(self) -> dict[str, Any]:
        """Return what `headway show --json` prints."""
        return record_json.of_attempt(self)


class StageRecord(_Fallible):
    """A stage, or one item of a fan-out or round of a loop (then `index` is set)."""

    def __init__(self, run: RunRecord, row: Unit) -> None:
        super().__init__(row.failure)
        self._run = run
        self.row = row
        self.path = row.path
        self.name = row.spec.name if row.spec else row.stage.rpartition("/")[2]
        self.index = row.index
        self.status = row.status
        self.artifact_state = row.artifact_state
        self.artifact: Artifact | None = None if row.artifact_state is ArtifactState.NONE else row.artifact
        self.digest = self.artifact.body.digest if self.artifact else None
        self.started_at = instant(row.started_at)
        self.finished_at = instant(row.finished_at)
        self.stage_deadline_at = instant(row.deadline_at)
        self.review_digest = row.approval.review_digest
        self.verdicts = list(row.approval.verdicts)

    @property
    def attempts(self) -> list[AttemptRecord]:
        return [AttemptRecord(self._run, row) for row in self._run.state.main_attempts(self.row.path)]

    @property
    def recovery_attempts(self) -> list[AttemptRecord]:
        """The attempts of the stage's `reset`, `reconcile` and `compensate`."""
        rows = self._run.state.attempts.get(self.row.path, ())
        return [AttemptRecord(self._run, row) for row in rows if row.role is not Role.MAIN]

    @property
    def steps(self) -> list[StepRecord]:
        """The steps and model calls of its last attempt that made or replayed any."""
        return next(filter(None, (attempt.steps for attempt in reversed(self.attempts))), [])

    @property
    def arguments(self) -> Any:
        """The arguments of an effect step, by name."""
        return effect_steps.arguments_of(self._run, self.row)

    @property
    def question(self) -> str | None:
        """What a person is asked about an effect step that waits, is held or is in doubt."""
        return effect_steps.question_about(self._run, self.row)

    @property
    def items(self) -> list[StageRecord]:
        return list(self.each_item())

    @property
    def output(self) -> Any:
        """The validated artifact: parsed if it is JSON, else text, or bytes if it is not UTF-8."""
        return self._run.read_output(self.row)

    @property
    def kind(self) -> Kind | None:
        """What it holds, or None if the pipeline no longer has its stage."""
        stage = self._run.spec.by_name.get(self.row.stage)
        return None if stage is None else kind_at(self.path, kinds_of(stage))

    @property
    def stages(self) -> dict[str, StageRecord]:
        """The stages of a group. With `for_each` or `until`, each item or round has its own."""
        members = self._run.spec.members(self.row.stage) if self.kind is Kind.GROUP else []
        paths = {stage.short_name: member_path(self.path, stage.name) for stage in members}
        return {name: StageRecord(self._run, self._run.state.get(p) or Unit(p)) for name, p in paths.items()}

    @property
    def rounds(self) -> list[StageRecord]:
        """The rounds of a loop that have started, in order."""
        rows = self._run.state.items.get(self.path, {}) if self.kind is Kind.LOOP else {}
        return [StageRecord(self._run, rows[n]) for n in sorted(rows) if rows[n].started_at is not None]

    def each_item(self) -> Iterator[StageRecord]:
        """Yield every item that was started, in order."""
        rows = {} if self.kind is Kind.LOOP else self._run.state.items.get(self.path, {})
        for index in sorted(rows):
            if self.row.fan_out.count is None or index < self.row.fan_out.count:
                yield StageRecord(self._run, rows[index])

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield a fan-out's items, each as `index`, `status`, `item`, `output`, `kind` and `error`."""
        return item_rows(self._run, self.path)

    def to_dict(self) -> dict[str, Any]:
        return record_json.of_stage(self, self._run.logged_paths())

    def __repr__(self) -> str:
        return f"<Stage {self.path} {self.status}>"


class RunRecord:
    """A run. While an engine in this process drives it, the record follows along."""

    def __init__(
        self, state: RunState, spec: PipelineSpec, artifacts: RunArtifacts, owned: bool = True
    ) -> None:
        self.state = state
        self.spec = spec
        self.artifacts = artifacts
        self.run_id = state.run.run_id
        self.pipeline = state.run.pipeline
        self.key = state.run.key
        self.slot = instant(state.run.slot)
        self.started_at = datetime.fromtimestamp(state.run.started_at, UTC)
        self._owned = owned

    @classmethod
    def load(cls, store: Store, run: Run | str) -> RunRecord:
        """Read a run from the store. `run` may be an id, a unique prefix of one, or `last`."""
        if isinstance(run, str):
            run = store.runs.find(run)
        # Ownership is checked before and after, since it may change while the rows are read.
        owned = run.finished_at is None and store.owners.is_owned(run)
        state = store.runs.load(run)
        owned = owned or state.run.finished_at is not None or store.owners.is_owned(run)
        return cls(state, store.runs.spec(state.run), RunArtifacts(store.db, store.files, state.run), owned)

    @property
    def status(self) -> RunStatus:
        run = self.state.run
        return run.status if self._owned else status_without_owner(run)

    @property
    def exit_code(self) -> int | None:
        return EXIT_CODES.get(self.status)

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
        latest = (attempts[-1] for attempts in self.state.unpacked_attempts().values() if attempts)
        return total_cost(self.state, [call for attempt in latest for call in self.live_calls(attempt)])

    def live_calls(self, attempt: Attempt) -> tuple[CallRecord, ...]:
        """Return the calls that an attempt has logged so far. Once it has ended, its own row has them."""
        if attempt.finished_at is not None or attempt.calls:
            return ()
        number = self.state.run.number
        return for_the_journal(self.log.calls(number, attempt.path, attempt.role, attempt.number))

    @property
    def log(self) -> LogRows:
        return LogRows(self.artifacts.db)

    def logged_paths(self) -> set[str]:
        return self.log.paths(self.state.run.number)

    @property
    def retry_count(self) -> int:
        return self.state.run.times_retried

    @property
    def revision(self) -> int:
        """This rises each time that the run goes on after an end. `retry` can be bound to it."""
        return self.state.run.revision

    @property
    def error(self) -> str | None:
        """Why the run did not succeed, and what it left undone."""
        if (cause := explain.cause(self.state)) is None:
            return None
        from headway.views.omissions import omissions

        return "\n".join([cause, *omissions(self.state, self.spec)])

    @property
    def partial(self) -> bool:
        """Whether the run went on without some of its items, at whichever stage."""
        return next(losses(self.state, self.spec), None) is not None

    @property
    def lost_items(self) -> list[dict[str, Any]]:
        """The `stage`, `index`, masked `item` and `kind` of each. With no `index`, a whole stage was lost."""
        values = ItemValues(self)
        return [
            {"stage": stage, "index": index, "item": values.masked(stage, index), "kind": kind}
            for stage, index, kind in losses(self.state, self.spec)
        ]

    @property
    def warning(self) -> str | None:
        """A description of what was lost or refused, or None if nothing was."""
        lost = loss_lines(self.state, self.spec, ItemValues(self).preview)
        return "\n".join([*lost, *attempt_warnings(self.state)]) or None

    @property
    def next_steps(self) -> list[str]:
        """The exact commands that a person can type next."""
        return next_steps(self.state, self.spec, self.status)

    @property
    def has_effect_running(self) -> bool:
        """Whether an effect's stage or step has an attempt under way, which a stop would leave in doubt."""
        latest = (attempts[-1] for attempts in self.state.unpacked_attempts().values() if attempts)
        running = (self.state.unit(attempt.path) for attempt in latest if attempt.finished_at is None)
        return any(unit.spec_in(self.spec).effect is not None for unit in running)

    @property
    def waits(self) -> list[WaitRecord]:
        """The questions that are waiting for an answer."""
        if self.state.run.status is not RunStatus.WAITING:
            return []
        return [wait_record(self.spec, unit) for unit in self.state.units() if needs_answer(unit)]

    @property
    def steps_to_decide(self) -> list[StageRecord]:
        """The effect steps that need a person's verdict or answer."""
        if self.state.run.status not in (RunStatus.WAITING, RunStatus.NEEDS_ATTENTION):
            return []
        return [StageRecord(self, unit) for unit in self.state.units() if effect_steps.needs_person(unit)]

    @cached_property
    def input(self) -> dict[str, Any]:
        return _INPUT.decode(self.state.input)

    @property
    def stages(self) -> dict[str, StageRecord]:
        return {stage.name: self.stage(stage.name) for stage in self.spec.members()}

    def stage(self, name: str) -> StageRecord:
        """Return a stage by its name, or any unit by its path, such as `tickets/3/reply`."""
        row, at = self.state.get(name), address(name)
        if row is None:
            if at.stage not in self.spec.by_name:
                raise UsageError(explain.no_such_stage(name, self.spec))
            if at.parent and not Graph(self.spec).can_have(name):
                raise UsageError(explain.no_such_path(name, self.spec))
        return StageRecord(self, row or Unit(name))

    def read_output(self, unit: Unit) -> Any:
        if (artifact := unit.validated_artifact) is None:
            return None
        data = self.artifacts.read(artifact.body)
        if artifact.format == "json":
            return msgspec.json.decode(data)
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data

    @property
    def output_stage(self) -> StageRecord:
        return self.stage(output_path(self.spec, self.state))

    @property
    def output(self) -> Any:
        """The validated artifact of the last stage that is neither `always` nor skipped by its `when`."""
        return self.output_stage.output

    def to_dict(self) -> dict[str, Any]:
        """What `headway show --json` prints."""
        return record_json.of_run(self)

    def __repr__(self) -> str:
        return f"<Run {self.run_id} of {self.pipeline} {self.status}>"
