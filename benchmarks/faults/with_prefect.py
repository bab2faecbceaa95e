"""Prefect against its own server. Tasks are called directly: on the main thread its timeout uses a signal."""

import asyncio
from uuid import UUID

from prefect import flow, get_client, task
from prefect.cache_policies import INPUTS, NO_CACHE
from prefect.flow_runs import aresume_flow_run, asuspend_flow_run
from prefect.runner import Runner

from benchmarks.faults import agent, hazards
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


@flow(persist_result=True)
async def agent_flow():
    """Tasks are found again by their arguments, which is how a new flow run reuses a crashed one's."""
    policy = INPUTS.configure(key_storage=hazards.folder() / "keys")
    steps = [task(step, cache_policy=policy) for step in (agent.ask_model, agent.refund, agent.report)]
    await agent.loop(*steps, lambda: asuspend_flow_run(wait_for_input=str))


async def looping():
    if not agent.waits():
        return await agent_flow()
    # Only a deployment's run can be suspended, and a runner carries that out.
    runner = Runner(pause_on_shutdown=False)
    deployment = await runner.aadd_flow(agent_flow, name=hazards.folder().name)
    async with get_client() as client:
        if hazards.restarted():
            run_id = UUID((hazards.folder() / "flow-run").read_text())
            await aresume_flow_run(run_id, run_input={"value": agent.ANSWER})
        else:
            run_id = (await client.create_flow_run_from_deployment(deployment)).id
            (hazards.folder() / "flow-run").write_text(str(run_id))
        await runner.start(run_once=True)
        state = (await client.read_flow_run(run_id)).state
    if state.is_paused():
        hazards.note("killable")
        await asyncio.sleep(hazards.FOREVER)
    if not state.is_completed():
        raise RuntimeError(state)
