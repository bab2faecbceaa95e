"""An event loop on which waiting is free: with nothing real going on, its clock jumps to the next timer."""

from __future__ import annotations

import asyncio
import contextvars
import math
import selectors
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from headway.clock import steady

_GLANCE_SECONDS = 0.02


class CutOff(BaseException):
    """Raised in a sleeping function whose attempt is over, as a signal would end its worker."""


class VirtualLoop(asyncio.SelectorEventLoop):
    """While a process, a socket or a thread is being waited for, its clock runs at the real rate."""

    def __init__(self) -> None:
        self.now = float(int(steady()))
        self._calls: dict[asyncio.Future[Any], threading.Thread] = {}
        self._sleepers: dict[threading.Thread, Future[None]] = {}
        self._children: list[asyncio.SubprocessTransport] = []
        self._older_threads = set(threading.enumerate())
        super().__init__(_Selector(self))

    def time(self) -> float:
        return self.now

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """Each call gets a thread that keeps no process from exiting, and shares the loop's clock."""
        result: Future[Any] = Future()
        result.set_running_or_notify_cancel()

        def call() -> None:
            try:
                result.set_result(func(*args) if executor is None else executor.submit(func, *args).result())
            except BaseException as error:
                result.set_exception(error)

        waiting = asyncio.wrap_future(result, loop=self)
        self._calls[waiting] = thread_for(call)
        waiting.add_done_callback(self._calls.pop)
        self._calls[waiting].start()
        return waiting

    async def _make_subprocess_transport(self, *args: Any, **kwargs: Any) -> Any:
        self._children.append(await super()._make_subprocess_transport(*args, **kwargs))  # type: ignore[misc]
        return self._children[-1]

    def sleep_in_thread(self, seconds: float) -> None:
        thread, woken = threading.current_thread(), Future[None]()

        def wake() -> None:
            self._sleepers.pop(thread).set_result(None)

        def doze() -> None:
            self._sleepers[thread] = woken
            self.call_later(seconds, wake)

        with suppress(RuntimeError):
            self.call_soon_threadsafe(doze)
        while not self.is_closed():
            with suppress(TimeoutError):
                return woken.result(timeout=1)
        raise CutOff

    def waits_for_real_work(self) -> bool:
        self._children = [child for child in self._children if child.get_returncode() is None]
        return bool(self._children) or any(thread not in self._sleepers for thread in self._calls.values())

    def has_strange_threads(self) -> bool:
        """Libraries such as anyio keep threads of their own, and one of them may be about to answer."""
        threads = set(threading.enumerate()) - self._older_threads - self._sleepers.keys()
        return any(not thread.name.startswith("headway") for thread in threads)


def thread_for(call: Callable[[], object]) -> threading.Thread:
    return threading.Thread(
        target=contextvars.copy_context().run, args=[call], name="headway-test", daemon=True
    )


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
        if loop.has_strange_threads():
            began, used = steady(), time.process_time()
            if (
                events := super().select(_GLANCE_SECONDS)
            ) or time.process_time() - used > _GLANCE_SECONDS / 10:
                loop.now += min(timeout, steady() - began)
                return events
        # Just past the timer: rounding must not leave the clock short of it.
        loop.now = math.nextafter(loop.now + timeout, math.inf)
        return []
