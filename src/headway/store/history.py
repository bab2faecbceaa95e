"""Reading many runs at once. Each row is decoded into the few fields that statistics and audits use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.json import Decoder

from headway.core.failures import Failure
from headway.core.state import Approval, Attempt, CallRecord, Run, Unit
from headway.core.status import Role, RunStatus, StageStatus
from headway.errors import StoreError
from headway.store.database import Database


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


class UnitFacts(Struct, gc=False):
    stage: str
    item: int = -1
    status: StageStatus = StageStatus.PENDING
    fate: StageStatus | None = None
    started_at: float | None = None
    finished_at: float | None = None
    spent: float = 0.0
    input_bytes: int = 0
    count: int | None = None
    gathered: tuple[tuple[str, float], ...] = ()
    verdicts: tuple[Approval, ...] = ()


class AttemptFacts(Struct, gc=False):
    stage: str
    item: int
    sequence: int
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

_RUN, _UNITS, _ATTEMPTS = Decoder(RunFacts), Decoder(list[UnitFacts]), Decoder(list[AttemptFacts])


class History:
    def __init__(self, db: Database) -> None:
        self._db = db

    def pipelines(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT DISTINCT pipeline FROM runs ORDER BY 1")]

    def runs(
        self,
        pipeline: str | None = None,
        *,
        since: float | None = None,
        limit: int | None = None,
        source: str | None = None,
    ) -> Iterator[tuple[RunFacts, list[UnitFacts], list[AttemptFacts]]]:
        """Newest first, by when they started. A run's units and attempts come in no set order."""
        filters = {"pipeline = ?": pipeline, "started_at >= ?": since}
        given: dict[str, Any] = {
            condition: value for condition, value in filters.items() if value is not None
        }
        # One row a run is much quicker to fetch than one an attempt. The two databases name this apart.
        joined = "string_agg" if self._db.remote else "group_concat"
        units, attempts = (
            f"(SELECT '[' || COALESCE({joined}(c.body, ','), '') || ']' "
            f"FROM {table} c WHERE c.run = r.number)"
            for table in ("units", "attempts")
        )
        sql = (
            f"SELECT r.body, {units}, {attempts} FROM runs r WHERE {' AND '.join(given) or '1 = 1'} "
            "ORDER BY r.number DESC LIMIT ?"
        )
        try:
            for run, units, attempts in self._db.stream(sql, [*given.values(), limit or 2**62]):
                facts = _RUN.decode(run)
                if source is None or facts.source == source:
                    yield facts, _UNITS.decode(units), _ATTEMPTS.decode(attempts)
        except msgspec.DecodeError as error:
            raise StoreError(f"A row of the store is damaged ({error}). Restore it from a backup.") from error
