"""Sees to it that a person's verdict or answer, which is in the inbox, reaches its run."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable

from headway.core.errors import UsageError
from headway.core.events import Signal
from headway.core.program import Program
from headway.core.state import Run
from headway.engines.dispatcher import Dispatcher
from headway.engines.run_waiter import CLAIM_RETRY_SECONDS
from headway.runtime.clock import active_clock
from headway.store.threads import ask_store

CarryOn = Callable[[Run], Awaitable[object]]
"""It has a run with no owner driven in the background, or raises `UsageError` if it cannot."""

_PATIENCE_SECONDS = 5.0
_log = logging.getLogger("headway")


async def deliver(
    dispatcher: Dispatcher, run: Run, signal: Signal, program: Program | None, carry_on: CarryOn | None
) -> bool:
    """Return whether the run has read the signal, or has ended. If not, it stays in the inbox.

    Where a run with no owner cannot be carried on, what the signal decides is stored, and nothing starts.
    """
    store, clock = dispatcher.store, active_clock.get()
    give_up_at = clock.steady() + _PATIENCE_SECONDS
    await dispatcher.move_to_todays_code(run, program)
    await dispatcher.deliver_signals(run)
    while any(signal == other for _, other in await ask_store(store, store.inbox.waiting_for, run)):
        if clock.steady() > give_up_at:
            return False
        if await ask_store(store, store.owners.is_owned, run):
            await asyncio.sleep(CLAIM_RETRY_SECONDS)
        elif (await ask_store(store, store.runs.find, run.run_id)).finished_at is not None:
            break
        elif carry_on is None:
            await dispatcher.store_signals(run)
            await asyncio.sleep(CLAIM_RETRY_SECONDS)
        else:
            try:
                await carry_on(run)
            except UsageError as refusal:
                _log.warning("Run %s cannot go on from here. %s", run.run_id, refusal)
                carry_on, give_up_at = None, clock.steady() + _PATIENCE_SECONDS
    return True
