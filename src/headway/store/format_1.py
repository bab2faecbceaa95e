"""Converting the rows of format 1, in which a unit was flat and was named by a stage and an item."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from headway.store.database import Database, to_json
from headway.store.journal import ENTRIES_PER_RUN

_Row = dict[str, Any]
_BATCH_ROWS = 200
_RENAMED = {"fate": "pending_status", "effect": "state", "approval": "approved_digest"}
_PARTS = {
    "retry": "tries repairs next_attempt retry_at backoff reset_due recovery_tries recovery_ends_at",
    "effect": "state key_epoch settles_at completion verify_due answered_by_person",
    "approval": "review_digest verdicts approved_digest redos",
    "fan_out": "count next_slot_at gathered",
}
_PART_OF = {field: part for part, fields in _PARTS.items() for field in fields.split()}


def convert_rows(db: Database) -> None:
    # The first entry of each run is its input.
    _rewrite(db, "journal_entries", ["id"], _entry, only=f"id % {ENTRIES_PER_RUN} > 0")
    _rewrite(db, "child_units", ["run", "parent", "position", "rest"], _unit)
    _rewrite(db, "child_attempts", ["run", "parent", "position", "rest", "sequence"], _with_path)


def _rewrite(
    db: Database, table: str, key: list[str], convert: Callable[[Any], object], only: str = "1 = 1"
) -> None:
    """Go through the table in batches, so that memory does not grow with it."""
    columns, marks = ", ".join(key), ", ".join("?" * len(key))
    body = "body" if db.remote else "CAST(body AS BLOB)"  # SQLite would refuse to return damaged text.
    select = f"SELECT {body}, {columns} FROM {table} WHERE {only}"
    batch = f"ORDER BY {columns} LIMIT {_BATCH_ROWS}"
    rows = db.execute(f"{select} {batch}")
    while rows:
        converted = []
        for old, *identity in rows:
            # A damaged row stays as it is, and so costs only its own run, as it did before.
            with suppress(msgspec.DecodeError, ValueError, TypeError, KeyError, AttributeError):
                converted.append((to_json(convert(msgspec.json.decode(old))), *identity))
        db.execute_many(f"UPDATE {table} SET body = ? WHERE ({columns}) = ({marks})", converted)
        rows = db.execute(f"{select} AND ({columns}) > ({marks}) {batch}", rows[-1][1:])


def _entry(entry: list[list[_Row]]) -> object:
    units, attempts = entry
    return list(map(_unit, units)), list(map(_with_path, attempts))


def _with_path(row: _Row) -> _Row:
    stage, item = row.pop("stage"), row.pop("item", -1)
    return {"path": stage if item == -1 else f"{stage}/{item}", **row}


def _unit(row: _Row) -> _Row:
    unit: _Row = {}
    for old_name, value in _with_path(row).items():
        name = _RENAMED.get(old_name, old_name)
        holder = unit.setdefault(_PART_OF[name], {}) if name in _PART_OF else unit
        holder[name] = value
    return unit
