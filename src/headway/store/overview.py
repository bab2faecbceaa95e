"""Reads whose cost stays small however large the store, or a run in it, has grown."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec

from headway.core.paths import address
from headway.core.run_state import RunState
from headway.core.state import Run, Unit
from headway.core.status import RunStatus, StageStatus
from headway.store import journal
from headway.store.database import Database, from_json, where
from headway.store.letters import LetterStatus
from headway.store.runs import having_status, load_items

_ITEMS = "run = ? AND parent = ? AND position >= ? AND position < ? AND rest = ''"
_BRIEF_CHARS = 4000


class LetterBrief(msgspec.Struct):
    """This is a dead letter without its input and history, which can run to many megabytes."""

    id: str
    pipeline: str
    run_status: RunStatus
    error: str
    status: LetterStatus = LetterStatus.PENDING
    filed_at: float = 0.0


class ItemCounts(NamedTuple):
    started: int
    succeeded: int


def pipeline_names(db: Database) -> list[str]:
    """Takes one step through the index for each name, where DISTINCT would read all of it."""
    sql = "SELECT pipeline FROM runs WHERE pipeline > ? ORDER BY pipeline LIMIT 1"
    names: list[str] = []
    while rows := db.execute(sql, (names[-1] if names else "",)):
        names.append(rows[0][0])
    return names


def newest_number(db: Database, pipeline: str | None = None) -> int:
    clause, values = where({"pipeline = ?": pipeline})
    return int(db.execute(f"SELECT MAX(number) FROM runs {clause}", values)[0][0] or 0)


def has_more_units(db: Database, pipeline: str, *, runs: int, than: int) -> bool:
    """Returns whether the pipeline's newest `runs` have more than `than` journal entries and items."""
    newest = "SELECT number FROM runs WHERE pipeline = ? ORDER BY number DESC LIMIT ?"
    last_id = f"SELECT MAX(id) FROM journal_entries WHERE {journal.of_run('number')}"
    sql = f"SELECT SUM(({last_id}) % {journal.ENTRIES_PER_RUN}) FROM ({newest}) newest"
    room = than - int(db.execute(sql, (pipeline, runs))[0][0] or 0)
    sql = f"SELECT 1 FROM child_units WHERE run IN ({newest}) LIMIT 1 OFFSET ?"
    return room < 0 or bool(db.execute(sql, (pipeline, runs, room)))


def run_counts(db: Database) -> dict[tuple[str, RunStatus], int]:
    """Counts runs by pipeline and stored status. Successes are the remainder, which saves sorting them."""
    counts: dict[tuple[str, RunStatus], int] = {}
    with db.snapshot():
        rest: dict[str, int] = dict(db.execute("SELECT pipeline, COUNT(*) FROM runs GROUP BY pipeline"))
        for status in RunStatus:
            if status is not RunStatus.SUCCEEDED:
                sql = f"SELECT pipeline, COUNT(*) FROM runs WHERE {having_status(status)} GROUP BY pipeline"
                for pipeline, count in db.execute(sql, (status.value,)):
                    counts[pipeline, status] = count
                    rest[pipeline] -= count
    return counts | {(pipeline, RunStatus.SUCCEEDED): count for pipeline, count in rest.items()}


def letter_briefs(
    db: Database, statuses: Collection[LetterStatus], *, before: float = float("inf"), limit: int
) -> list[LetterBrief]:
    """Returns the newest first."""
    clause = "status = ? AND created_at < ? ORDER BY created_at DESC LIMIT ?"
    found = [brief for status in statuses for brief in _briefs(db, clause, (status.value, before, limit))]
    return sorted(found, key=lambda brief: -brief.filed_at)[:limit]


def letter_brief(db: Database, run: Run) -> LetterBrief | None:
    return next(iter(_briefs(db, "id = ?", (run.run_id,))), None)


def _briefs(db: Database, clause: str, values: Sequence[object]) -> list[LetterBrief]:
    sql = f"SELECT status, created_at, substr(body, 1, {_BRIEF_CHARS}) FROM dead_letters WHERE {clause}"
    briefs = []
    for status, filed_at, start in db.execute(sql, values):
        brief = from_json(start.partition(',"input":')[0] + "}", LetterBrief)
        brief.status, brief.filed_at = LetterStatus(status), filed_at
        briefs.append(brief)
    return briefs


def add_items(db: Database, state: RunState, stage: str, items: Sequence[int]) -> None:
    if items:
        condition = f"run = ? AND parent = ? AND position IN ({', '.join('?' * len(items))})"
        load_items(db, state, condition, [state.run.number, stage, *items])


def add_inner(db: Database, state: RunState, stage: str) -> None:
    """Reads all the members, rounds and steps inside a stage at the top of the pipeline."""
    load_items(db, state, "run = ? AND parent = ?", [state.run.number, stage])


def read_units(db: Database, state: RunState, paths: Sequence[str]) -> None:
    """Brings up to date the stages at the top of the pipeline, and the units at `paths`."""
    top = RunState(state.run, b"")
    journal.replay(db, top)
    state.stages.update((name, unit) for name, unit in top.stages.items() if state.stages.get(name) != unit)
    keys = [part for path in paths for part in address(path).split]
    condition = f"run = ? AND (parent, position, rest) IN ({', '.join(['(?, ?, ?)'] * len(paths))})"
    load_items(db, state, condition, [state.run.number, *keys])


def tally_items(db: Database, run: Run, stage: Unit) -> ItemCounts:
    """Items start in order, so the last that has a row says how many have."""
    values = (run.number, stage.path, 0, stage.fan_out.count)
    last = db.execute(
        f"SELECT position FROM child_units WHERE {_ITEMS} ORDER BY position DESC LIMIT 1", values
    )
    started = last[0][0] + 1 if last else 0
    return ItemCounts(started, started - db.execute(f"SELECT COUNT(*) {_unsuccessful(db)}", values)[0][0])


def unsuccessful_items(
    db: Database, run: Run, stage: Unit, status: StageStatus | None = None, *, start: int = 0, limit: int
) -> list[int]:
    """Returns the indexes of items that have not succeeded, from `start` on, with `status` if it is given."""
    sql = f"SELECT position {_unsuccessful(db)} AND status = COALESCE(?, status) ORDER BY position LIMIT ?"
    values = (run.number, stage.path, start, stage.fan_out.count, status and status.value, limit)
    return [item for (item,) in db.execute(sql, values)]


def _unsuccessful(db: Database) -> str:
    """Returns a FROM clause that names its index, since SQLite would otherwise read the whole table."""
    index = "" if db.remote else "INDEXED BY child_units_unsuccessful"
    return f"FROM child_units {index} WHERE {_ITEMS} AND status <> 'SUCCEEDED'"


def inner_unit(db: Database, run: Run, path: str) -> Unit | None:
    """Reads one unit below the top stages."""
    sql = "SELECT body FROM child_units WHERE run = ? AND parent = ? AND position = ? AND rest = ?"
    rows = db.execute(sql, (run.number, *address(path).split))
    return from_json(rows[0][0], Unit) if rows else None
