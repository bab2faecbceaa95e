"""The event loop that Headway makes for a blocking call. On it a task can start without waiting its turn."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar, TypeVarTuple

_T = TypeVar("_T")
_Ts = TypeVarTuple("_Ts")


class OwnLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._held: list[Callable[..., object]] | None = None
        super().__init__()
        self.pid = os.getpid()

    def start_task(
        self,
        work: Coroutine[Any, Any, _T],
        context: Context,
        adopt: Callable[[asyncio.Task[_T]], object] | None = None,
    ) -> asyncio.Task[_T]:
        """Runs `work` until it first waits, since a turn of the loop costs more than a quick stage does.

        Call it from a task. Unlike `eager_start` of Python 3.12, it hands the task to `adopt` beforehand,
        and a `KeyboardInterrupt` in the task stops the loop without unwinding the caller.
        """
        caller = asyncio.current_task(self)
        assert caller is not None
        first_step = self._held = []
        try:
            task = asyncio.Task(work, loop=self, context=context)
        finally:
            self._held = None
        if adopt is not None:
            adopt(task)
        asyncio._leave_task(self, caller)
        try:
            context.run(*first_step)
        except (KeyboardInterrupt, SystemExit) as error:
            self.call_soon(_raise, error)
        finally:
            asyncio._enter_task(self, caller)
        return task

    def call_soon(
        self, callback: Callable[[*_Ts], object], *args: *_Ts, context: Context | None = None
    ) -> Any:
        if self._held is None:
            return super().call_soon(callback, *args, context=context)
        return self._held.append(callback)

    def close(self) -> None:
        # A forked child shares its parent's poller, and a daemon thread may be driving a run at exit.
        if self.pid == os.getpid() and not self.is_running():
            super().close()


def _raise(error: BaseException) -> None:
    raise error
