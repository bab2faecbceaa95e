"""Carries out a step that has no effect: it is replayed from the log, or run and then committed there."""

from __future__ import annotations

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from headway.execution.python.values import Mismatch
from headway.execution.steps.call import StepCall, logged_value
from headway.execution.steps.flows import Flow
from headway.execution.steps.signatures import format_as_text
from headway.runtime.clock import active_clock
from headway.runtime.threads import Handoff


def plain_step(call: StepCall) -> Flow[Any]:
    session, replay = call.session, call.session.replay
    if replay.has(call.identity) and (logged := (yield from session.in_store(replay.find, call.identity))):
        if logged.entry.status == "FAILED":
            yield from call.raise_logged_error(logged)
        else:
            with suppress(Mismatch):  # Its return annotation has been edited, so it is done afresh.
                result = call.signature.read_result(logged_value(logged))
                yield from call.note_replay(logged.entry)
                return result

    arguments, _ = call.signature.write_arguments(call.arguments)
    started_at = active_clock.get().wall()
    try:
        returned = yield from call.invoke(call.with_retries(), call.key)
        value, result = call.signature.write_result(returned)
    except Exception as error:
        yield from call.log_error(error, started_at, arguments)
        raise
    except asyncio.CancelledError:
        call.note_cancelled()
        raise
    entry = call.new_entry("step", started_at)
    entry.types = format_as_text(value.format)
    number = yield from call.log(entry, arguments, value.data)
    if call.step.key is not None:
        replay.remember(call.identity, number)
    return result


def plain_step_with_key(call: StepCall) -> Flow[Any]:
    """One key is one step, so a second call waits for the first, and is then replayed from it."""
    running, own = call.session.keyed, Handoff[None]()
    own.set_running_or_notify_cancel()
    while (first := running.setdefault(call.identity, own)) is not own:
        yield active_clock.get().wait, _wait_async, (first, call.stage.remaining)
    try:
        return (yield from plain_step(call))
    finally:
        del running[call.identity]
        own.set_result(None)


async def _wait_async(other: Future[None], _seconds: float) -> None:
    await asyncio.wrap_future(other)
