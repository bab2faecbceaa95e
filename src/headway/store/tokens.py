"""Keeps the text of models' streamed replies in pieces, so that other processes can follow it."""

from __future__ import annotations

from msgspec import Struct

from headway.store.database import Database, from_json, to_json
from headway.store.log.rows import id_range

_APPEND = """
    INSERT INTO tokens VALUES ((SELECT COALESCE(MAX(id), ?) + 1 FROM tokens WHERE id BETWEEN ? AND ?), ?)"""


class Piece(Struct, array_like=True, gc=False):
    path: str
    reply: str
    """This is the same in all pieces of one reply."""
    at: float
    text: str
    broke_off: bool = False


def append(db: Database, run: int, piece: Piece) -> None:
    first, last = id_range(run)
    values = [(first, first, last, to_json(piece))]
    if not db.remote:
        return db.execute_many(_APPEND, values)
    # The lock makes ids appear in order, so a reader that follows them misses none.
    with db.transaction(lock=f"tokens:{run}"):
        db.execute_many(_APPEND, values)


def after(db: Database, run: int, position: int) -> list[Piece]:
    """Returns the run's pieces, less the first `position` of them."""
    first, last = id_range(run)
    sql = "SELECT body FROM tokens WHERE id > ? AND id <= ? ORDER BY id"
    return [from_json(body, Piece) for (body,) in db.execute(sql, (first + position, last))]
