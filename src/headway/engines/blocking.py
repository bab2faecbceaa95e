"""Driving an engine from code that is not async."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import os
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

_T = TypeVar("_T")


class _KeptLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self.pid = os.getpid()

    def close(self) -> None:
        # A forked child shares its parent's poller, and a daemon thread may be driving a run at exit.
        if self.pid == os.getpid() and not self.is_running():
            super().close()


class _ThreadLoop:
    """A thread keeps its loop between runs: making one costs more than a short run does."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.runner = asyncio.Runner(loop_factory=_KeptLoop)
        weakref.finalize(self, self.runner.get_loop().close)


_local = threading.local()


def run_blocking(work: Coroutine[Any, Any, _T]) -> _T:
    """Ctrl-C cancels `work`, waits for it, and is raised as `KeyboardInterrupt`."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _run_beside_loop(work)
    if not hasattr(_local, "loop") or _local.loop.pid != os.getpid():
        _local.loop = _ThreadLoop()
    kept = _local.loop
    try:
        result: _T = kept.runner.run(work, context=contextvars.copy_context())
    except BaseException:
        # A second Ctrl-C, or a signal handler that raised, left the run owned by a loop that stands still.
        if inspect.getcoroutinestate(work) != inspect.CORO_CLOSED:
            del _local.loop
            kept.runner.close()
        raise
    return result


def _run_beside_loop(work: Coroutine[Any, Any, _T]) -> _T:
    """In a notebook this thread's loop is already running, so the work gets a thread of its own."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    ended = threading.Event()

    def drive() -> None:
        try:
            loop.run_until_complete(asyncio.wait([task]))
        finally:
            ended.set()

    threading.Thread(target=drive, name="headway-run").start()
    try:
        ended.wait()
    except KeyboardInterrupt:
        loop.call_soon_threadsafe(task.cancel)
        ended.wait()
        raise
    finally:
        if ended.is_set():
            loop.close()
    return task.result()
