"""Calls a step's `reconcile` or `compensate`, which may be needed long after the step's own process ended.

The function is called where its stage's would be, and is found among the steps that the stage can reach.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType
from typing import Any

from headway.core.events import Ended
from headway.core.spec import Call
from headway.execution.output import Output
from headway.execution.python.calls import PythonCall
from headway.execution.python.function import (
    SOURCES,
    STEP_HOOK,
    CallFailed,
    Function,
    Purpose,
    hints_of,
    unusable,
)
from headway.execution.python.values import Value
from headway.execution.scope import Scope
from headway.execution.steps.signatures import stored_arguments
from headway.execution.timekeeper import Ending, refusal
from headway.policies.wrapping import is_async, is_our_wrapper
from headway.runtime import defined_steps


def hook_call(scope: Scope, hook: Call | None, purpose: Purpose, output: Output) -> PythonCall:
    """Without a `hook`, the call checks a reported result against the step's return annotation."""
    job, step = scope.job, scope.job.step
    assert step is not None and step.spec is not None and isinstance(step.spec.action, Call)
    if not isinstance(job.stage.action, Call):
        raise refusal(f'"{job.stage.name}" is no longer a function, so {step.path} cannot be found.')
    hook, route = hook or Call(""), copy.copy(job.program.routes.of(job.stage, job.stage.action))
    route.call, route.stages = Call(route.call.target, route.call.inline), ()
    wanted = f"{hook.target} {step.spec.action.target}"
    call = PythonCall(scope, route, purpose, output)
    if (arguments := step.step.arguments) is not None:
        call.values |= stored_arguments(arguments, job.artifacts.read(arguments.body), hook.parameters)
    if route.local is None:
        call.values[STEP_HOOK] = Value(wanted.encode())
        return call
    try:
        route.local = find_hook(wanted, route.local.call, job.program.spec.folder)
    except CallFailed as failed:
        raise Ending(Ended.FAILED, failed.failure) from None
    route.is_async = is_async(route.local.call)
    return call


def find_hook(wanted: str, stage_function: Callable[..., Any], folder: str) -> Function:
    key, _, address = wanted.partition(" ")
    step = _reached_step(address, stage_function, folder) or _defined_step(address)
    if not key:
        return Function(stage_function, {} if step is None else hints_of(step.function))
    if step is None or key not in step.hooks:
        place, _, name = address.rpartition(":")
        raise unusable(f'The step "{name}" at {place} is gone, or has lost its {key}. Put it back.')
    sources = tuple(hints_of(step.function).values())
    return Function(step.hooks[key], hints_of(step.hooks[key]) | {SOURCES: sources})


def _reached_step(address: str, stage_function: Callable[..., Any], folder: str) -> Any:
    """A factory's steps share an address, so the one that the stage itself uses comes first."""
    from headway.execution.python.state.reach import Reach
    from headway.execution.steps.decorator import Step

    reach = Reach(folder)
    reach.add(stage_function, "")
    functions = (node.value for node in reach.nodes.values() if type(node.value) is FunctionType)
    cells = (cell for function in filter(is_our_wrapper, functions) for cell in function.__closure__ or ())
    steps = (cell.cell_contents for cell in cells if isinstance(cell.cell_contents, Step))
    return next((step for step in steps if step.address == address), None)


def _defined_step(address: str) -> Any:
    from headway.runtime.modules import import_function

    if address not in defined_steps.by_address and "<locals>" not in address:
        with suppress(Exception):
            import_function(address.rpartition(":")[0])
    return defined_steps.by_address.get(address)
