"""Gives each attempt one writer of its log in this process."""

from __future__ import annotations

from typing import TYPE_CHECKING

from headway.runtime.attempt_locals import attempt_local
from headway.runtime.context import StageContext

if TYPE_CHECKING:
    from headway.store.log.writer import LogWriter


def log_of(stage: StageContext) -> LogWriter:
    return attempt_local(stage, _open_writer)


def _open_writer(stage: StageContext) -> LogWriter:
    from headway.store import open_store
    from headway.store.log.writer import LogWriter

    rows = open_store(stage.home, stage.store_url or "").log
    return LogWriter(rows, stage.run_number, stage.path, stage.role, stage.attempt)
