"""The misbehaving work that every system is given. It notes what it does in a file, for the observer."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

LIMIT = 1.0
"""Seconds: the timeout of one attempt or, where it is retried, of all attempts together."""
ATTEMPTS = 4
BACKOFF = 0.05
FOREVER = 60
"""Long past the observer's patience, yet it ends by itself if the observer is killed."""


def folder():
    return Path(os.environ["FAULT_FOLDER"])


def note(event, detail=""):
    with open(folder() / "events", "a") as events:
        events.write(f"{event}\t{time.time()}\t{os.getpid()}\t{detail}\n")


@contextmanager
def _working():
    note("began")
    try:
        yield
    finally:
        note("ended")


async def async_hang():
    with _working():
        await asyncio.sleep(FOREVER)


def blocking_hang():
    with _working():
        time.sleep(FOREVER)


def held_gil():
    with _working():
        sum(range(10**10))  # One call into C, which neither yields the GIL nor looks for signals.


async def escaped_grandchild():
    """It kills its child's process group when cancelled, as careful code does. The grandchild has left it."""
    child = subprocess.Popen([sys.executable, "-I", __file__], start_new_session=True)
    try:
        await asyncio.sleep(FOREVER)
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


async def slow_failure():
    with _working():
        await asyncio.sleep(0.8 * LIMIT)
    raise ConnectionError("connection reset by peer")


async def quick_failure():
    note("called")
    raise ConnectionError("connection reset by peer")


async def prepare():
    note("prepared")
    await await_kill("kill_before_effect")


async def effect():
    note("effect")
    await await_kill("kill_after_effect")


async def await_kill(*faults):
    if os.environ["FAULT"] in faults and not restarted():
        note("killable")
        await asyncio.sleep(FOREVER)


def restarted():
    return (folder() / "restarted").exists()


def as_async(work):
    """For systems whose timeouts take async functions only: a thread at least frees the caller."""

    async def in_thread():
        await asyncio.to_thread(work)

    return work if asyncio.iscoroutinefunction(work) else in_thread


if __name__ == "__main__":
    if os.fork() == 0:
        os.setsid()
        note("began")
    time.sleep(FOREVER)
