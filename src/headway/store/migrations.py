"""The stored format: one list of steps for each version. All that a store lacks run in one transaction."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from headway.core.errors import StoreError
from headway.store import format_1
from headway.store.database import Database
from headway.store.owners import FileLockOwners

_MIGRATED = "a newer Headway has migrated this store: upgrade this process"

# `body` columns hold the rows of `headway.core.state` as JSON; the other columns exist to be searched.
MIGRATIONS: Sequence[Sequence[str | Callable[[Database], None]]] = [
    [
        "CREATE TABLE definitions (digest TEXT PRIMARY KEY, body TEXT NOT NULL)",
        """CREATE TABLE runs (
            number {serial}, run_id {name} NOT NULL UNIQUE, pipeline TEXT NOT NULL, key TEXT, slot {real},
            status TEXT NOT NULL, started_at {real} NOT NULL, deadline_at {real} NOT NULL,
            finished_at {real}, body TEXT NOT NULL)""",
        "CREATE INDEX runs_by_pipeline ON runs (pipeline, number)",
        """CREATE INDEX runs_by_status ON runs (status, number, pipeline)
            WHERE status <> 'RUNNING' AND status <> 'SUCCEEDED' """,
        "CREATE UNIQUE INDEX runs_by_key ON runs (pipeline, key) WHERE key IS NOT NULL",
        "CREATE UNIQUE INDEX runs_by_slot ON runs (pipeline, slot) WHERE slot IS NOT NULL",
        "CREATE INDEX runs_unfinished ON runs (pipeline, deadline_at) WHERE finished_at IS NULL",
        """CREATE TABLE journal (
            id {integer} PRIMARY KEY, complete INTEGER NOT NULL, digest TEXT, body TEXT NOT NULL,
            data {bytes})""",
        """CREATE TABLE items (
            run {integer}, stage {name}, item {integer}, status TEXT NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (run, stage, item)) {clustered}""",
        "CREATE INDEX items_unsuccessful ON items (run, stage, item, status) WHERE status <> 'SUCCEEDED'",
        """CREATE TABLE item_attempts (
            run {integer}, stage {name}, item {integer}, sequence {integer}, body TEXT NOT NULL,
            PRIMARY KEY (run, stage, item, sequence))""",
        "CREATE TABLE blobs (run {integer}, digest TEXT, data {bytes} NOT NULL, PRIMARY KEY (run, digest))",
        "CREATE TABLE inbox (id {serial}, run {integer} NOT NULL, body TEXT NOT NULL)",
        """CREATE TABLE dead_letters (
            id {name} PRIMARY KEY, run {integer} NOT NULL UNIQUE, pipeline TEXT NOT NULL,
            status TEXT NOT NULL, created_at {real} NOT NULL, body TEXT NOT NULL)""",
        "CREATE INDEX dead_letters_by_age ON dead_letters (created_at)",
        "CREATE INDEX dead_letters_by_status ON dead_letters (status, created_at)",
        "CREATE TABLE outbox (id {serial}, due_at {real} NOT NULL, body TEXT NOT NULL)",
        """CREATE TABLE shared (
            kind {name}, key {name}, body TEXT NOT NULL, expires_at {real},
            PRIMARY KEY (kind, key)) {clustered}""",
    ],
    [
        "ALTER TABLE journal RENAME TO journal_entries",
        # A unit's path is split into its first name, the number after that or else -1, and the rest.
        """CREATE TABLE child_units (
            run {integer}, parent {name}, position {integer}, rest {name}, status TEXT NOT NULL,
            body TEXT NOT NULL, PRIMARY KEY (run, parent, position, rest)) {clustered}""",
        """CREATE TABLE child_attempts (
            run {integer}, parent {name}, position {integer}, rest {name}, sequence {integer},
            body TEXT NOT NULL, PRIMARY KEY (run, parent, position, rest, sequence))""",
        "INSERT INTO child_units SELECT run, stage, item, '', status, body FROM items",
        "INSERT INTO child_attempts SELECT run, stage, item, '', sequence, body FROM item_attempts",
        "DROP TABLE items",
        "DROP TABLE item_attempts",
        format_1.convert_rows,
        """CREATE INDEX child_units_unsuccessful ON child_units (run, parent, position, status)
            WHERE status <> 'SUCCEEDED' AND rest = '' """,
        "CREATE INDEX child_units_waiting ON child_units (run) WHERE status = 'WAITING'",
        "CREATE TABLE tokens (id {integer} PRIMARY KEY, body TEXT NOT NULL)",
        "ALTER TABLE runs ADD COLUMN idle_until {real}",
        """CREATE TABLE log_entries (
            id {integer} PRIMARY KEY, path {name} NOT NULL, role TEXT NOT NULL, attempt {integer} NOT NULL,
            kind TEXT NOT NULL, body TEXT NOT NULL, data {bytes})""",
        "CREATE INDEX log_entries_by_unit ON log_entries (path, id)",
        """CREATE TABLE log_streams (
            run {integer}, stream {integer}, position {integer}, piece {integer}, data {bytes} NOT NULL,
            PRIMARY KEY (run, stream, position, piece)) {clustered}""",
        # A process of 0.1.0 that still has the store open must not write or read runs. These tell it why.
        f"""CREATE TABLE journal (
            id {{integer}}, complete INTEGER, digest TEXT, body TEXT, data {{bytes}},
            CONSTRAINT "{_MIGRATED}" CHECK (1 = 0))""",
        f"""CREATE VIEW items (run, stage, item, sequence, status, body)
            AS SELECT {{fail_with}} '{_MIGRATED}'), '', 0, 0, '', '' """,
        "CREATE VIEW item_attempts AS SELECT * FROM items",
    ],
]


def migrate(
    db: Database, types: Mapping[str, str], where: str, additions: Mapping[int, Sequence[str]] | None = None
) -> None:
    """Bring the store up to this version's format.

    `types` spells the column types for this database; a `name` sorts byte by byte, and `fail_with`
    opens a call whose error quotes its last argument. `additions` are the database's own statements, by
    version. `where` is a server's address, or SQLite's file.
    """
    with db.transaction(sync=True, lock="format"):
        db.execute("CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL)")
        version = stored_version(db, where)
        if 0 < version < len(MIGRATIONS) and (run_id := _run_with_owner(db, where)):
            raise StoreError(
                f"{where} must be migrated to format {len(MIGRATIONS)}, but an older Headway is still "
                f"driving run {run_id}. It was left untouched. Let that run end, or kill its process and "
                "resume the run with this version."
            )
        for number, steps in enumerate(MIGRATIONS[version:], version + 1):
            for step in (*steps, *(additions or {}).get(number, ())):
                if isinstance(step, str):
                    db.execute(step.format_map(types))
                else:
                    step(db)
            db.execute("INSERT INTO format VALUES (?)", (number,))


def _run_with_owner(db: Database, where: str) -> str | None:
    if db.remote:
        sql = "SELECT run_id FROM runs JOIN leases ON run = number WHERE expires_at > unix_now() LIMIT 1"
        return next((run_id for (run_id,) in db.execute(sql)), None)
    owners = FileLockOwners(Path(where).parent)
    unfinished = db.stream("SELECT run_id, number FROM runs WHERE finished_at IS NULL")
    return min((run_id for run_id, number in unfinished if owners.is_locked(number)), default=None)


def stored_version(db: Database, where: str) -> int:
    version: int = db.execute("SELECT COALESCE(MAX(version), 0) FROM format")[0][0]
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{where} has format {version}, from a newer Headway; this one reads up to format "
            f"{len(MIGRATIONS)}. It was left untouched. Upgrade Headway, or use another store."
        )
    return version
