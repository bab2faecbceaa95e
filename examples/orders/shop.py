"""Stand-ins for a shop's order, payment, stock and shipping services, kept in one SQLite file.

Each takes a key and ignores a repeat of it, as payment providers do, so the stages are `idempotent`.
"""

import os
import sqlite3
from contextlib import closing, contextmanager

STOCK = {"kettle": 3, "teapot": 0}
PRICES = {"kettle": 40, "teapot": 25}
DESTINATIONS = {"KR", "US", "DE"}


@contextmanager
def _books():
    with closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"), timeout=30)) as db, db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, kind, subject, amount, void)")
        yield db


def enter(key, kind, subject, amount, *, limit=None):
    """Returns False, entering nothing, if the subject's total would pass `limit`."""
    with _books() as db:
        others = "SELECT TOTAL(amount) FROM entries WHERE kind = ? AND subject = ? AND key != ? AND NOT void"
        if limit is not None and db.execute(others, (kind, subject, key)).fetchone()[0] + amount > limit:
            return False
        db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, 0)", (key, kind, subject, amount))
        return True


def void(key):
    with _books() as db:
        db.execute("UPDATE entries SET void = 1 WHERE key = ?", (key,))


def standing():
    with _books() as db:
        return db.execute(
            "SELECT kind, subject, amount FROM entries WHERE NOT void ORDER BY rowid"
        ).fetchall()
