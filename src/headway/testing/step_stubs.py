"""Makes the functions that stand in for steps in a test."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from headway.execution.steps.decorator import Step
from headway.policies.wrapping import is_async
from headway.testing.faults import is_error
from headway.testing.stubs import REAL, Function


def stub_of(stubs: Mapping[str, Any], refuse: Callable[[str], NoReturn], step: Step) -> Function | None:
    if (stub := stubs.get(step.name, REAL)) is REAL:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_error(stub):
            raise copy.copy(stub)
        if not callable(stub):
            return stub
        given = inspect.signature(step.function).bind(*args, **kwargs)
        given.apply_defaults()
        wanted = inspect.signature(stub).parameters.values()
        for each in wanted:
            is_named = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if is_named and each.default is each.empty and each.name not in given.arguments:
                choices = ", ".join(given.arguments) or "nothing"
                refuse(f'The stub for the step "{step.name}" takes "{each.name}". It can take: {choices}.')
        takes_any, names = any(each.kind is each.VAR_KEYWORD for each in wanted), {p.name for p in wanted}
        return stub(**{name: value for name, value in given.arguments.items() if takes_any or name in names})

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        return await result if inspect.isawaitable(result) else result

    return call_async if is_async(step.function) else call
