"""Starts threads, and tells which threads have work and which stages they may be doing it for.

Python does not record who started a thread or gave work to a pool. So a thread counts as possibly a task
stage's if it started during that stage's attempt, or belongs to a pool.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from headway.runtime.context import StageContext

_T = TypeVar("_T")
_watches: set[ThreadWatch] = set()


class ThreadWatch:
    """Notes the threads that start while a function of `stage` runs in the runner's own process."""

    def __init__(self, stage: StageContext) -> None:
        self.stage = stage
        self.older = set(threading.enumerate())
        _watches.add(self)

    def close(self) -> None:
        _watches.discard(self)

    def new_threads(self) -> list[threading.Thread]:
        """Leaves out daemon threads and those of pools, which stay alive when they have no work."""
        return [t for t in awaited_threads() if t not in self.older and not is_pool_thread(t)]


def possible_stages() -> list[StageContext]:
    """Returns the watched stages that this thread, which has no stage in its context, may be working for."""
    thread = threading.current_thread()
    return [watch.stage for watch in list(_watches) if thread not in watch.older or is_pool_thread(thread)]


class Handoff(Future[_T]):
    """Passes a value between Headway's own threads. Unlike a pool's future, an unset one is no work."""


class ExitSafeExecutor(ThreadPoolExecutor):
    """Goes on working while the program exits. Python's own pools then refuse work, which would fail runs."""

    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        try:
            return super().submit(function, *args, **kwargs)
        except RuntimeError as error:
            if "shutdown" not in str(error):
                raise
        result: Future[_T] = Future()
        try:
            result.set_result(function(*args, **kwargs))
        except Exception as error:
            result.set_exception(error)
        return result


class DaemonThreads(Executor):
    """Gives each call a thread of its own, which cannot keep the program from exiting if it hangs."""

    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        return in_daemon_thread(partial(function, *args, **kwargs))


def awaited_threads() -> list[threading.Thread]:
    """Returns the threads that Python would wait for at exit, other than Headway's own."""
    others = (thread for thread in threading.enumerate() if thread is not threading.main_thread())
    return [thread for thread in others if not thread.daemon and not thread.name.startswith("headway")]


def is_pool_thread(thread: threading.Thread) -> bool:
    """Returns whether the function that it runs is a `ThreadPoolExecutor`'s."""
    modules = (getattr(value, "__module__", None) for value in list(vars(thread).values()))
    return "concurrent.futures.thread" in modules


def unfinished_pool_work() -> list[Future[Any]]:
    """Returns what any pool has yet to finish. It searches all objects, which can take milliseconds."""
    if not any(map(is_pool_thread, threading.enumerate())):
        return []
    return [found for found in gc.get_objects() if type(found) is Future and not found.done()]


def in_daemon_thread(function: Callable[[], _T]) -> Future[_T]:
    """Calls it with this context in a thread that cannot keep the program from exiting if it hangs."""
    result: Future[_T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(function())
        except StopIteration as error:  # An asyncio future cannot carry it.
            result.set_exception(RuntimeError(f"The call raised {error!r}."))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], name="headway-call", daemon=True).start()
    return result
