"""Small JSON values that runs and processes share: breakers, rates, spend, idempotent calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from headway.runtime.clock import active_clock
from headway.store.database import Database, from_json, to_json

_V = TypeVar("_V")
_R = TypeVar("_R")
_LIVE = "(expires_at IS NULL OR expires_at > ?)"
_PUT = """
    INSERT INTO shared VALUES (?, ?, ?, ?)
    ON CONFLICT (kind, key) DO UPDATE SET body = excluded.body, expires_at = excluded.expires_at"""
SPENT_KEYS = "spent_keys"
"""This kind keeps, by a pruned run's pipeline and key, the `key_generation` of the next such run."""
FOLLOWED_RUNS = "followed_runs"
"""This kind has the id of each run whose events someone is reading."""
WATCHED_PIPELINES = "watched_pipelines"
"""This kind has the name of each pipeline whose waiting runs a live program carries on."""
RUN_RETRIES = "run_retries"
"""This kind keeps, by run id, the number of retries that layers inside the run's stages made."""


class SharedState:
    def __init__(self, db: Database) -> None:
        self._db = db

    def get(self, kind: str, key: str, type: type[_V]) -> _V | None:
        body = self._body(kind, key)
        return None if body is None else from_json(body, type)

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
        """Changes a value atomically. `change` returns the value to keep (None deletes it) and the result.

        If the connection is cut, `change` is called again, unless its value turns out to have been stored.
        """
        committing: list[tuple[str | None, _R]] = []

        def try_once() -> _R:
            with self._db.transaction(sync=sync, lock=f"{kind}:{key}"):
                stored = self._body(kind, key)
                if committing and committing[0][0] == stored:
                    return committing[0][1]
                value, result = change(None if stored is None else from_json(stored, type))
                body = None if value is None else to_json(value)
                if body is None:
                    self._db.execute("DELETE FROM shared WHERE kind = ? AND key = ?", (kind, key))
                else:
                    self._db.execute(_PUT, (kind, key, body, expires_at))
                committing[:] = [(body, result)]
            return result

        return self._db.patiently(try_once)

    def set_flag(self, kind: str, key: str, *, until: float) -> None:
        self.update(kind, key, bool, lambda _: (True, None), expires_at=until)

    def remove_expired(self) -> None:
        self._db.execute("DELETE FROM shared WHERE expires_at <= ?", (active_clock.get().wall(),))

    def _body(self, kind: str, key: str) -> str | None:
        sql = f"SELECT body FROM shared WHERE kind = ? AND key = ? AND {_LIVE}"
        rows = self._db.execute(sql, (kind, key, active_clock.get().wall()))
        return rows[0][0] if rows else None
