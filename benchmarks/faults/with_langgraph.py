"""LangGraph with its SQLite checkpointer, saving each step first. Node timeouts take async nodes only."""

import asyncio
from itertools import pairwise
from typing import TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from benchmarks.faults import agent, hazards
from benchmarks.faults.hazards import ATTEMPTS, BACKOFF, LIMIT

RETRY = RetryPolicy(max_attempts=ATTEMPTS, initial_interval=BACKOFF, backoff_factor=1, jitter=False)


class State(TypedDict):
    topic: str


def _node(work):
    async def node(state):
        await work()

    return node


def _graph(*nodes, **options):
    graph = StateGraph(State)
    names = [f"node{number}" for number in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        graph.add_node(name, node, **options)
    for before, after in pairwise((START, *names, END)):
        graph.add_edge(before, after)
    return graph


async def _run(graph, step_timeout=None):
    async with AsyncSqliteSaver.from_conn_string(f"{hazards.folder()}/graph.db") as saver:
        compiled = graph.compile(checkpointer=saver)
        compiled.step_timeout = step_timeout
        state = None if hazards.restarted() else {"topic": "tides"}
        await compiled.ainvoke(state, {"configurable": {"thread_id": "once"}}, durability="sync")


async def limited(work):
    await _run(_graph(_node(hazards.as_async(work)), timeout=LIMIT))


async def budgeted(work):
    await _run(_graph(_node(work), retry_policy=RETRY), step_timeout=LIMIT)


async def nested(work):
    inner = _graph(_node(work), retry_policy=RETRY).compile()
    middle = _graph(inner, retry_policy=RETRY).compile()
    await _run(_graph(middle, retry_policy=RETRY))


async def recovering():
    await _run(_graph(_node(hazards.prepare), _node(hazards.effect)))


async def looping():
    """The loop is written with the functional API, whose tasks are saved one by one."""
    steps = [task(step) for step in (agent.ask_model, agent.refund, agent.report)]

    async def wait_for_person():
        return interrupt("May I go on?")

    async with AsyncSqliteSaver.from_conn_string(f"{hazards.folder()}/graph.db") as saver:

        @entrypoint(checkpointer=saver)
        async def workflow(_):
            await agent.loop(*steps, wait_for_person)

        again = Command(resume=agent.ANSWER) if agent.waits() else None
        given = again if hazards.restarted() else {"topic": "tides"}
        if await workflow.ainvoke(given, {"configurable": {"thread_id": "once"}}, durability="sync"):
            hazards.note("killable")
            await asyncio.sleep(hazards.FOREVER)
