"""A run's journal holds its input, and then what each commit changed in its stages and their attempts.

An entry is one appended row, which costs far less than changing rows in place. Some entries are
*complete*: they state every stage again, so that a reader needs none before them. A run's last one is.
"""

from __future__ import annotations

from headway.core.run_state import RunState
from headway.core.state import Attempt, Run, Unit
from headway.store.database import Database, Row, from_json, to_json

ENTRIES_PER_RUN = 2**28
"""An entry's id is its run's number times this, plus its position."""
_LEAST_BETWEEN_COMPLETE = 64
"""Complete entries are this far apart, plus the last one's rows, so a journal grows in step with its run."""


def span(run: Run) -> tuple[int, int]:
    """Returns the first and last id that the run's entries can have."""
    first = run.number * ENTRIES_PER_RUN
    return first, first + ENTRIES_PER_RUN - 1


def of_run(number: str) -> str:
    """Returns an SQL condition for the entries of the run whose number is the SQL expression `number`."""
    return f"id BETWEEN {number} * {ENTRIES_PER_RUN} AND ({number} + 1) * {ENTRIES_PER_RUN} - 1"


def begin(db: Database, run: Run, input: bytes) -> None:
    sql = "INSERT INTO journal_entries (id, complete, body) VALUES (?, 0, ?)"
    db.execute_many(sql, [(run.number * ENTRIES_PER_RUN, input.decode())])


def next_entry(state: RunState, units: list[Unit], attempts: list[Attempt], blobs: dict[str, bytes]) -> Row:
    """Returns the run's next entry. One artifact of these attempts is moved out of `blobs` and into it."""
    digest = data = None
    for attempt in attempts:
        if attempt.artifact is not None and attempt.artifact.body.digest in blobs:
            digest = attempt.artifact.body.digest
            data = blobs.pop(digest)
            break
    position = state.last_entry = state.last_entry + 1
    id = state.run.number * ENTRIES_PER_RUN + position
    if position < state.complete_entry_due + _LEAST_BETWEEN_COMPLETE and state.run.finished_at is None:
        return id, 0, digest, to_json((units, attempts)), data
    units, attempts = all_rows(state)
    state.complete_entry_due = position + len(units) + len(attempts)
    return id, 1, digest, to_json((units, attempts)), data


def all_rows(state: RunState) -> tuple[list[Unit], list[Attempt]]:
    attempts = [attempt for name in state.stages for attempt in state.attempts.get(name, ())]
    return list(state.stages.values()), attempts


def append(db: Database, entries: list[Row]) -> None:
    # A commit whose answer the network lost is sent again.
    sql = "INSERT INTO journal_entries VALUES (?, ?, ?, ?, ?)"
    db.execute_many(f"{sql} ON CONFLICT DO NOTHING" if db.remote else sql, entries)


def holds(db: Database, entry: Row) -> bool:
    id, _, _, body, _ = entry
    return bool(db.execute("SELECT 1 FROM journal_entries WHERE id = ? AND body = ?", (id, body)))


def replay(db: Database, state: RunState) -> None:
    """Reads the stages' own rows into `state`, and none of their items."""
    first, last = span(state.run)
    start = (
        "SELECT id FROM journal_entries WHERE id BETWEEN ? AND ? AND complete = 1 ORDER BY id DESC LIMIT 1"
    )
    recent = f"id BETWEEN COALESCE(({start}), ?) AND ?"
    sql = f"SELECT id, complete, body FROM journal_entries WHERE {recent} ORDER BY id"
    latest: dict[tuple[str, int], Attempt] = {}
    for id, complete, body in db.execute(sql, (first, last, first + 1, last)):
        units, attempts = from_json(body, tuple[list[Unit], list[Attempt]])
        state.stages.update((unit.path, unit) for unit in units)
        latest.update(((attempt.path, attempt.sequence), attempt) for attempt in attempts)
        state.last_entry = id - first
        if complete:
            state.complete_entry_due = state.last_entry + len(units) + len(attempts)
    for key in sorted(latest):
        state.attempts.setdefault(key[0], []).append(latest[key])


def entries_after(db: Database, run: Run, position: int) -> list[tuple[int, list[Unit], list[Attempt]]]:
    """Returns the position and the rows of each later entry."""
    first, last = span(run)
    sql = "SELECT id, body FROM journal_entries WHERE id > ? AND id <= ? ORDER BY id"
    rows = db.execute(sql, (first + position, last))
    return [(id - first, *from_json(body, tuple[list[Unit], list[Attempt]])) for id, body in rows]


def carried(db: Database, run: Run, digest: str) -> list[Row]:
    """Returns the newest copy of an artifact's bytes that is stored in a journal entry, if there is one."""
    sql = "SELECT data FROM journal_entries WHERE id BETWEEN ? AND ? AND digest = ? ORDER BY id DESC LIMIT 1"
    return db.execute(sql, (*span(run), digest))
