"""Gives virtual time to code that is not async: Headway's own waits, and a stage's `time.sleep`."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from headway.runtime.clock import Clock, active_clock, steady
from headway.runtime.context import active_stage, current
from headway.runtime.threads import in_daemon_thread
from headway.testing.virtual_loop import CutOff, VirtualLoop
from headway.testing.worker_like import as_in_worker

_FREE_SECONDS = 0.5
"""Work shorter than this takes no time on the clock, so a test's figures do not depend on the machine."""
_YIELD_SECONDS = 0.005
real_sleep = time.sleep
_this_thread = threading.local()
_blocking_call: ContextVar[BlockingCall] = ContextVar("headway_blocking_call")


class _Wait(NamedTuple):
    """A blocking call awaits something that needs the loop, such as the reply to one of its steps."""

    future: Future[Any]
    seconds: float
    is_beside: bool = False
    """One of the call's threads or tasks is waiting, so the call itself has not paused."""


_Pause = float | _Wait | None


class VirtualClock(Clock):
    def __init__(self, loop: VirtualLoop) -> None:
        self.loop = loop
        self._epoch = int(time.time()) - loop.now
        self._loop_thread = threading.current_thread()

    def steady(self) -> float:
        return self.loop.now

    def wall(self) -> float:
        return self._epoch + self.loop.now

    def sleep(self, seconds: float) -> None:
        if (call := getattr(_this_thread, "call", None)) is not None:
            return call.sleep(seconds)  # type: ignore[no-any-return]
        if threading.current_thread() is not self._loop_thread:
            return self.loop.sleep_in_thread(seconds)
        stage = active_stage.get()
        if stage is not None and seconds >= stage.remaining:
            self.loop.now = max(self.loop.now, stage.ends_at)
            raise CutOff
        self.loop.now += seconds

    def expect(self, future: Future[Any], seconds: float) -> None:
        if (call := _blocking_call.get(None)) is not None:
            call.let_the_loop_run(_Wait(future, seconds, is_beside=True))

    def wait(self, future: Future[Any], seconds: float) -> None:
        if (call := getattr(_this_thread, "call", None)) is not None:
            return call.sleep(_Wait(future, seconds))  # type: ignore[no-any-return]
        if threading.current_thread() is not self._loop_thread:
            self.expect(future, seconds)
            self.loop.sleep_in_thread(seconds, until=future)


class ThreadClock(Clock):
    """The clock of a thread that a stage starts. Only it advances, as the loop may be blocked on it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ahead = 0.0

    def steady(self) -> float:
        return self._clock.steady() + self._ahead

    def wall(self) -> float:
        return self._clock.wall() + self._ahead

    def sleep(self, seconds: float) -> None:
        real_sleep(min(seconds, _YIELD_SECONDS))
        self._ahead += seconds

    def expect(self, future: Future[Any], seconds: float) -> None:
        self._clock.expect(future, seconds)


class BlockingCall:
    """Runs a plain function in a thread, and lets the loop go on only while the function sleeps.

    Only one of them runs at a time, so the function has the stage's variables and folder to itself.
    """

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._pauses: SimpleQueue[_Pause] = SimpleQueue()
        """The function puts here how long it wants to sleep, and None once it has ended."""
        self._may_go_on: SimpleQueue[bool] = SimpleQueue()
        self._environment = dict(os.environ), os.getcwd()

    def start(self) -> Awaitable[Any]:
        self._result = in_daemon_thread(self._run)
        self._result.add_done_callback(lambda _: self._pauses.put(None))
        return self._finish(self._next_pause())

    def let_the_loop_run(self, wait: _Wait) -> None:
        self._pauses.put(wait)

    def sleep(self, pause: float | _Wait) -> None:
        self._pauses.put(pause)
        if not self._may_go_on.get():
            self._may_go_on.put(False)
            raise CutOff

    def _run(self) -> Any:
        _this_thread.call = self
        _blocking_call.set(self)
        return self._function()

    async def _finish(self, pause: _Pause) -> Any:
        while pause is not None:
            try:
                if isinstance(pause, _Wait):
                    await asyncio.wait([asyncio.wrap_future(pause.future)], timeout=pause.seconds)
                else:
                    await asyncio.sleep(pause)
            except asyncio.CancelledError:
                self._take_turn(go_on=False)
                raise
            is_beside = isinstance(pause, _Wait) and pause.is_beside
            pause = self._next_pause() if is_beside else self._take_turn(go_on=True)
        result = self._result.result()
        return await result if isinstance(result, Awaitable) else result

    def _take_turn(self, *, go_on: bool) -> _Pause:
        with as_in_worker(*self._environment):
            self._may_go_on.put(go_on)
            return self._next_pause(None if go_on else _FREE_SECONDS)

    def _next_pause(self, timeout: float | None = None) -> _Pause:
        """Wait until the function sleeps or ends. One that really blocks is abandoned at its limit."""
        clock, began = active_clock.get(), steady()
        assert isinstance(clock, VirtualClock)
        try:
            pause = self._pauses.get(timeout=timeout or max(current().remaining, _FREE_SECONDS))
        except Empty:
            pause = current().remaining + 1
        if timeout is None and (took := steady() - began) >= _FREE_SECONDS:
            clock.loop.now += min(took, current().remaining)
        return pause
