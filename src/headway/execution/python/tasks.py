"""Runs work in the runner's own process, where it can only be asked to stop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from headway.execution.python.printing import Printing
from headway.execution.scope import Scope
from headway.runtime import defined_steps
from headway.runtime.context import active_stage
from headway.runtime.threads import ThreadWatch, awaited_threads, in_daemon_thread

_abandoned: set[asyncio.Task[Any]] = set()
_has_run = False


class _Result(Struct):
    in_time: bool = False
    returned: Any = None
    raised: BaseException | None = None


async def run_task(
    scope: Scope, work: Callable[[], Awaitable[Any]], *, patience: float, echo: bool = False
) -> Any:
    """Returns or raises what `work` does in time. Once it is cut off, raises `Ending` within `patience`.

    What it prints goes to the log, and with `echo` to where it would have gone as well.
    """
    global _has_run
    _has_run = True
    scope.check()
    loop, printing, result = asyncio.get_running_loop(), Printing(scope, echo), _Result()
    is_watched = scope.job.context.is_capped or (defined_steps.by_address and not scope.in_process)
    threads = ThreadWatch(scope.job.context) if is_watched else None
    task = loop.create_task(_guarded(scope, work, printing, result))
    try:
        await _wait_for(scope, task, patience)
    finally:
        printing.__exit__()
        if threads is not None:
            threads.close()
    if task.cancelled() and not scope.cut:
        raise RuntimeError("its task was cancelled")
    if not result.in_time:
        scope.outcome.termination_lag = max(0.0, scope.clock.steady() - scope.cut_at)
        raise scope.ending()
    if result.raised is not None:
        raise result.raised
    return result.returned


def may_have_left_threads() -> bool:
    """Returns whether some attempt has run in this process, and a thread that is not a daemon is alive."""
    return _has_run and bool(awaited_threads())


async def _guarded(
    scope: Scope, work: Callable[[], Awaitable[Any]], printing: Printing, result: _Result
) -> None:
    active_stage.set(scope.job.context)
    scope.note_start()
    with printing:
        try:
            result.returned = await work()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except asyncio.CancelledError as error:
            result.raised = RuntimeError("something that it was waiting for was cancelled")
            result.raised.__traceback__ = error.__traceback__
        except BaseException as error:
            result.raised = error
    result.in_time = not scope.is_late()


async def _wait_for(scope: Scope, task: asyncio.Task[None], patience: float) -> None:
    try:
        # The task takes a step before this goes on, and most quick stages need no other.
        await asyncio.sleep(0)
        if not task.done():
            await _wait_or_cancel(scope, task, patience)
    except asyncio.CancelledError:
        scope.abandoned = True
        task.cancel()
        await asyncio.wait([task], timeout=patience)
        raise
    if not task.done():
        _abandoned.add(task)
        task.add_done_callback(_abandoned.discard)
        # An effect that is still under way must not be reconciled or repeated.
        scope.outcome.confirmed_dead &= scope.job.stage.effect is None
    elif not task.cancelled():
        task.result()


async def _wait_or_cancel(scope: Scope, task: asyncio.Task[Any], patience: float) -> None:
    """Once it is cut off, the task is cancelled, and cancelled again when half of `patience` has passed."""
    woken = asyncio.Event()

    def cancel() -> None:
        task.cancel()
        woken.set()
        if scope.endpoint is not None:
            scope.endpoint.release_callers()

    task.add_done_callback(lambda _: woken.set())
    with scope.listening(cancel):
        await woken.wait()
    if not task.done():
        await asyncio.wait([task], timeout=patience / 2)
    if task.cancel():
        await asyncio.wait([task], timeout=patience / 2)


async def in_thread(call: Callable[[], Any]) -> Any:
    """A thread cannot be stopped, so this ends only when `call` has. It keeps no process from exiting."""
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended.set)

    result = in_daemon_thread(call)
    result.add_done_callback(wake)
    while not ended.is_set():
        with suppress(asyncio.CancelledError):
            await ended.wait()
    if (error := result.exception()) is not None:
        raise error
    return result.result()
