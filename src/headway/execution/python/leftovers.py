"""Whether a call has left its worker as it found it. These checks run after every call, so they are cheap."""

from __future__ import annotations

import os
import resource
import sys
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from headway.execution.environment import raw_environment

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

_SETTLE_SECONDS = 0.05


class Baseline:
    """The worker as it was once its modules had been imported."""

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._children_usage = _usage_of_children()
        self.reset()

    def reset(self) -> None:
        self._threads = threading.active_count()
        self._environment = dict(raw_environment())
        self._streams = sys.stdout, sys.stderr

    def set_variable(self, name: str, value: str | None) -> None:
        key = name.encode()
        if value is None:
            os.environb.pop(key, None)
            self._environment.pop(key, None)
        else:
            os.environb[key] = self._environment[key] = os.fsencode(value)

    def holds(self) -> bool:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        return (
            threading.active_count() <= self._threads
            and raw_environment() == self._environment
            and (sys.stdout, sys.stderr) == self._streams
            and not sys.stdout.closed
            and not _has_children()
            # Where orphans do not come back to us, any child that has ended may have left one.
            and (self._exact or _usage_of_children() == self._children_usage)
        )


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _usage_of_children() -> resource.struct_rusage:
    return resource.getrusage(resource.RUSAGE_CHILDREN)


class StageLoop:
    """One event loop for all calls, since a client that a module keeps is tied to the loop it first met."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._threads: ThreadPoolExecutor | None = None
        self._threads_before: int | None = None

    def run(self, work: Awaitable[Any]) -> Any:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        if self._loop is None:
            self._loop = asyncio.new_event_loop()
        if self._threads is None:
            self._threads = ThreadPoolExecutor()
            self._loop.set_default_executor(self._threads)
        self._threads_before = threading.active_count()
        asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(work)

    def settle(self) -> bool:
        """Cancel the tasks that the call left, and end the loop's idle threads. False if a task remains."""
        loop, before = self._loop, self._threads_before
        if loop is None or before is None:
            return True
        import asyncio

        self._threads_before = None
        if tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            with suppress(BaseException):
                loop.run_until_complete(asyncio.wait(tasks, timeout=_SETTLE_SECONDS))
        if self._threads is not None and threading.active_count() > before:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._threads, give_up_at = None, time.monotonic() + _SETTLE_SECONDS
            while threading.active_count() > before and time.monotonic() < give_up_at:
                time.sleep(0.0002)
        return not (tasks and asyncio.all_tasks(loop))
