"""Small JSON values that runs and processes share: breakers, rates, spend, idempotent calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from headway.clock import active_clock
from headway.store.database import Database, from_json, to_json

_V = TypeVar("_V")
_R = TypeVar("_R")
_LIVE = "(expires_at IS NULL OR expires_at > ?)"
SPENT_KEYS = "spent_keys"
"""The kind under which a pruned run's pipeline and key keep the `key_generation` of the next such run."""
RUN_RETRIES = "run_retries"
"""The kind under which each run's id keeps the number of retries that layers inside its stages made."""


class SharedState:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, kind: str, key: str, type: type[_V]) -> _V | None:
        sql = f"SELECT body FROM shared WHERE kind = ? AND key = ? AND {_LIVE}"
        rows = self._db.execute(sql, (kind, key, active_clock.get().wall()))
        return from_json(rows[0][0], type) if rows else None

    def all(self, kind: str, type: type[_V]) -> dict[str, _V]:
        sql = f"SELECT key, body FROM shared WHERE kind = ? AND {_LIVE} ORDER BY key"
        rows = self._db.execute(sql, (kind, active_clock.get().wall()))
        return {key: from_json(body, type) for key, body in rows}

    def update(
        self,
        kind: str,
        key: str,
        type: type[_V],
        change: Callable[[_V | None], tuple[_V | None, _R]],
        *,
        expires_at: float | None = None,
        sync: bool = False,
    ) -> _R:
        """Atomic across processes. `change` gives the value to keep (None deletes) and what to return."""
        with self._db.transaction(sync=sync, lock=f"{kind}:{key}"):
            value, result = change(self.get(kind, key, type))
            if value is None:
                self._db.execute("DELETE FROM shared WHERE kind = ? AND key = ?", (kind, key))
            else:
                self._db.execute(
                    "INSERT INTO shared VALUES (?, ?, ?, ?) ON CONFLICT (kind, key) "
                    "DO UPDATE SET body = excluded.body, expires_at = excluded.expires_at",
                    (kind, key, to_json(value), expires_at),
                )
        return result

    def remove_expired(self) -> None:
        self._db.execute("DELETE FROM shared WHERE expires_at <= ?", (active_clock.get().wall(),))
