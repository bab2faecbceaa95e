"""Drives runs in the background of `serve` or of a program, each in a task of its own."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from headway.core.errors import HeadwayError
from headway.core.quantities import format_duration
from headway.engines.engine import Engine
from headway.engines.updates import Detached, Update, Watcher
from headway.views.records import RunRecord

Work = Callable[[Watcher], Coroutine[Any, Any, RunRecord]]

_DETACH_SECONDS = 10.0


class Stopping(HeadwayError):
    def __init__(self) -> None:
        super().__init__("The server is stopping. Try again once it is back.")


class Launcher:
    """Owns the tasks that drive runs. It never cancels one, since that would cancel its run."""

    def __init__(self, engine: Engine, log: logging.Logger) -> None:
        self.stopping = False
        self._log = log
        self._engine = engine
        self._work: dict[asyncio.Task[None], RunRecord | None] = {}

    def launch(self, work: Work, verb: str = "started") -> asyncio.Future[RunRecord]:
        """Start `work`. The future gets the record once the run exists, or the error that refused it."""
        if self.stopping:
            raise Stopping
        begun: asyncio.Future[RunRecord] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(self._drive(work, verb, begun))
        self._work[task] = None
        task.add_done_callback(self._work.pop)
        return begun

    def records(self) -> list[RunRecord]:
        return [record for record in list(self._work.values()) if record is not None]

    def drives(self, record: RunRecord) -> bool:
        return record in self._work.values()

    async def until_idle(self) -> None:
        while self._work:
            await asyncio.wait(self._work)

    async def stop(self, drain: float, hurry: asyncio.Event) -> None:
        """Leave the runs for the next start. Running effects get `drain` seconds, to avoid doubt."""
        self.stopping = True
        self._engine.stop_admitting()
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + drain
        if self._effects_are_running():
            self._log.info(
                "Waiting up to %s for running effects. Signal again to stop now.", format_duration(drain)
            )
        while self._effects_are_running() and loop.time() < give_up_at and not hurry.is_set():
            await asyncio.sleep(0.02)
        give_up_at = loop.time() + _DETACH_SECONDS
        while self._work and loop.time() < give_up_at:
            # This repeats, since a start that was waiting for the store may have got its run by now.
            self._engine.detach()
            await asyncio.wait(self._work, timeout=0.1)

    def _effects_are_running(self) -> bool:
        return any(record.has_effect_running for record in self.records())

    async def _drive(self, work: Work, verb: str, begun: asyncio.Future[RunRecord]) -> None:
        task = asyncio.current_task()
        assert task is not None

        def watch(update: Update) -> None:
            record = self._work[task] = update.record
            if not begun.done():
                begun.set_result(record)
                if record.finished_at is None:
                    self._log.info("%s: run %s %s.", record.pipeline, record.run_id, verb)

        try:
            record = await work(watch)
        except Exception as error:
            if not begun.done():
                begun.set_exception(Stopping() if isinstance(error, Detached) else error)
            elif (left := self._work[task]) is not None:
                _report_interruption(self._log, left, error)
            return
        if not begun.done():
            begun.set_result(record)
        level = logging.WARNING if record.exit_code else logging.INFO
        ending = f"{record.status}. {record.error or ''}".rstrip()
        self._log.log(level, "%s: run %s %s", record.pipeline, record.run_id, ending)


def _report_interruption(log: logging.Logger, record: RunRecord, error: Exception) -> None:
    if isinstance(error, Detached):
        log.info("%s: run %s is left for the next start.", record.pipeline, record.run_id)
    else:
        unexpected = None if isinstance(error, HeadwayError) else error
        log.error(
            "%s: run %s was interrupted: %s", record.pipeline, record.run_id, error, exc_info=unexpected
        )
