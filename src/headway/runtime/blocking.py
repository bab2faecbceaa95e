"""Runs Headway's coroutines for callers that are not async."""

from __future__ import annotations

import asyncio
import os
import signal
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from headway.core.errors import UsageError
from headway.runtime.loading import modules_that_run_at_import
from headway.runtime.own_loop import OwnLoop, cancel_all_tasks

_T = TypeVar("_T")


class _ThreadLoop:
    """A thread keeps its loop between runs: making one costs more than a short run does."""

    def __init__(self) -> None:
        self.loop = OwnLoop()
        self.close_with_thread = weakref.finalize(self, self.loop.close)


class _CtrlC:
    """Handles SIGINT. The first one only cancels the task, since an exception could land anywhere."""

    pressed = False
    task: asyncio.Task[Any] | None = None

    def __call__(self, *_: object) -> None:
        if self.pressed:
            raise KeyboardInterrupt
        self.pressed = True
        if self.task is not None and not self.task.done():
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)


_local = threading.local()


def may_block_the_loop() -> bool:
    """Returns whether the running task is the only one on Headway's own loop, and so may block."""
    loop = asyncio.get_running_loop()
    return isinstance(loop, OwnLoop) and len(asyncio.all_tasks(loop)) == 1


def run_blocking(work: Coroutine[Any, Any, _T]) -> _T:
    """Ctrl-C cancels `work`, waits for it, and is raised as `KeyboardInterrupt`, however `work` ends."""
    if has_running_loop():
        if has_green_threads():
            work.close()
            raise second_loop_refused()
        return _run_beside_loop(work)
    ctrl_c = _CtrlC()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return _run_on_kept_loop(work, ctrl_c)
    signal.signal(signal.SIGINT, ctrl_c)
    try:
        return _run_on_kept_loop(work, ctrl_c)
    finally:
        ctrl_c.task = None  # Freeing it runs a callback, in which Python would drop a KeyboardInterrupt.
        if signal.getsignal(signal.SIGINT) is ctrl_c:  # Else a stage set its own.
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if ctrl_c.pressed:
            raise KeyboardInterrupt from None


def has_running_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def has_green_threads() -> bool:
    """A second loop needs a second thread, and gevent's and eventlet's threads are all one to asyncio."""
    return threading.get_ident.__module__.startswith(("gevent", "eventlet"))


def second_loop_refused() -> UsageError:
    """A second loop needs a second thread, and gevent's and eventlet's threads are all one to asyncio."""
    return UsageError(
        "Under gevent or eventlet, a process can make one blocking call to Headway at a time, and "
        "another is under way. Nothing was started. Use real threads, or take a lock around the call."
    )


def run_on_new_loop(work: Coroutine[Any, Any, _T]) -> _T:
    """Runs `work` as `asyncio.run` does, but does not wait for a task or thread that will not stop."""
    with closing(OwnLoop()) as loop:
        _run_to_end(loop, task := loop.create_task(work))
    return task.result()


def _kept_loop() -> OwnLoop:
    kept: _ThreadLoop | None = getattr(_local, "kept", None)
    if kept is None or kept.loop.is_retired or kept.loop.pid != os.getpid():
        if kept is not None:
            kept.close_with_thread.detach()
        kept = _local.kept = _ThreadLoop()
    return kept.loop


def _run_on_kept_loop(work: Coroutine[Any, Any, _T], ctrl_c: _CtrlC) -> _T:
    loop = _kept_loop()
    task = loop.create_task(work)
    ctrl_c.task = task
    if ctrl_c.pressed:
        task.cancel()
    _run_to_end(loop, task)
    return task.result()


def _run_to_end(loop: OwnLoop, task: asyncio.Task[Any]) -> None:
    """If an exception breaks out of the loop, the run is cancelled, so that no stopped loop owns it."""
    try:
        loop.run_and_clean_up(task)
    except BaseException:
        try:
            loop.retire()
            cancel_all_tasks(loop)
            loop.run_and_clean_up(task)
        except BaseException:
            finish = partial(loop.run_and_clean_up, task)
            threading.Thread(target=finish, name="headway-run", daemon=True).start()
            raise
        raise


def _run_beside_loop(work: Coroutine[Any, Any, _T]) -> _T:
    """In a notebook this thread's loop is already running, so another thread runs the kept one."""
    modules_that_run_at_import()  # The other thread cannot see them on its own stack.
    is_nested = _kept_loop().is_running()
    loop = OwnLoop() if is_nested else _kept_loop()
    task = loop.create_task(work)
    ended = threading.Event()

    def drive() -> None:
        try:
            with suppress(KeyboardInterrupt, SystemExit):  # The task says how it ended.
                _run_to_end(loop, task)
            if is_nested:
                loop.close()
        finally:
            ended.set()

    threading.Thread(target=drive, name="headway-run").start()
    try:
        ended.wait()
    except BaseException as error:
        if not (isinstance(error, KeyboardInterrupt) and _ends_after(task.cancel, loop, ended)):
            loop.retire()
            _ends_after(partial(cancel_all_tasks, loop), loop, ended)
        raise
    return task.result()


def _ends_after(cancel: Callable[[], object], loop: OwnLoop, ended: threading.Event) -> bool:
    """Calls `cancel` on the loop and waits for `ended`. Returns False if the wait was interrupted."""
    with suppress(RuntimeError):  # The loop is closed already.
        loop.call_soon_threadsafe(cancel)
    with suppress(BaseException):
        return ended.wait()
    return False
