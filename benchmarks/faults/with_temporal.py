"""Temporal against its development server.

Activities heartbeat, so that cancellation reaches them. They have a worker process of their own, so that
one that is stuck cannot hold up the workflow.
"""

import asyncio
import os
import sys
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.faults import agent, hazards
from benchmarks.faults.hazards import ATTEMPTS, BACKOFF, LIMIT

HEARTBEAT = timedelta(seconds=0.1)
ONCE = RetryPolicy(maximum_attempts=1)
RETRY = RetryPolicy(timedelta(seconds=BACKOFF), backoff_coefficient=1, maximum_attempts=ATTEMPTS)
QUEUE = hazards.folder().name


@activity.defn
async def perform(name: str, arguments: list) -> Any:
    async def beat():
        while True:
            activity.heartbeat()
            await asyncio.sleep(HEARTBEAT.total_seconds())

    beating = asyncio.create_task(beat())
    try:
        work = getattr(hazards, name, None) or getattr(agent, name)
        return await hazards.as_async(work)(*arguments)
    finally:
        beating.cancel()


def _perform(name, retry, seconds=hazards.FOREVER, arguments=()):
    return workflow.execute_activity(
        perform,
        args=[name, list(arguments)],
        retry_policy=retry,
        schedule_to_close_timeout=timedelta(seconds=seconds),
        heartbeat_timeout=timedelta(seconds=2 * LIMIT),
    )


def _step(name, retry):
    return lambda *arguments: _perform(name, retry, arguments=arguments)


@workflow.defn
class Faults:
    def __init__(self) -> None:
        self._answer = None

    @workflow.signal
    def answer(self, text: str) -> None:
        self._answer = text

    async def _wait_for_person(self):
        hazards.note("killable")
        await workflow.wait_condition(lambda: self._answer is not None)
        return self._answer

    @workflow.run
    async def run(self, shape: str, name: str) -> None:
        if shape == "recovering":
            await _perform("prepare", RETRY)
            await _perform("effect", ONCE)
        elif shape == "looping":
            steps = _step("ask_model", RETRY), _step("refund", ONCE), _step("report", RETRY)
            # Temporal's sandbox would allow no other clock in a workflow.
            await agent.loop(*steps, self._wait_for_person, now=workflow.time)
        elif shape == "nested":
            await workflow.execute_child_workflow(Faults.run, args=["retried", name], retry_policy=RETRY)
        elif shape == "retried":
            await _perform(name, RETRY)
        else:
            await _perform(name, RETRY if shape == "budgeted" else ONCE, LIMIT)


def _connect():
    return Client.connect(os.environ["FAULT_TEMPORAL"])


async def _run(shape, name="", **options):
    client = await _connect()
    activities = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdout=asyncio.subprocess.PIPE
    )
    await activities.stdout.readline()
    runner = UnsandboxedWorkflowRunner()
    # Without a cache no task is queued for a worker that has been killed.
    worker = Worker(
        client, task_queue=QUEUE, workflows=[Faults], workflow_runner=runner, max_cached_workflows=0
    )
    async with worker:
        if not hazards.restarted():
            await client.start_workflow(Faults.run, args=[shape, name], id=QUEUE, task_queue=QUEUE, **options)
        elif agent.waits():
            await client.get_workflow_handle(QUEUE).signal(Faults.answer, agent.ANSWER)
        await client.get_workflow_handle(QUEUE).result()


def limited(work):
    return _run("limited", work.__name__)


def budgeted(work):
    return _run("budgeted", work.__name__)


def nested(work):
    return _run("nested", work.__name__, retry_policy=RETRY)


def recovering():
    return _run("recovering")


def looping():
    return _run("looping")


async def _serve_activities():
    client = await _connect()
    async with Worker(
        client, task_queue=QUEUE, activities=[perform], max_heartbeat_throttle_interval=HEARTBEAT
    ):
        print("ready", flush=True)
        await asyncio.sleep(2 * hazards.FOREVER)


if __name__ == "__main__":
    asyncio.run(_serve_activities())
