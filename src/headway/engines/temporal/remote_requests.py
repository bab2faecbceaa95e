"""Carries the requests of an item that runs on another worker than its run's owner, through the store."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import msgspec

from headway.core.errors import StoreError
from headway.core.events import Relayed
from headway.core.requests import Reply, Request, Suspend
from headway.engines.step_requests import REPLIES
from headway.engines.temporal.row_poller import RowPoller
from headway.runtime.clock import steady
from headway.store import Store
from headway.views.records import RunRecord

_POLL_SECONDS, _LONGEST_BLOCK_SECONDS = 0.02, 5.0


def read_replies(store: Store, ids: Sequence[str]) -> dict[str, Reply]:
    return {id: reply for id in ids if (reply := store.shared.get(REPLIES, id, Reply)) is not None}


class RemoteRequests:
    """A request goes into the run's inbox, and its owner leaves the reply among the shared values."""

    def __init__(self, store: Store, record: RunRecord, poller: RowPoller[str, Reply], attempt: int) -> None:
        self._store = store
        self._record = record
        self._poller = poller
        self._attempt = attempt
        self._sender = ThreadPoolExecutor(1, "headway-requests")  # One thread keeps them in order.
        self._unanswered: dict[str, tuple[str, Callable[[Reply], object], asyncio.Future[Reply | None]]] = {}

    def send(self, request: Request, on_reply: Callable[[Reply], object] | None) -> None:
        id = None if on_reply is None else os.urandom(12).hex()
        sending = self._sender.submit(self._post, Relayed(msgspec.json.encode(request), id))
        if id is not None and on_reply is not None:
            news = self._poller.watch(id, lambda reply: reply is not None)
            self._unanswered[request.ticket] = id, on_reply, news
            news.add_done_callback(lambda _: None if news.cancelled() else self._answer(id, news.result()))
            sending.add_done_callback(
                partial(self._note_failure, asyncio.get_running_loop(), id, request.ticket)
            )

    def hurry(self, path: str, ticket: str) -> None:
        give_up_at = steady() + _LONGEST_BLOCK_SECONDS
        while ticket in self._unanswered and steady() < give_up_at:
            time.sleep(_POLL_SECONDS)
            with suppress(StoreError):
                id = self._unanswered[ticket][0]
                self._answer(id, self._store.shared.get(REPLIES, id, Reply))
        if ticket in self._unanswered:
            self.send(Suspend(path=path, attempt=self._attempt), None)

    async def close(self) -> None:
        while self._unanswered:
            self._unanswered.popitem()[1][2].cancel()
        await asyncio.to_thread(self._sender.shutdown)

    def _post(self, signal: Relayed) -> None:
        artifacts = self._record.artifacts
        with self._store.db.transaction():
            artifacts.save(blobs := artifacts.unsaved())
        artifacts.mark_saved(blobs)
        self._store.inbox.send(self._record.state.run, signal)

    def _note_failure(
        self, loop: asyncio.AbstractEventLoop, id: str, ticket: str, sent: Future[None]
    ) -> None:
        if sent.exception() is not None:
            loop.call_soon_threadsafe(self._answer, id, Reply(ticket, "stop"))

    def _answer(self, id: str, reply: Reply | None) -> None:
        if reply is not None and self._unanswered.get(reply.ticket, [None])[0] == id:
            _, on_reply, news = self._unanswered.pop(reply.ticket)
            news.cancel()
            self._sender.submit(self._store.shared.update, REPLIES, id, Reply, lambda _: (None, None))
            on_reply(reply)
