"""The rows of a run's stages, and of their attempts, stored as what each commit changed.

An entry is one appended row, which costs far less than changing rows in place. Some entries are
*complete*: they state every stage again, so that a reader needs none before them. A run's last one is.
"""

from __future__ import annotations

from msgspec.json import Decoder

from headway.core.state import WHOLE, Attempt, Run, RunState, Unit
from headway.store.database import Database, Row, from_json, to_json

ENTRIES_PER_RUN = 2**28
"""An entry's id is its run's number times this, plus its position."""
_LEAST_BETWEEN_COMPLETE = 64
_ENTRY = Decoder(tuple[list[Unit], list[Attempt]])


def span(run: Run) -> tuple[int, int]:
    """The first and last id that its entries can have."""
    first = run.number * ENTRIES_PER_RUN
    return first, first + ENTRIES_PER_RUN - 1


def of_run(number: str) -> str:
    """`span` as a condition, for the SQL expression `number`."""
    return f"id BETWEEN {number} * {ENTRIES_PER_RUN} AND ({number} + 1) * {ENTRIES_PER_RUN} - 1"


def next_entry(state: RunState, units: list[Unit], attempts: list[Attempt], blobs: dict[str, bytes]) -> Row:
    """It takes out of `blobs` an artifact that one of these attempts made, and carries it."""
    digest = data = None
    for attempt in attempts:
        if attempt.artifact is not None and attempt.artifact.body.digest in blobs:
            digest = attempt.artifact.body.digest
            data = blobs.pop(digest)
            break
    position, state.entries = state.entries, state.entries + 1
    complete = position >= state.complete_entry_due or state.run.finished_at is not None
    if complete:
        if position:
            units, attempts = all_rows(state)
        _note_complete(state, position, len(units) + len(attempts))
    id = state.run.number * ENTRIES_PER_RUN + position
    return id, int(complete), digest, to_json((units, attempts)), data


def all_rows(state: RunState) -> tuple[list[Unit], list[Attempt]]:
    attempts = [attempt for name in state.stages for attempt in state.attempts.get((name, WHOLE), ())]
    return list(state.stages.values()), attempts


def append(db: Database, entries: list[Row]) -> None:
    # A commit whose answer the network lost is sent again.
    sql = "INSERT INTO journal VALUES (?, ?, ?, ?, ?)"
    db.execute_many(f"{sql} ON CONFLICT DO NOTHING" if db.remote else sql, entries)


def replay(db: Database, state: RunState) -> None:
    """Read the stages' own rows into `state`, and none of their items."""
    first, last = span(state.run)
    start = "SELECT id FROM journal WHERE id BETWEEN ? AND ? AND complete = 1 ORDER BY id DESC LIMIT 1"
    sql = f"SELECT id, complete, body FROM journal WHERE id BETWEEN ({start}) AND ? ORDER BY id"
    latest: dict[tuple[str, int], Attempt] = {}
    for id, complete, body in db.execute(sql, (first, last, last)):
        units, attempts = from_json(body, _ENTRY)
        state.stages.update((unit.stage, unit) for unit in units)
        latest.update(((attempt.stage, attempt.sequence), attempt) for attempt in attempts)
        state.entries = id - first + 1
        if complete:
            _note_complete(state, id - first, len(units) + len(attempts))
    for key in sorted(latest):
        state.attempts.setdefault((key[0], WHOLE), []).append(latest[key])


def carried(db: Database, run: Run, digest: str) -> list[Row]:
    """The newest copy of an artifact's bytes that an entry carries, if there is one."""
    sql = "SELECT data FROM journal WHERE id BETWEEN ? AND ? AND digest = ? ORDER BY id DESC LIMIT 1"
    return db.execute(sql, (*span(run), digest))


def _note_complete(state: RunState, position: int, rows: int) -> None:
    """The larger it was, the later the next, so that all entries together grow no faster than the run."""
    state.complete_entry_due = position + _LEAST_BETWEEN_COMPLETE + rows
