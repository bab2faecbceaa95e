"""Calls a store across the network without holding up the event loop."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar, TypeVarTuple

from headway.runtime.blocking import may_block_the_loop

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headway.store import Store

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")


@cache
def store_threads() -> Executor:
    """The store has its own threads, since stages can fill the loop's default executor."""
    from headway.runtime.threads import ExitSafeExecutor

    return ExitSafeExecutor(4, "headway-store")


async def ask_store(store: Store, call: Callable[[*_Args], _T], *args: *_Args) -> _T:
    """Makes the call, on a thread if need be. A cancellation never loses its result, such as a claim."""
    if not store.db.remote or may_block_the_loop():
        return call(*args)
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    return await uninterrupted(loop.run_in_executor(store_threads(), lambda: context.run(call, *args)))


async def uninterrupted(answer: asyncio.Future[_T]) -> _T:
    """Waits for `answer`. A cancellation meanwhile is raised by the caller's next await instead."""
    task, cancelled = asyncio.current_task(), False
    while not answer.done():
        try:
            await asyncio.wait([answer])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled and task is not None:
        answer.get_loop().call_soon(_cancel_again, task)
    return answer.result()


def _cancel_again(task: asyncio.Task[object]) -> None:
    """Cancels the task, unless the request was withdrawn, as it is when a task leaves a timeout's block."""
    if task.cancelling() and not task.done():
        task.uncancel()
        task.cancel()


os.register_at_fork(after_in_child=store_threads.cache_clear)
