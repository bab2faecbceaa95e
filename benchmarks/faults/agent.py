"""The agent that every system is given: a loop of model calls, with one refund on the way.

A system wraps `ask_model`, `refund` and `report` as its steps, and gives its own way to wait for a person.
"""

import os
import time

from benchmarks.faults.hazards import await_kill, note, restarted

TURNS = 8
REFUND_TURN, WAIT_TURN, KILL_TURN = 3, 5, 6
ANSWER = "go on"


def fault():
    return os.environ["FAULT"]


def waits():
    return fault() == "wait_across_restart"


def instructions(now):
    if fault() == "straying_replay":
        return f"Help the customer. It is now {now()}."
    return "Be brief." if fault() == "changed_prompt" and restarted() else "Help the customer."


async def ask_model(prompt: str, turn: int) -> list[str]:
    """Like a real model, it words each reply anew. The reply also says which prompt it was for."""
    note("asked")
    if turn == KILL_TURN:
        await await_kill("agent_killed_in_mid_loop", "changed_prompt", "straying_replay")
    return [prompt, f"Refund it, for reason {os.urandom(4).hex()}."]


async def refund(reason: str) -> None:
    note("effect")
    await await_kill("effect_step_interrupted")


async def report(stale: int) -> None:
    note("reported", stale)


async def loop(ask_model, refund, report, wait_for_person, now=time.time):
    prompt, stale = instructions(now), 0
    for turn in range(1, TURNS + 1):
        asked, reply = await ask_model(prompt, turn)
        stale += asked != prompt
        if turn == REFUND_TURN and fault() != "changed_prompt":
            await refund(reply)
        if turn == WAIT_TURN and waits() and await wait_for_person() != ANSWER:
            raise RuntimeError("The agent was given another answer.")
    await report(stale)
