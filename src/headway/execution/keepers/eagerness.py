"""Waiting awake for a message that is due at once: to sleep and be woken takes longer than a quick call."""

from __future__ import annotations

import select
from os import sched_yield
from time import monotonic

_AWAKE_SECONDS = 0.001
_LONGEST_REST = 2048


class Eagerness:
    """It pays only while the other side has a core to itself, so each miss doubles a rest from it."""

    def __init__(self) -> None:
        self._rest = self._resting = 0

    def caught(self, poller: select.poll) -> bool:
        """Whether something became readable. If not, the caller waits in the usual way."""
        if self._resting:
            self._resting -= 1
            return False
        give_up_at = monotonic() + _AWAKE_SECONDS
        while not poller.poll(0):
            if monotonic() > give_up_at:
                self._rest = self._resting = min(2 * self._rest + 1, _LONGEST_REST)
                return False
            sched_yield()  # A third party, such as a database on this machine, may need the core.
        self._rest = max(0, self._rest * 7 // 8 - 1)
        return True
