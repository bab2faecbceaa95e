"""Passes the requests of a run's attempts to its driver, and hands out the replies."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from headway.core import events
from headway.core.coordinator import Coordinator
from headway.core.requests import Reply, Request, StepCalled, Suspend
from headway.runtime.clock import active_clock
from headway.store import Store
from headway.store.threads import ask_store

if TYPE_CHECKING:
    from headway.engines.driver import Driver

REPLIES = "step_replies"
"""This kind of shared value holds the reply to a request that another worker relayed, until that reads it."""
_REPLY_KEPT_SECONDS = 3600


class DriverRequests:
    def __init__(self, driver: Driver, coordinator: Coordinator, store: Store) -> None:
        self._driver = driver
        self._coordinator = coordinator
        self._store = store
        self._unanswered: dict[str, dict[str, Callable[[Reply], object]]] = {}
        self._paths: dict[str, str] = {}

    def send(self, request: Request, on_reply: Callable[[Reply], object] | None) -> None:
        if on_reply is not None:
            self._unanswered.setdefault(request.path, {})[request.ticket] = on_reply
            self._paths[request.ticket] = request.path
        if isinstance(request, StepCalled):
            self._driver.look_for_cancels()
        self._driver.feed(request, alone=True)

    def send_relayed(
        self, signal: events.Relayed, spawn: Callable[[Coroutine[Any, Any, None]], None]
    ) -> None:
        async def leave(id: str, reply: Reply) -> None:
            until, update = self._driver.now() + _REPLY_KEPT_SECONDS, self._store.shared.update
            await ask_store(
                self._store, partial(update, REPLIES, id, Reply, lambda _: (reply, None), expires_at=until)
            )

        request, id = msgspec.json.decode(signal.request, type=Request), signal.reply_id
        self.send(request, None if id is None else lambda reply: spawn(leave(id, reply)))

    def hurry(self, path: str, ticket: str) -> None:
        """Commit in place, and sleep through a backoff. All else needs the loop that the caller blocks."""
        driver = self._driver
        driver.commit_in_place()
        while ticket in self._paths and (retry_at := self._coordinator.retry_due_at(path, ticket)):
            active_clock.get().sleep(max(1e-3, retry_at - driver.now()))
            driver.feed(events.Tick())
            driver.commit_in_place()
        if ticket in self._paths:
            driver.feed(Suspend(path=path, attempt=self._coordinator.state.main_attempts(path)[-1].number))
            driver.commit_in_place()

    def answer(self, reply: Reply) -> None:
        if (path := self._paths.pop(reply.ticket, None)) is not None:
            self._unanswered[path].pop(reply.ticket)(reply)

    def forget(self, path: str) -> None:
        """Call this when the unit's attempt has ended."""
        for ticket in self._unanswered.pop(path, ()):
            del self._paths[ticket]
