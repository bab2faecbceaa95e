"""Keeps a program's background runs on a thread of their own.

A web server cancels the tasks of its own loop as it shuts down, and that would cancel their runs.
"""

from __future__ import annotations

import asyncio
import atexit
import logging
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from headway.core.errors import HeadwayError
from headway.core.quantities import MAX_SECONDS
from headway.engines.background import Background
from headway.engines.handover import hand_over
from headway.runtime.threads import ExitSafeExecutor
from headway.store import Store
from headway.views.queries import needs_an_owner

DRAIN_SECONDS = 10.0
_T = TypeVar("_T")
_log = logging.getLogger("headway")


class BackgroundThread:
    def __init__(self, store: Store) -> None:
        self.background = Background(store)
        self._store = store
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ExitSafeExecutor(thread_name_prefix="headway-background"))
        threading.Thread(target=self._serve, name="headway-background", daemon=True).start()

    async def call(self, work: Callable[[Background], Coroutine[Any, Any, _T]]) -> _T:
        """Do `work` on the background's loop. Cancelling the caller does not cancel it."""
        done = asyncio.run_coroutine_threadsafe(work(self.background), self._loop)
        return await asyncio.shield(asyncio.wrap_future(done))

    async def close(self, drain: float) -> None:
        await self.call(lambda background: background.stop(drain))
        self._loop.call_soon_threadsafe(self._loop.stop)

    def at_exit(self) -> None:
        """Leave the runs to be resumed. One that this process only answered goes on in another process."""
        background = self.background
        answered = [
            record.run_id
            for record in background.launcher.records()
            if record.state.run.source and not background.is_watching(record.pipeline)
        ]
        stopping = background.stop(MAX_SECONDS if answered else DRAIN_SECONDS)
        asyncio.run_coroutine_threadsafe(stopping, self._loop).result()
        try:
            if left := [id for id in answered if needs_an_owner(self._store, self._store.runs.find(id))]:
                hand_over(self._store, left)
        except HeadwayError as error:
            _log.warning("A run that was answered is left to be resumed. %s", error)

    def _serve(self) -> None:
        self._loop.run_forever()
        self._loop.close()


_threads: dict[tuple[Store, str | None], BackgroundThread] = {}
_guard = threading.Lock()


def background_thread(store: Store) -> BackgroundThread:
    """Return this process's thread for the store and the engine that the environment asks for."""
    key = store, os.environ.get("HEADWAY_TEMPORAL")
    with _guard:
        if key not in _threads:
            _threads[key] = BackgroundThread(store)
            # Handlers run newest first, and this must come before those that close what runs use.
            atexit.unregister(_at_exit)
            atexit.register(_at_exit)
        return _threads[key]


async def close_background_threads(store: Store, drain: float) -> None:
    with _guard:
        closing = [_threads.pop(key) for key in list(_threads) if key[0] is store]
    await asyncio.gather(*(thread.close(drain) for thread in closing))


def _at_exit() -> None:
    with suppress(KeyboardInterrupt):
        for thread in list(_threads.values()):
            thread.at_exit()


def _forget_threads() -> None:
    global _guard
    _guard = threading.Lock()
    _threads.clear()


os.register_at_fork(after_in_child=_forget_threads)
