"""What `serve` says on stderr."""

from __future__ import annotations

import logging
import time

from headway.authoring import check_environment
from headway.cli.output import note
from headway.cli.tables import local_time
from headway.core.program import Program
from headway.core.schedule import next_slot
from headway.errors import UsageError
from headway.masking import mask


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"{local_time(record.created)} {mask(self.format(record))}".rstrip())


def log_to_stderr() -> None:
    """The server's own doings, and the warnings of all else."""
    handler = _Notes()
    handler.addFilter(lambda record: record.name == "headway.serve" or record.levelno >= logging.WARNING)
    logging.getLogger().addHandler(handler)
    logging.getLogger("headway.serve").setLevel(logging.INFO)


def describe(program: Program) -> str:
    schedule = program.spec.schedule
    slot = schedule and next_slot(schedule, time.time())
    line = f"Serving {program.spec.name}: " + (f"next slot {local_time(slot)}." if slot else "no schedule.")
    try:
        check_environment(program)
    except UsageError as error:
        return f"{line}\n  It cannot run on this machine: {error}"
    return line
