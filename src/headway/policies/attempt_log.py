"""Gives each attempt one writer of its log in this process."""

from __future__ import annotations

import atexit
import os
from typing import TYPE_CHECKING

from headway.runtime.context import StageContext

if TYPE_CHECKING:
    from headway.store.log.writer import LogWriter

_writers: dict[tuple[object, ...], LogWriter] = {}


def _key(stage: StageContext) -> tuple[object, ...]:
    return stage.home, stage.run_id, stage.path, stage.role, stage.attempt


def log_of(stage: StageContext) -> LogWriter:
    if (writer := _writers.get(key := _key(stage))) is None:
        from headway.store import open_store
        from headway.store.log.writer import LogWriter

        rows = open_store(stage.home, stage.store_url or "").log
        writer = LogWriter(rows, stage.run_number, stage.path, stage.role, stage.attempt)
        writer = _writers.setdefault(key, writer)
    return writer


def has_log(stage: StageContext) -> bool:
    """Returns whether this process has written to the attempt's log."""
    return bool(_writers) and _key(stage) in _writers


def close_log(stage: StageContext) -> None:
    """Commits the attempt's notes of replays, and frees its writer. Call it when the attempt ends."""
    if _writers and (writer := _writers.pop(_key(stage), None)) is not None:
        writer.flush()


@atexit.register
def _close_all() -> None:
    while _writers:
        _writers.popitem()[1].flush()


os.register_at_fork(after_in_child=_writers.clear)
