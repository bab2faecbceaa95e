"""An event loop whose clock jumps to the next timer whenever no real work is pending."""

from __future__ import annotations

import asyncio
import contextvars
import math
import selectors
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from headway.runtime.clock import steady
from headway.runtime.own_loop import cancel_leftover_tasks
from headway.runtime.threads import Handoff, in_daemon_thread

_POLL_SECONDS = 0.02
_CLOSING_SECONDS = 60
_T = TypeVar("_T")


class CutOff(BaseException):
    """Raised in a sleeping function whose attempt is over, as a signal would end its worker."""


class _Call:
    """A blocking call that the loop waits for, with the context that its virtual clock is in."""

    def __init__(self, executor: Executor | None, function: Callable[[], Any]) -> None:
        self.executor = executor
        self.thread: threading.Thread | None = None
        self._function = function
        self._context = contextvars.copy_context()

    def submit(self) -> Future[Any]:
        if self.executor is None:
            return in_daemon_thread(self._run)
        is_elsewhere = isinstance(self.executor, ProcessPoolExecutor)
        return self.executor.submit(self._function if is_elsewhere else self._run)

    def _run(self) -> Any:
        self.thread = threading.current_thread()
        return self._context.run(self._function)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock runs at the real rate only while a process, a socket or a thread is being waited for."""

    def __init__(self) -> None:
        self.now = float(int(steady()))
        self._calls: dict[asyncio.Future[Any], _Call] = {}
        self._sleepers: dict[threading.Thread, Future[None]] = {}
        self._children: list[asyncio.SubprocessTransport] = []
        self._older_threads = set(threading.enumerate())
        super().__init__(_Selector(self))

    def time(self) -> float:
        return self.now

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        call = _Call(executor, partial(func, *args))
        waiting = asyncio.wrap_future(call.submit(), loop=self)
        self._calls[waiting] = call
        waiting.add_done_callback(self._calls.pop)
        return waiting

    def play(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run `work`, then close. Unlike `asyncio.run`, it gives up on a task that ignores cancellation."""
        try:
            return self.run_until_complete(work)
        finally:
            cancel_leftover_tasks(self, _CLOSING_SECONDS)
            self.run_until_complete(self.shutdown_asyncgens())
            self.close()

    async def _make_subprocess_transport(self, *args: Any, **kwargs: Any) -> Any:
        self._children.append(await super()._make_subprocess_transport(*args, **kwargs))  # type: ignore[misc]
        return self._children[-1]

    def sleep_in_thread(self, seconds: float, until: Future[Any] | None = None) -> None:
        """It wakes early if `until` is completed."""
        thread, woken = threading.current_thread(), Handoff[None]()

        def wake() -> None:
            if not woken.done():
                self._sleepers.pop(thread).set_result(None)

        def schedule_wake() -> None:
            self._sleepers[thread] = woken
            timer = self.call_later(seconds, wake)
            woken.add_done_callback(lambda _: timer.cancel())
            if until is not None:
                until.add_done_callback(partial(self._soon, wake))

        with suppress(RuntimeError):
            self.call_soon_threadsafe(schedule_wake)
        while not self.is_closed():
            with suppress(TimeoutError):
                return woken.result(timeout=1)
        raise CutOff

    def _soon(self, call: Callable[[], None], _: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.call_soon_threadsafe(call)

    def waits_for_real_work(self) -> bool:
        self._children = [child for child in self._children if child.get_returncode() is None]
        # A call that has not begun may be queued behind a sleeper, and then time must pass.
        blocked = {call.executor for call in self._calls.values() if call.thread in self._sleepers} - {None}
        return bool(self._children) or any(
            call.thread not in self._sleepers if call.thread else call.executor not in blocked
            for call in self._calls.values()
        )

    def has_untracked_threads(self) -> bool:
        """Return whether a thread that the loop does not track, such as one of anyio's, may answer soon."""
        threads = set(threading.enumerate()) - self._older_threads - self._sleepers.keys()
        is_queued = any(call.thread is None for call in self._calls.values())
        return is_queued or any(not thread.name.startswith("headway") for thread in threads)


class _Selector(selectors.DefaultSelector):
    def __init__(self, loop: VirtualLoop) -> None:
        super().__init__()
        self._loop = loop

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        loop = self._loop
        if (events := super().select(0)) or timeout == 0:
            return events
        # One descriptor is always there: the loop's own, by which threads wake it.
        if timeout is None or len(self.get_map()) > 1 or loop.waits_for_real_work():
            began = steady()
            events = super().select(timeout if timeout is None else min(timeout, 1.0))
            loop.now += steady() - began
            return events
        if loop.has_untracked_threads():
            began, used = steady(), time.process_time()
            events = super().select(_POLL_SECONDS)
            if events or time.process_time() - used > _POLL_SECONDS / 10:
                loop.now += min(timeout, steady() - began)
                return events
        # The clock goes just past the timer, so that rounding cannot leave it short.
        loop.now = math.nextafter(loop.now + timeout, math.inf)
        return []
