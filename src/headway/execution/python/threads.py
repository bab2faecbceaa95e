"""Keeps the threads of a stage that runs in the runner's process inside that stage.

Many attempts share the process, and a thread starts with an empty context. So work that a stage hands
to a thread gets a copy of the stage's context, as a task does. Outside a stage nothing changes.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import cache, partial, wraps
from typing import Any

from headway.context import active_stage

thread_setup: ContextVar[Callable[[], object] | None] = ContextVar("headway_thread_setup", default=None)
"""Called in each such copy, before the thread has it."""


@cache
def follow_threads() -> None:
    from concurrent.futures import ThreadPoolExecutor

    plain_start = threading.Thread.start
    plain_submit: Callable[..., Any] = ThreadPoolExecutor.submit

    @wraps(plain_start)
    def start(thread: threading.Thread) -> None:
        # Headway's own threads serve every stage.
        if active_stage.get() is not None and not thread.name.startswith("headway"):
            vars(thread)["run"] = _in_this_stage(thread.run)
        plain_start(thread)

    @wraps(plain_submit)
    def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if active_stage.get() is None:
            return plain_submit(pool, work, *args, **kwargs)
        # A pool's thread may outlive the stage, so it is started outside it.
        return Context().run(plain_submit, pool, _in_this_stage(work), *args, **kwargs)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign,assignment]


def _in_this_stage(work: Callable[..., Any]) -> Callable[..., Any]:
    context = copy_context()
    if (set_up := thread_setup.get()) is not None:
        context.run(set_up)
    return partial(context.run, work)
