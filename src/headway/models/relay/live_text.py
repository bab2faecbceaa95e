"""Publishes the text of a streamed reply as the `token` events of its run.

Nothing is done for each token. While someone follows the run, a timer stores what has come. Otherwise
nothing is stored here, and a later reader takes the text from the call's transcript.
"""

from __future__ import annotations

import asyncio
import os
from contextlib import suppress
from functools import partial

from headway.core.errors import StoreError
from headway.policies.stage import current_stage, off_the_loop
from headway.runtime.clock import active_clock
from headway.runtime.masking import mask
from headway.store import open_store, tokens
from headway.store.shared import FOLLOWED_RUNS

_FOLLOWED_SECONDS, _UNFOLLOWED_SECONDS = 0.05, 0.5
_UNFINISHED_WORD = "".join(map(chr, (*range(0x21, 0x7F), *range(0xD800, 0xDC00))))
"""Text is held back while it ends in these, since it may be half of a secret or of a surrogate pair."""


class LiveText:
    """Use it as an async context manager around the reading of a reply, which appends to `pieces`."""

    def __init__(self, pieces: list[str]) -> None:
        self._pieces = pieces
        self._taken = 0
        self._held = ""
        self._id = ""
        self._timer: asyncio.TimerHandle | None = None
        self._storing: asyncio.Task[None] | None = None

    @property
    def was_published(self) -> bool:
        return bool(self._id)

    async def __aenter__(self) -> None:
        if (stage := current_stage()) is not None and stage.transcripts and stage.run_number:
            self._stage, self._store = stage, open_store(stage.home, stage.store_url or "")
            self._set_timer(_FOLLOWED_SECONDS)

    async def __aexit__(self, error: object, *_: object) -> None:
        if self._timer is None:
            return
        self._timer.cancel()
        self._timer = None
        if self._storing is not None and not self._storing.done():
            await asyncio.shield(self._storing)
        if self._id:
            await self._publish(self._take(), broke_off=error is not None)

    def _set_timer(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        self._storing = asyncio.create_task(self._publish_if_followed())

    async def _publish_if_followed(self) -> None:
        is_followed = None
        with suppress(StoreError):
            look = partial(self._store.shared.get, FOLLOWED_RUNS, self._stage.run_id, bool)
            is_followed = await off_the_loop(self._store, look)
        if is_followed:
            text = self._take()
            whole = text.rstrip(_UNFINISHED_WORD)
            self._held = text[len(whole) :]
            await self._publish(whole)
        if self._timer is not None:
            self._set_timer(_FOLLOWED_SECONDS if is_followed else _UNFOLLOWED_SECONDS)

    def _take(self) -> str:
        new = self._pieces[self._taken :]
        self._taken += len(new)
        return "".join([self._held, *new])

    async def _publish(self, text: str, *, broke_off: bool = False) -> None:
        if text or broke_off:
            self._id = self._id or os.urandom(4).hex()
            text = mask(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
            piece = tokens.Piece(self._stage.path, self._id, active_clock.get().wall(), text, broke_off)
            with suppress(StoreError):  # The call must not fail for the sake of those who watch it.
                await off_the_loop(
                    self._store, partial(tokens.append, self._store.db, self._stage.run_number, piece)
                )
