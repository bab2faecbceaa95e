"""Waits for a run to end: shows its progress, handles signals, prints its output and exits."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import redirect_stdout, suppress
from typing import Any, NoReturn

import click

from headway.cli.narration import ending_lines
from headway.cli.output import ReaderGone, note, print_bytes, print_record
from headway.cli.progress import Progress
from headway.core.errors import HeadwayError, StoreError
from headway.core.status import EXIT_CODES, ArtifactState, RunStatus
from headway.engines import open_engine
from headway.engines.engine import Engine
from headway.engines.updates import Watcher
from headway.runtime.blocking import run_on_new_loop
from headway.runtime.signals import on_stop_signals
from headway.views.queries import verified_chunks
from headway.views.records import RunRecord

Start = Callable[[Engine, Watcher], Coroutine[Any, Any, RunRecord]]


def drive(start: Start, quiet: bool, as_json: bool) -> NoReturn:
    """Call `start(engine, watch)`, show progress, print the output or the record, and exit with its code."""
    record = wait_for(start, Progress(quiet=quiet))
    finish(record, as_json=as_json, quiet=quiet)


def wait_for(start: Start, progress: Progress) -> RunRecord:
    engine = open_engine()
    try:
        # Code of the user's may print in this process, and stdout is for the result alone.
        with redirect_stdout(sys.stderr), progress:
            return run_on_new_loop(_until_ended(engine, start, progress))
    except StoreError as error:
        run_id = error.run_id if progress.record is None else progress.record.run_id
        if run_id is None:
            raise
        is_ours = progress.record is not None and not os.environ.get("HEADWAY_TEMPORAL")
        raise HeadwayError(
            f"{error}\nRun {run_id} {'was interrupted' if is_ours else 'may be under way'}. "
            f"When that is put right:\n  headway resume {run_id}"
        ) from error


def finish(record: RunRecord, *, as_json: bool, quiet: bool, even_partial: bool = False) -> NoReturn:
    succeeded, last = record.status is RunStatus.SUCCEEDED, record.output_stage
    has_output = succeeded and last.artifact_state is ArtifactState.VALIDATED
    if not (quiet and succeeded) or record.warning:
        note("\n".join(ending_lines(record)))
    # A reader that leaves early changes nothing about how the run ended.
    with suppress(ReaderGone):
        if as_json:
            if last.artifact and has_output:
                verified_chunks(record, last.artifact.body)  # The record would just omit a corrupt artifact.
            print_record(record)
        elif last.artifact and (has_output or even_partial):
            print_bytes(verified_chunks(record, last.artifact.body))
    raise click.exceptions.Exit(1 if record.exit_code is None else record.exit_code)


async def _until_ended(engine: Engine, start: Start, progress: Progress) -> RunRecord:
    work = asyncio.create_task(start(engine, progress.watch))
    second_cancel: list[asyncio.Task[None]] = []

    def on_first_signal() -> None:
        progress.say("Cancelling. A second Ctrl-C stops cleanup stages too.")
        work.cancel()

    def on_later_signal() -> None:
        if not second_cancel:
            progress.say("Stopping cleanup stages.")
            second_cancel.append(asyncio.create_task(_cancel_again(engine, progress)))

    on_stop_signals(on_first_signal, on_later_signal)
    try:
        return await work
    except asyncio.CancelledError:
        if progress.record is None:
            raise click.exceptions.Exit(EXIT_CODES[RunStatus.CANCELLED]) from None
        record = RunRecord.load(engine.store, progress.record.run_id)
        # A start that only joined the run has left it going, but Ctrl-C means stop.
        return record if record.finished_at else await engine.cancel(record.run_id)


async def _cancel_again(engine: Engine, progress: Progress) -> None:
    if progress.record is not None:
        with suppress(HeadwayError):  # The run may have ended meanwhile.
            await engine.cancel(progress.record.run_id, wait=False)
