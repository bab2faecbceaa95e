"""`python -m benchmarks.faults.contestant SYSTEM` meets the fault that the environment names.

Each `with_SYSTEM` module has five functions, which return or raise as that system does for its caller:
`limited(work)`, `budgeted(work)`, `nested(work)`, `recovering()` and `looping()`. The last two start a
run, of `prepare` then `effect` or of the agent's loop, or after a restart recover it.
"""

import asyncio
import inspect
import os
import sys
import time
from importlib import import_module

from benchmarks.faults import hazards


def _meet(system, fault):
    if fault.startswith("kill"):
        return system.recovering()
    if fault == "budget_across_retries":
        return system.budgeted(hazards.slow_failure)
    if fault == "nested_retries":
        return system.nested(hazards.quick_failure)
    if hasattr(hazards, fault):
        return system.limited(getattr(hazards, fault))
    return system.looping()


def _answer(error):
    status = getattr(getattr(error, "run", None), "status", None)
    while type(error).__name__ in ("WorkflowFailureError", "ActivityError", "ChildWorkflowError"):
        error = error.cause  # Temporal's wrappers say only where it failed.
    hazards.note("answered", status or type(error).__name__)
    sys.excepthook(type(error), error, error.__traceback__)


async def _stay_on_loop(outcome):
    """The loop goes on, as a server's does: closing it would cancel work that the system left running."""
    try:
        await outcome
    except BaseException as error:
        _answer(error)
    else:
        hazards.note("answered", "success")
    await asyncio.sleep(hazards.FOREVER)


if __name__ == "__main__":
    system = import_module(f"benchmarks.faults.with_{sys.argv[1].lower()}")
    try:
        outcome = _meet(system, os.environ["FAULT"])
    except Exception as error:
        _answer(error)
    else:
        if inspect.isawaitable(outcome):
            asyncio.run(_stay_on_loop(outcome))
        else:
            hazards.note("answered", "success")
    time.sleep(hazards.FOREVER)
