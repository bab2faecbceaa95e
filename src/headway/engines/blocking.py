"""Driving an engine from code that is not async."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 5 us a call.
import asyncio
import inspect
import os
import threading
import weakref
from collections.abc import Coroutine
from typing import Any, TypeVar

from headway.execution.own_loop import OwnLoop

_T = TypeVar("_T")


class _ThreadLoop:
    """A thread keeps its loop between runs: making one costs more than a short run does."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.runner = asyncio.Runner(loop_factory=OwnLoop)
        self.loop = self.runner.get_loop()
        weakref.finalize(self, self.loop.close)


class _CtrlC:
    """The first cancels the task. `Runner.run` does the same, but takes a twentieth of a short run to."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self.pressed = False
        self._task = task

    def __call__(self, *_: object) -> None:
        if self.pressed or self._task.done():
            raise KeyboardInterrupt
        self.pressed = True
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)


_local = threading.local()


def keeps_nobody_waiting() -> bool:
    """Whether the running task may block: its loop is `run_blocking`'s own, and has no other."""
    loop = asyncio.get_running_loop()
    return isinstance(loop, OwnLoop) and len(asyncio.all_tasks(loop)) == 1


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
        return _run_to_end(kept.loop, work)
    except BaseException:
        # A second Ctrl-C, or a signal handler that raised, left the run owned by a loop that stands still.
        if inspect.getcoroutinestate(work) != inspect.CORO_CLOSED:
            del _local.loop
            kept.runner.close()
        raise


def _run_to_end(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, _T]) -> _T:
    task = loop.create_task(work)
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return loop.run_until_complete(task)
    signal.signal(signal.SIGINT, ctrl_c := _CtrlC(task))
    try:
        result = loop.run_until_complete(task)
    except asyncio.CancelledError:
        if ctrl_c.pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        if (handler := signal.signal(signal.SIGINT, signal.default_int_handler)) is not ctrl_c:
            signal.signal(signal.SIGINT, handler)  # A stage set its own.
    if ctrl_c.pressed and not task.cancelling():  # It ended before it could be cancelled.
        raise KeyboardInterrupt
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
