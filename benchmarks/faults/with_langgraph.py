"""LangGraph with its SQLite checkpointer, saving each step first. Node timeouts take async nodes only."""

from itertools import pairwise
from typing import TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy

from benchmarks.faults import hazards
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
