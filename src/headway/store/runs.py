"""Runs with their units and attempts. The top stages are in the journal; the many inside them have tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from headway.core.errors import UsageError
from headway.core.packing import pack_if_at_rest
from headway.core.paths import address, is_within
from headway.core.program import Program
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.core.state import Attempt, Run, Unit
from headway.core.status import RunStatus
from headway.runtime.context import parents_from_environment
from headway.runtime.stored_secrets import clear_spec, stored_definition
from headway.store import journal
from headway.store.artifacts import save_blobs
from headway.store.database import Database, Row, by_prefix, from_json, to_json, where

_SMALL_DEFINITION_BYTES = 8192
_UNITS_A_PAGE = 5000
_CHILD_TABLES = ("child_units", "child_attempts", "blobs", "log_streams", "inbox", "dead_letters")
_SAVE_RUN = """
    UPDATE runs SET status = ?, deadline_at = ?, finished_at = ?, idle_until = ?, body = ? WHERE number = ?"""
_SAVE_ITEM = """
    INSERT INTO child_units VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (run, parent, position, rest) DO UPDATE SET status = excluded.status, body = excluded.body"""
_SAVE_ITEM_ATTEMPT = """
    INSERT INTO child_attempts VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (run, parent, position, rest, sequence) DO UPDATE SET body = excluded.body"""


def having_status(status: RunStatus | None) -> str:
    """Returns a condition whose parameter is the status. RUNNING and SUCCEEDED have no index to keep up."""
    if status is RunStatus.RUNNING:
        return "status = ? AND number IN (SELECT number FROM runs WHERE finished_at IS NULL)"
    if status is RunStatus.SUCCEEDED:
        return "status = ?"
    return "status = ? AND status <> 'RUNNING' AND status <> 'SUCCEEDED'"


def load_items(db: Database, state: RunState, condition: str, values: Sequence[Any]) -> None:
    """Reads the inner units that meet an SQL condition into `state`, with their attempts."""
    for (body,) in db.stream(f"SELECT body FROM child_units WHERE {condition}", values):
        state.put(from_json(body, Unit))
    _load_attempts(db, state, condition, values)


def _load_attempts(db: Database, state: RunState, condition: str, values: Sequence[Any]) -> None:
    attempts: dict[str, list[Attempt]] = {}
    # Decoding gives each row its own copy of what a fan-out's 100,000 rows have in common.
    inputs: dict[Any, Any] = {}
    sql = f"SELECT body FROM child_attempts WHERE {condition} ORDER BY parent, position, rest, sequence"
    for (body,) in db.stream(sql, values):
        attempt = from_json(body, Attempt)
        attempt.inputs = inputs.setdefault(attempt.inputs, attempt.inputs)
        item = state.get(attempt.path)
        if item is not None and attempt.artifact == item.artifact:
            attempt.path, attempt.artifact = item.path, item.artifact
        attempts.setdefault(attempt.path, []).append(attempt)
    state.attempts.update(attempts)


def load_waiting(db: Database, state: RunState) -> None:
    """Reads into `state` the units inside stages that are `WAITING`, without their attempts."""
    index = "" if db.remote else "INDEXED BY child_units_waiting"
    sql = f"SELECT body FROM child_units {index} WHERE run = ? AND status = 'WAITING'"
    for (body,) in db.execute(sql, (state.run.number,)):
        state.put(from_json(body, Unit))


def _load_inner_units(db: Database, state: RunState) -> None:
    """Reads all the units below the top stages a page at a time, and packs the rows that it has passed."""
    key, number = "parent, position, rest", state.run.number
    condition, open_units = "run = ?", list[Unit]()
    values: list[Any] = [number]
    while True:
        sql = f"SELECT body FROM child_units WHERE {condition} ORDER BY {key} LIMIT {_UNITS_A_PAGE}"
        units = [from_json(body, Unit) for (body,) in db.execute(sql, values)]
        for unit in units:
            state.put(unit)
        if len(units) < _UNITS_A_PAGE:
            break
        last = units[-1].path
        _load_attempts(db, state, f"{condition} AND ({key}) <= (?, ?, ?)", [*values, *address(last).split])
        units, open_units = [*open_units, *units], []
        for unit in units:
            if is_within(last, unit.path):
                open_units.append(unit)
            else:
                pack_if_at_rest(state, unit)
        condition, values = f"run = ? AND ({key}) > (?, ?, ?)", [number, *address(last).split]
    _load_attempts(db, state, condition, values)
    for unit in (*open_units, *units):
        pack_if_at_rest(state, unit)


class RunRows(msgspec.Struct):
    """Holds changed rows, encoded at once so that they can be written later or from another thread."""

    runs: list[Row] = []
    entries: list[Row] = []
    items: list[Row] = []
    item_attempts: list[Row] = []
    blobs: list[Row] = []

    def is_one_row(self) -> bool:
        return len(self.entries) == 1 and not (self.runs or self.items or self.item_attempts or self.blobs)

    def add(
        self,
        state: RunState,
        run_changed: bool,
        units: Iterable[Unit],
        attempts: Iterable[Attempt],
        blobs: Mapping[str, bytes] | None = None,
    ) -> None:
        """`state` must be as stored, but for these changes. `blobs` are small artifacts, by digest."""
        run, number = state.run, state.run.number
        if run_changed:
            self.runs.append(
                (run.status.value, run.deadline_at, run.finished_at, run.idle_until, to_json(run), number)
            )
        stages, stage_attempts, loose = [], [], dict(blobs or ())
        for unit in units:
            if unit.is_top:
                stages.append(unit)
            else:
                self.items.append((number, *address(unit.path).split, unit.status.value, to_json(unit)))
        for attempt in attempts:
            if attempt.is_top:
                stage_attempts.append(attempt)
            else:
                self.item_attempts.append(
                    (number, *address(attempt.path).split, attempt.sequence, to_json(attempt))
                )
        if stages or stage_attempts or run.finished_at is not None:
            self.entries.append(journal.next_entry(state, stages, stage_attempts, loose))
        for digest, data in loose.items():
            self.blobs.append((number, digest, data))


class Runs:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.defined: set[str] = set()
        """These digests' definitions are known to be committed. No definition is ever deleted."""
        self._specs: dict[str, PipelineSpec] = {}

    def define(self, program: Program) -> None:
        if program.digest in self.defined:
            return
        known = "SELECT 1 FROM definitions WHERE digest = ?"
        # Sending a small one again costs less than a round trip to ask.
        is_small = self._db.remote and len(program.definition) < _SMALL_DEFINITION_BYTES
        if is_small or not self._db.execute(known, (program.digest,)):
            sql = "INSERT INTO definitions VALUES (?, ?) ON CONFLICT DO NOTHING"
            self._db.execute_many(sql, [(program.digest, stored_definition(program).decode())])

    def spec(self, run: Run) -> PipelineSpec:
        """Returns the pipeline as it was when the run started or was last retried, with secrets masked."""
        if run.definition not in self._specs:
            self._specs[run.definition] = from_json(self._definition(run), PipelineSpec)
        return self._specs[run.definition]

    def runnable_spec(self, run: Run) -> PipelineSpec:
        """Returns `spec` with its secrets filled in, or raises `SecretUnavailable`."""
        return clear_spec(self.spec(run), self._definition(run))

    def _definition(self, run: Run) -> str:
        rows = self._db.execute("SELECT body FROM definitions WHERE digest = ?", (run.definition,))
        return str(rows[0][0]) if rows else ""

    def create(self, run: Run, input: bytes) -> None:
        """Gives the run its `number`. Call it inside a transaction."""
        run.number = self._db.insert(
            "INSERT INTO runs "
            "(run_id, pipeline, key, slot, status, started_at, deadline_at, finished_at, body) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                *(run.run_id, run.pipeline, run.key, run.slot, run.status.value),
                *(run.started_at, run.deadline_at, run.finished_at, to_json(run)),
            ),
        )
        journal.begin(self._db, run, input)

    def input(self, run: Run) -> bytes:
        rows = self._db.execute("SELECT body FROM journal_entries WHERE id = ?", journal.span(run)[:1])
        return bytes(from_json(rows[0][0], msgspec.Raw)) if rows else b"{}"

    def replace_input(self, run: Run, input: bytes) -> None:
        self._db.execute(
            "UPDATE journal_entries SET body = ? WHERE id = ?", (input.decode(), journal.span(run)[0])
        )

    def save(self, rows: RunRows) -> None:
        """Call it inside a transaction."""
        journal.append(self._db, rows.entries)
        self._db.execute_many(_SAVE_RUN, rows.runs)
        save_blobs(self._db, rows.blobs)
        self._db.execute_many(_SAVE_ITEM, rows.items)
        self._db.execute_many(_SAVE_ITEM_ATTEMPT, rows.item_attempts)

    def find(self, reference: str) -> Run:
        """Finds a run by its id, a unique prefix of its id, or `last`."""
        found = self._last() if reference == "last" else self._select(*by_prefix("run_id", reference))
        if not found:
            missing = "There are no runs yet" if reference == "last" else f'There is no run "{reference}"'
            raise UsageError(f"{missing}. List runs with: headway runs")
        if len(found) > 1:
            raise UsageError(f'More than one run starts with "{reference}". Give more of its id.')
        return found[0]

    def _last(self) -> list[Run]:
        """Return the newest run that no stage started. Inside a stage, its own children count too."""
        own, page = {parent.key for parent in parents_from_environment()}, self.newest(limit=1)
        newest = page
        while page:
            if started := [run for run in page if not run.parents or run.parents[-1].key in own]:
                return started[:1]
            page = self.newest(before_number=page[-1].number)
        return newest

    def by_id(self, run_id: str) -> Run | None:
        return next(iter(self._select("WHERE run_id = ?", (run_id,))), None)

    def by_key(self, pipeline: str, key: str) -> Run | None:
        return next(iter(self._select("WHERE pipeline = ? AND key = ?", (pipeline, key))), None)

    def by_slot(self, pipeline: str, slot: float) -> Run | None:
        return next(iter(self._select("WHERE pipeline = ? AND slot = ?", (pipeline, slot))), None)

    def unfinished(self, pipeline: str | None = None, *, due_before: float = float("inf")) -> list[Run]:
        due = "finished_at IS NULL AND deadline_at < ?"
        return self._select(*where({due: due_before, "pipeline = ?": pipeline}))

    def due(self, pipeline: str, now: float, *, running_too: bool) -> list[Run]:
        """Returns, oldest first, the waiting runs whose time is up and the runs that have a signal.

        With `running_too`, it adds those that do not only wait.
        """
        is_due = (
            "idle_until <= ? OR number IN (SELECT run FROM inbox)" + " OR idle_until IS NULL" * running_too
        )
        runs = self._select(f"WHERE finished_at IS NULL AND pipeline = ? AND ({is_due})", (pipeline, now))
        return sorted(runs, key=lambda run: run.number)

    def newest(
        self,
        *,
        pipeline: str | None = None,
        status: RunStatus | None = None,
        before_number: int | None = None,
        limit: int = 50,
    ) -> list[Run]:
        """`status` is the stored one, so never `INTERRUPTED`."""
        filters = {"pipeline = ?": pipeline, having_status(status): status and status.value}
        clause, values = where({**filters, "number < ?": before_number})
        return self._select(f"{clause} ORDER BY number DESC LIMIT ?", [*values, limit])

    def finished_before(self, instant: float, *, after_number: int, limit: int) -> list[Run]:
        return self._select(
            "WHERE number > ? AND finished_at < ? ORDER BY number LIMIT ?", (after_number, instant, limit)
        )

    def load(self, run: Run) -> RunState:
        """Reads the whole of a run as it is at one moment."""
        return self._db.patiently(partial(self._load, run))

    def _load(self, run: Run) -> RunState:
        with self._db.snapshot():
            state = RunState(self.find(run.run_id), self.input(run))
            journal.replay(self._db, state)
            _load_inner_units(self._db, state)
        return state

    def delete(self, runs: Sequence[Run]) -> None:
        """Call it inside a transaction."""
        numbers = [(run.number,) for run in runs]
        for table in _CHILD_TABLES:
            self._db.execute_many(f"DELETE FROM {table} WHERE run = ?", numbers)
        spans = list(map(journal.span, runs))
        for table in ("journal_entries", "log_entries", "tokens"):
            self._db.execute_many(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", spans)
        self._db.execute_many("DELETE FROM runs WHERE number = ?", numbers)

    def _select(self, clause: str, values: Sequence[Any]) -> list[Run]:
        runs = []
        for number, body in self._db.execute(f"SELECT number, body FROM runs {clause}", values):
            run = from_json(body, Run)
            run.number = number
            runs.append(run)
        return runs
