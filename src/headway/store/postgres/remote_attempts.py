"""Attempts that a run's owner offers to other workers. Temporal delivers an id; the rest is in `errands`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from headway.core.events import Outcome
from headway.core.kept import Cut
from headway.core.state import Attempt
from headway.runtime.clock import steady
from headway.store.database import Database, to_json
from headway.store.postgres.leases import OWNER, Lease, Leases
from headway.store.postgres.owners import seats_lock

_HAS_LEASE = "EXISTS (SELECT FROM leases WHERE leases.run = errands.run AND expires_at > unix_now() AND {})"
_SENDER_HAS_LEASE = _HAS_LEASE.format(f"seat = '{OWNER}' AND token = sender")


class RemoteAttempt(msgspec.Struct):
    run_id: str
    attempt: Attempt
    feedback: str | None
    traceparent: str | None
    fan_out_id: str
    """The items of one fan-out share this for as long as its inputs stay the same."""
    cuts: tuple[Cut, ...] = ()


class Taken(NamedTuple):
    offer: RemoteAttempt
    lease: Lease
    ends_at: float
    """This is the attempt's limit, on this machine's steady clock."""


class Progress(NamedTuple):
    taken: bool
    stop: bool
    outcome: str | None
    taker_has_lease: bool
    sender_has_lease: bool


class RemoteAttempts:
    """The worker that takes one holds its own lease, so the run gets no new owner while the attempt lives."""

    def __init__(self, db: Database, leases: Leases) -> None:
        self._db = db
        self._leases = leases

    def offer(self, id: str, offer: RemoteAttempt, sender: Lease, ends_at: float) -> None:
        self._db.execute_many(
            "INSERT INTO errands (id, run, sender, body, ends_at) VALUES (?, ?, ?, ?, unix_now() + ?)",
            [(id, sender.run, sender.token, to_json(offer), ends_at - steady())],
        )

    def withdraw(self, id: str) -> None:
        """Does nothing if it was taken. An offer that has no row was never taken, and never will be."""
        self._db.execute("DELETE FROM errands WHERE id = ? AND NOT taken", (id,))

    def stop(self, id: str) -> None:
        self._db.execute("UPDATE errands SET stop = true WHERE id = ?", (id,))

    def take(self, id: str) -> Taken | None:
        for (run,) in self._db.execute("SELECT run FROM errands WHERE id = ?", (id,)):
            with self._db.transaction(sync=True, lock=seats_lock(run)):
                asked_at = steady()
                rows = self._db.execute(
                    f"UPDATE errands SET taken = true WHERE id = ? AND NOT taken AND {_SENDER_HAS_LEASE} "
                    "RETURNING body, ends_at - unix_now()",
                    (id,),
                )
                lease = self._leases.take(run, id) if rows else None
            if lease is not None:
                self._leases.keep(lease)
                body, seconds = rows[0]
                return Taken(msgspec.json.decode(body, type=RemoteAttempt), lease, asked_at + seconds)
        return None

    def finish(self, lease: Lease, outcome: Outcome, save_artifact: Callable[[], object]) -> None:
        def write() -> None:
            save_artifact()
            sql = "UPDATE errands SET outcome = ? WHERE id = ?"
            self._db.execute_many(sql, [(to_json(outcome), lease.seat)])

        self._leases.commit([lease], write, sync=True)

    def progress(self, ids: Sequence[str]) -> dict[str, Progress]:
        sql = (
            f"SELECT id, taken, stop, outcome, {_HAS_LEASE.format('seat = id')}, {_SENDER_HAS_LEASE} "
            "FROM errands WHERE id = ANY(?)"
        )
        return {id: Progress(*rest) for id, *rest in self._db.execute(sql, (list(ids),))}
