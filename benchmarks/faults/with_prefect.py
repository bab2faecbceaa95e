"""Prefect against its own server. Tasks are called directly: on the main thread its timeout uses a signal."""

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from benchmarks.faults import hazards
from benchmarks.faults.hazards import ATTEMPTS, BACKOFF, LIMIT

RETRY = {"retries": ATTEMPTS - 1, "retry_delay_seconds": BACKOFF}


def _calling(*steps):
    async def call():
        for step in steps:
            await step()

    return call


def limited(work):
    limited_task = task(work, timeout_seconds=LIMIT)
    if limited_task.isasync:
        return flow(_calling(limited_task))()

    @flow
    def blocking():
        limited_task()

    return blocking()


def budgeted(work):
    return flow(_calling(task(work, **RETRY)), timeout_seconds=LIMIT)()


def nested(work):
    inner = task(work, cache_policy=NO_CACHE, **RETRY)
    return flow(_calling(task(_calling(inner), cache_policy=NO_CACHE, **RETRY)), **RETRY)()


def recovering():
    """A crashed flow is started again, and finds its finished tasks' results by their keys."""

    def once(work):
        key = f"{hazards.folder().name}-{work.__name__}"
        return task(work, persist_result=True, cache_key_fn=lambda *_: key)

    return flow(_calling(once(hazards.prepare), once(hazards.effect)))()
