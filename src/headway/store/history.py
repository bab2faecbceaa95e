"""Reading many runs at once. Each row is decoded into the few fields that statistics and audits use."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from headway.core.failures import Failure
from headway.core.log import Entry
from headway.core.paths import Addressed
from headway.core.run_state import RunState
from headway.core.spec import StageSpec
from headway.core.state import Attempt, CallRecord, Run, Unit
from headway.core.status import Role, RunStatus, StageStatus
from headway.core.unit_parts import ApprovalPart, FanOutPart
from headway.store import journal
from headway.store.database import Database, from_json, to_json, where
from headway.store.log.rows import LogRows


class RunFacts(Struct, gc=False):
    run_id: str
    pipeline: str
    definition: str
    deadline_at: float
    status: RunStatus = RunStatus.RUNNING
    finished_at: float | None = None
    retried_at: float | None = None
    source: str | None = None


class _Digest(Struct, array_like=True, gc=False):
    digest: str


class ArtifactFacts(Struct, gc=False):
    body: _Digest


class UnitFacts(Addressed, gc=False):
    status: StageStatus = StageStatus.PENDING
    pending_status: StageStatus | None = None
    started_at: float | None = None
    finished_at: float | None = None
    spent: float = 0.0
    input_bytes: int = 0
    approval: ApprovalPart = ApprovalPart()
    fan_out: FanOutPart = FanOutPart()
    condition: bool | None = None
    spec: StageSpec | None = None
    """Only a step has one."""


class AttemptFacts(Addressed, gc=False):
    sequence: int
    number: int
    started_at: float
    role: Role = Role.MAIN
    status: StageStatus = StageStatus.RUNNING
    finished_at: float | None = None
    termination_lag: float | None = None
    failure: Failure | None = None
    artifact: ArtifactFacts | None = None
    calls: tuple[CallRecord, ...] = ()
    inputs: tuple[str, ...] = ()
    key_epoch: int = 0
    approval: str | None = None
    happened: bool | None = None
    began: bool = True


# The full rows have the same fields, so a simulated run is measured by the same code.
AnyRun = RunFacts | Run
AnyUnit = UnitFacts | Unit
AnyAttempt = AttemptFacts | Attempt


def read_history(
    db: Database,
    pipeline: str | None = None,
    *,
    since: float | None = None,
    limit: int | None = None,
    source: str | None = None,
) -> Iterator[tuple[RunFacts, list[UnitFacts], list[AttemptFacts]]]:
    """Yields runs, the latest to start first. A run's units and attempts come in no set order."""
    clause, values = where({"pipeline = ?": pipeline, "started_at >= ?": since})
    # One row a run is much quicker to fetch than one an attempt. Each database has its own aggregate.
    joined = "string_agg" if db.remote else "group_concat"
    items, item_attempts = (
        f"(SELECT '[' || {joined}(body, ',') || ']' FROM {table} WHERE run = r.number)"
        for table in ("child_units", "child_attempts")
    )
    last_entry = (
        "(SELECT CASE WHEN complete = 1 THEN body END FROM journal_entries "
        f"WHERE {journal.of_run('r.number')} ORDER BY id DESC LIMIT 1)"
    )
    sql = (
        f"SELECT r.number, r.body, {last_entry}, {items}, {item_attempts} FROM runs r "
        f"{clause} ORDER BY r.number DESC LIMIT ?"
    )
    rows = db.stream(sql, [*values, limit or 2**62])
    for number, run, entry, items, item_attempts in rows:
        facts = from_json(run, RunFacts)
        if source is None or facts.source == source:
            stages = entry or _replayed(db, number, run)
            units, attempts = from_json(stages, tuple[list[UnitFacts], list[AttemptFacts]])
            if items:
                units += from_json(items, list[UnitFacts])
                attempts += from_json(item_attempts or "[]", list[AttemptFacts])
            if facts.finished_at is None:
                for live in (attempt for attempt in attempts if attempt.finished_at is None):
                    live.calls = tuple(LogRows(db).calls(number, live.path, live.role, live.number))
            yield facts, units, attempts


def read_logs(
    db: Database, pipeline: str | None, *, since: float | None, limit: int | None
) -> Iterator[tuple[str, Entry]]:
    """Yields the log entries of the runs that `read_history` reads, each with its run's id."""
    clause, values = where({"pipeline = ?": pipeline, "started_at >= ?": since})
    runs = f"SELECT number, run_id FROM runs {clause} ORDER BY number DESC LIMIT ?"
    sql = f"SELECT run_id, body FROM ({runs}) r JOIN log_entries ON {journal.of_run('r.number')}"
    for run_id, body in db.stream(sql, [*values, limit or 2**62]):
        yield run_id, from_json(body, Entry)


def _replayed(db: Database, number: int, run: str) -> str:
    """Returns all of the run's stage rows as JSON, for a run whose last journal entry is not complete."""
    state = RunState(from_json(run, Run), b"")
    state.run.number = number
    journal.replay(db, state)
    return to_json(journal.all_rows(state))
