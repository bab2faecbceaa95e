"""A plain Temporal workflow of five async activities, with the SDK's defaults and no sandbox.

Run as a module, it is the worker.
"""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.contestants.workload import STAGES, step

QUEUE = "plain"


@activity.defn
async def stage(text: str) -> str:
    return step(text)


@workflow.defn(sandboxed=False)
class Plain:
    @workflow.run
    async def run(self, text: str) -> str:
        for _ in STAGES:
            text = await workflow.execute_activity(stage, text, start_to_close_timeout=timedelta(minutes=10))
        return text


def blocking(folder, variant):
    loop = asyncio.new_event_loop()
    run = loop.run_until_complete(concurrent(folder, variant))
    return lambda text: loop.run_until_complete(run(text))


async def concurrent(folder, variant):
    client = await Client.connect(os.environ["CLUSTER_TEMPORAL"])
    return lambda text: client.execute_workflow(Plain.run, text, id=os.urandom(8).hex(), task_queue=QUEUE)


async def _serve():
    client = await Client.connect(os.environ["CLUSTER_TEMPORAL"])
    await Worker(client, task_queue=QUEUE, workflows=[Plain], activities=[stage]).run()


if __name__ == "__main__":
    asyncio.run(_serve())
