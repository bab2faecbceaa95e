"""Repeats the periodic tasks of `serve`. One that fails is logged once, and is tried again."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from headway.core.errors import HeadwayError
from headway.engines.launcher import Stopping
from headway.runtime.clock import active_clock

_log = logging.getLogger("headway.serve")


class PeriodicTasks:
    def __init__(self) -> None:
        self.errors: dict[str, str] = {}
        """It maps the name of each task that is failing now to its error."""

    @contextmanager
    def logging_errors(self, what: str) -> Iterator[None]:
        try:
            yield
        except Stopping:
            pass
        except Exception as error:
            if self.errors.get(what) != str(error):
                _log.error("%s is held up: %s", what, error, exc_info=not isinstance(error, HeadwayError))
            self.errors[what] = str(error)
        else:
            if self.errors.pop(what, None) is not None:
                _log.info("%s works again.", what)

    async def repeat(self, what: str, task: Callable[[], Awaitable[object]], seconds: int) -> NoReturn:
        """Run `task` on whole seconds. Sleeps are short, since timers miss clock steps and suspends."""
        while True:
            with self.logging_errors(what):
                await task()
            await asyncio.sleep(seconds - active_clock.get().wall() % seconds + 0.002)
