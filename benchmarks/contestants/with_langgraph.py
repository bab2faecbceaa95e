"""LangGraph with its SQLite checkpointer (WAL), saving each step before the next starts."""

import sqlite3
from itertools import pairwise
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from benchmarks.contestants.workload import STAGES, step


class State(TypedDict):
    text: str


def _graph(node, saver):
    graph = StateGraph(State)
    for name in STAGES:
        graph.add_node(name, node)
    for before, after in pairwise((START, *STAGES, END)):
        graph.add_edge(before, after)
    return graph.compile(checkpointer=saver)


def _options(text):
    return {"config": {"configurable": {"thread_id": text[:8]}}, "durability": "sync"}


def blocking(folder, variant):
    from langgraph.checkpoint.sqlite import SqliteSaver

    saver = SqliteSaver(sqlite3.connect(f"{folder}/graph.db", check_same_thread=False))
    graph = _graph(lambda state: {"text": step(state["text"])}, saver)
    return lambda text: graph.invoke({"text": text}, **_options(text))["text"]


async def concurrent(folder, variant):
    import aiosqlite
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async def node(state):
        return {"text": step(state["text"])}

    graph = _graph(node, AsyncSqliteSaver(await aiosqlite.connect(f"{folder}/graph.db")))

    async def run(text):
        return (await graph.ainvoke({"text": text}, **_options(text)))["text"]

    return run
