"""How a policy reaches the attempt around it: directly, or from a script that a stage runs as a command."""

from __future__ import annotations

import os
from contextvars import ContextVar
from functools import partial

import msgspec

from headway.context import StageContext, active_stage
from headway.core.state import CallRecord


def _stage_of_script() -> StageContext | None:
    described = os.environ.get("HEADWAY_CONTEXT")
    return msgspec.json.decode(described, type=StageContext) if described else None


_SCRIPT_STAGE = _stage_of_script()
current_stage = partial(active_stage.get, _SCRIPT_STAGE)


class Try:
    """One call by an outer layer. It is not counted if a nearer layer has recorded the requests it made."""

    __slots__ = ("recorded",)

    def __init__(self) -> None:
        self.recorded = False


enclosing_try: ContextVar[Try | None] = ContextVar("headway_try", default=None)


def record_call(call: CallRecord) -> None:
    """Add a request to the attempt's record. Outside a stage it does nothing."""
    stage = current_stage()
    if stage is None:
        return
    if (outer := enclosing_try.get()) is not None:
        outer.recorded = True
    if stage is _SCRIPT_STAGE:
        fields = msgspec.to_builtins(call)
        tell_runner({"calls": fields.pop("count", 1), **fields})
    else:
        stage.calls.append(call)


def tell_runner(report: dict[str, object]) -> None:
    """A command's runner sees no objects of ours, so it reads them from the usage file."""
    path = os.environ.get("HEADWAY_USAGE")
    if path and current_stage() is _SCRIPT_STAGE:
        with open(path, "ab") as usage:
            usage.write(msgspec.json.encode(report) + b"\n")
