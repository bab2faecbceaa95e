"""Runs coroutines for blocking callers on one event loop, which keeps running between their calls."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import TypeVar

_T = TypeVar("_T")
_CANCEL_SECONDS = 2.0
_starting = threading.RLock()


def run_in_background(work: Callable[[], Awaitable[_T]]) -> _T:
    """Runs `work` in the caller's context. If the wait is interrupted, as by Ctrl-C, `work` is cancelled."""
    with _starting:
        loop = _loop_of(os.getpid())
    ended = Future[None]()

    async def run() -> _T:
        try:
            return await work()
        finally:
            ended.set_result(None)

    result = asyncio.run_coroutine_threadsafe(run(), loop)
    # The garbage collector may close a stream on the loop's own thread, which cannot wait for itself.
    if threading.current_thread().name == "headway-loop":
        return None  # type: ignore[return-value]
    try:
        return result.result()
    except BaseException:
        if result.cancel():
            wait([ended], _CANCEL_SECONDS)
        raise


@cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """The cache is keyed by `pid`, since a forked child has no copy of the loop's thread."""
    loop = asyncio.SelectorEventLoop()
    threading.Thread(target=loop.run_forever, name="headway-loop", daemon=True).start()
    return loop


os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)
