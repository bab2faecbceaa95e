"""DBOS on SQLite. Its step timeout and preemption take async steps only."""

from dbos import DBOS, SetWorkflowID, SetWorkflowTimeout

from benchmarks.faults import agent, hazards
from benchmarks.faults.hazards import ATTEMPTS, BACKOFF, LIMIT

RETRY = {"retries_allowed": True, "max_attempts": ATTEMPTS, "interval_seconds": BACKOFF, "backoff_rate": 1}


def _launched(*steps, **options):
    @DBOS.workflow(**options)
    async def workflow():
        for step in steps:
            await step()

    DBOS(config={"name": "faults", "system_database_url": f"sqlite:///{hazards.folder()}/dbos.db"})
    DBOS.launch()
    return workflow


async def limited(work):
    await _launched(DBOS.step(timeout_seconds=LIMIT)(hazards.as_async(work)))()


async def budgeted(work):
    workflow = _launched(DBOS.step(preemptible=True, **RETRY)(work))
    with SetWorkflowTimeout(LIMIT):
        await workflow()


async def nested(work):
    """A workflow takes no retry policy, so all three layers are steps."""

    def layer(inner, name):
        @DBOS.step(name=name, **RETRY)
        async def step():
            await inner()

        return step

    await _launched(layer(layer(layer(work, "inner"), "middle"), "outer"))()


async def recovering():
    """No step can be marked as unsafe to repeat, so the workflow as a whole is given no recovery."""
    workflow = _launched(DBOS.step()(hazards.prepare), DBOS.step()(hazards.effect), max_recovery_attempts=0)
    await _run_once(workflow)


async def looping():
    """A loop must be recovered to go on at all, so here the workflow has DBOS's default recovery."""
    steps = [DBOS.step()(step) for step in (agent.ask_model, agent.refund, agent.report)]

    async def wait_for_person():
        hazards.note("killable")
        return await DBOS.recv_async(timeout_seconds=hazards.FOREVER)

    workflow = _launched(lambda: agent.loop(*steps, wait_for_person))
    if agent.waits() and hazards.restarted():
        await DBOS.send_async("once", agent.ANSWER)
    await _run_once(workflow)


async def _run_once(workflow):
    if hazards.restarted():
        await (await DBOS.retrieve_workflow_async("once")).get_result()
    else:
        with SetWorkflowID("once"):
            await workflow()
