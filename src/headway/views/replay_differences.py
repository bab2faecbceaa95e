"""Says where an attempt first asked for something other than what an earlier attempt had."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from headway.core.log import NOT_SHAPING_FIELDS, Entry
from headway.core.status import Role
from headway.runtime.inert_text import inert
from headway.store.database import Database
from headway.store.log.contents import ContentReader
from headway.store.log.rows import LogRows
from headway.views.log_records import StepRecord

_CHARS_BEFORE, _CHARS_AFTER = 30, 50
_ABSENT = object()


def first_difference(db: Database, run: int, path: str, attempt: int, earlier: int) -> str | None:
    """Return a sentence about the first call or step of `attempt` that attempt `earlier` did not make."""

    def made_by(number: int) -> list[Entry]:
        entries = LogRows(db).entries(run, path, role=Role.MAIN, attempt=number)
        return [entry for entry in entries if entry.identity and entry.kind in ("call", "step")]

    before, now = made_by(earlier), made_by(attempt)
    known, repeated = {entry.identity for entry in before}, {entry.identity for entry in now}
    new = next((entry for entry in now if entry.identity not in known), None)
    if new is None:
        return None
    position = [entry for entry in now if entry.kind == new.kind].index(new) + 1
    place = f"model call {position} ({new.name})" if new.kind == "call" else f"step {position} ({new.name})"
    skipped = (
        e for e in before if e.identity not in repeated and (e.kind, e.within) == (new.kind, new.within)
    )
    old = next((entry for entry in skipped if new.kind == "call" or entry.name == new.name), None)
    if old is None:
        return f"The replay first differed at {place}, which attempt {earlier} did not make."
    reader = ContentReader(db, run, path)
    changes = _changes(StepRecord(old, reader).arguments, StepRecord(new, reader).arguments, "")
    return inert(f"The replay first differed at {place}: {next(changes, 'what changed is masked')}.")


def _changes(old: Any, new: Any, where: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            if where or key not in NOT_SHAPING_FIELDS:
                yield from _changes(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{where}.{key}")
    elif isinstance(old, list) and isinstance(new, list):
        for at, (was, now) in enumerate(zip_longest(old, new, fillvalue=_ABSENT)):
            yield from _changes(was, now, f"{where}[{at}]")
    elif old != new:
        was, now = (
            "absent" if each is _ABSENT else msgspec.json.encode(each).decode() for each in (old, new)
        )
        same = next((at for at, (a, b) in enumerate(zip_longest(was, now)) if a != b), 0)
        yield f"{where.lstrip('.') or 'it'} was {_around(was, same)}, and is now {_around(now, same)}"


def _around(text: str, at: int) -> str:
    start, end = max(0, at - _CHARS_BEFORE), at + _CHARS_AFTER
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
