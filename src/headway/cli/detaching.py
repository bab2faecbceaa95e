"""Carries out `--detach`: a child process drives the runs, and the command returns once it has them."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, BinaryIO, NoReturn

import click
import msgspec

from headway.cli.output import note, print_lines, print_record
from headway.core.errors import HeadwayError, UsageError
from headway.runtime.signals import on_stop_signals

if TYPE_CHECKING:
    from headway.engines.background import Background
    from headway.views.records import RunRecord

Start = Callable[["Background"], Awaitable["RunRecord"]]
_DRAIN_SECONDS = 60.0


class _Report(msgspec.Struct):
    run_ids: list[str] = []
    refusals: list[str] = []


def detach(starts: list[Start], as_json: bool) -> NoReturn:
    """Call this before the store is opened or a thread is started, since it forks."""
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(reading)
        os.setsid()
        _discard(1, 2)  # Whoever reads the command's output must see its end.
        _serve(starts, os.fdopen(writing, "wb", buffering=0))
        raise click.exceptions.Exit
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        line = pipe.readline()
    if not line:
        raise HeadwayError("The background process died as it started. To see why, leave out --detach.")
    _print(msgspec.json.decode(line, type=_Report), as_json)


def _print(report: _Report, as_json: bool) -> NoReturn:
    from headway.cli.narration import ending_lines
    from headway.store import open_store
    from headway.views.records import RunRecord

    code = 0
    for run_id in report.run_ids:
        record = RunRecord.load(open_store(), run_id)
        if as_json:
            print_record(record)
        else:
            print_lines([run_id])
        if record.finished_at == record.started_at:  # It was skipped, and so never began.
            note("\n".join(ending_lines(record)))
            code = record.exit_code or 0
    if report.refusals:
        raise UsageError("\n".join(report.refusals))
    raise click.exceptions.Exit(code)


def _serve(starts: list[Start], pipe: BinaryIO) -> None:
    from headway.engines.background import Background
    from headway.store import open_store

    loop, report, background = asyncio.new_event_loop(), _Report(), None
    for start in starts:
        try:
            background = background or Background(open_store())
            report.run_ids.append(loop.run_until_complete(start(background)).run_id)
        except HeadwayError as error:
            report.refusals.append(str(error))
    _discard(0)
    with suppress(BrokenPipeError), pipe:
        pipe.write(msgspec.json.encode(report) + b"\n")
    if background is not None:
        loop.run_until_complete(_until_done(background))


async def _until_done(background: Background) -> None:
    """A stop signal leaves the runs to be resumed."""
    stop = asyncio.Event()
    on_stop_signals(stop.set, background.engine.detach)
    ends = (background.launcher.until_idle(), stop.wait())
    await asyncio.wait([asyncio.create_task(end) for end in ends], return_when=asyncio.FIRST_COMPLETED)
    await background.stop(_DRAIN_SECONDS)


def _discard(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nowhere:
        for descriptor in descriptors:
            os.dup2(nowhere.fileno(), descriptor)
