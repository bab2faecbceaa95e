"""Writes the environment variables that tell a stage's processes about their attempt."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from headway.core.state import ParentStage
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext

# Linux refuses to start a program with one variable over 128 KiB, and macOS with 1 MiB of them.
MAX_VARIABLE_BYTES = 100_000
_ROOM_FOR_INPUTS = 400_000


def to_os(text: str) -> bytes:
    """Encodes text as the locale does, or as UTF-8 if the locale cannot."""
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape")


def as_path(text: str) -> str:
    return os.fsdecode(to_os(text))


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {to_os(name): to_os(value) for name, value in variables.items()}


def identity_variables(context: StageContext, ends_at: float) -> dict[str, str]:
    clock = active_clock.get()
    left = max(0.0, ends_at - clock.steady())
    variables = {
        "HEADWAY_RUN_ID": context.run_id,
        "HEADWAY_STAGE": context.stage,
        "HEADWAY_ATTEMPT": str(context.attempt),
        "HEADWAY_KEY": context.key,
        "HEADWAY_DEADLINE": f"{clock.wall() + left:.3f}",
        "HEADWAY_TIMEOUT": f"{left:.3f}",
        "HEADWAY_HOME": context.home,
        "HEADWAY_PARENTS": _described(context.lineage()),
    }
    if context.store_url:
        variables["HEADWAY_STORE"] = context.store_url
    if context.channel:
        variables["HEADWAY_CHANNEL"] = context.channel
    if context.traceparent:
        variables["TRACEPARENT"] = context.traceparent
    if context.index is not None:
        variables["HEADWAY_INDEX"] = str(context.index)
    if context.round is not None:
        variables["HEADWAY_ROUND"] = str(context.round)
    return variables


def input_variables(input: Mapping[str, Any]) -> dict[str, str]:
    """Returns a variable for each scalar input that fits, giving room to the shortest first."""
    texts = {name: as_text(value) for name, value in input.items() if isinstance(value, str | int | float)}
    variables, room = {}, _ROOM_FOR_INPUTS
    for name, text in sorted(texts.items(), key=lambda pair: len(pair[1])):
        if fits(text, min(room, MAX_VARIABLE_BYTES)):
            variables[input_variable(name)], room = text, room - len(text.encode())
    return variables


def input_variable(name: str) -> str:
    return "HEADWAY_INPUT_" + re.sub(r"\W", "_", name).upper()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def fits(text: str, limit: int) -> bool:
    return len(text) <= limit and "\0" not in text and len(text.encode()) <= limit


def context_variable(context: StageContext, ends_at: float) -> str:
    """Returns the context as JSON, without the fields that have variables of their own."""
    shared = msgspec.structs.replace(
        context, ends_at=ends_at, feedback=None, calls=[], home="", store_url=None, parents=()
    )
    # HEADWAY_ITEM alone cannot tell the text "1" from the number.
    shared.item = None if context.index is None else "text" if isinstance(context.item, str) else "json"
    return msgspec.json.encode(shared).decode()


def _described(stages: tuple[ParentStage, ...]) -> str:
    try:
        return msgspec.json.encode(stages).decode()
    except UnicodeEncodeError:  # Only the slower encoder can escape a home whose path is not UTF-8.
        return json.dumps(msgspec.to_builtins(stages))
