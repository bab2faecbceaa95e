"""Holds up a call that waits for a person, and has its attempt suspended once that does nothing else."""

from __future__ import annotations

import asyncio

from msgspec.structs import replace

from headway.core.requests import Reply, StepCalled
from headway.execution.steps.flows import Flow
from headway.execution.steps.session import Session
from headway.policies.activity import QUIET_SECONDS
from headway.runtime.blocking import has_running_loop
from headway.runtime.clock import active_clock

_LONGEST_PAUSE_SECONDS = 0.25


def until_decided(session: Session, request: StepCalled, arguments: bytes) -> Flow[tuple[Reply, bytes]]:
    """Ask again until the reply is not `waiting`. A suspended attempt is stopped in the middle of this."""
    pause = QUIET_SECONDS
    with session.activity.waiting((*request.within, request.identity)):
        while True:
            blocks_the_rest = yield _pause, _pause_async, (1.1 * pause,)
            is_idle = blocks_the_rest or session.activity.is_quiet()
            reply, said = yield from session.ask(replace(request, is_idle=is_idle), arguments)
            if reply.kind != "waiting":
                return reply, said
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


def _pause(seconds: float) -> bool:
    """Return whether this thread has an event loop, whose other work cannot finish while the call blocks."""
    active_clock.get().sleep(seconds)
    return has_running_loop()


async def _pause_async(seconds: float) -> bool:
    await asyncio.sleep(seconds)
    return False
