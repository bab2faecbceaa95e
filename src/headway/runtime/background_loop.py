"""Runs coroutines for blocking callers on one event loop, which keeps running between their calls."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from typing import TypeVar

from headway.runtime.blocking import has_green_threads, has_running_loop, second_loop_refused
from headway.runtime.threads import Handoff

_T = TypeVar("_T")
_CANCEL_SECONDS = 2.0


class _Background:
    """Each process has its own, since a forked child has no copy of the loop's thread."""

    def __init__(self) -> None:
        self.loop = asyncio.SelectorEventLoop()
        self.thread: threading.Thread | None = None
        self._callers = 0
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        with self._lock:
            if self.thread is None:
                if has_green_threads() and has_running_loop():
                    raise second_loop_refused()
                self.thread = threading.Thread(target=self.loop.run_forever, name="headway-loop", daemon=True)
                self.thread.start()
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            # Under green threads, this loop would keep any other from running.
            if self.thread and has_green_threads() and not self._callers and not asyncio.all_tasks(self.loop):
                self.loop.call_soon_threadsafe(self.loop.stop)
                self.thread.join()
                self.thread = None


_by_process: dict[int, _Background] = {}


def run_in_background(work: Callable[[], Awaitable[_T]]) -> _T | None:
    """Runs `work` in the caller's context. If the wait is interrupted, as by Ctrl-C, `work` is cancelled."""
    background = _by_process.get(os.getpid()) or _by_process.setdefault(os.getpid(), _Background())
    ended = Handoff[None]()

    async def run() -> _T:
        try:
            return await work()
        finally:
            ended.set_result(None)

    # The garbage collector may close a stream on the loop's own thread, which cannot wait for itself.
    if threading.current_thread() is background.thread:
        asyncio.run_coroutine_threadsafe(run(), background.loop)
        return None
    with background:
        result = asyncio.run_coroutine_threadsafe(run(), background.loop)
        try:
            return result.result()
        except BaseException:
            if result.cancel():
                wait([ended], _CANCEL_SECONDS)
            raise
