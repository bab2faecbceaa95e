"""Tells code inside a stage about its attempt, through `headway.current()`."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Literal

import msgspec

from headway.core.errors import UsageError
from headway.core.kept import Cut
from headway.core.paths import path_of
from headway.core.spec import ModelEntry
from headway.core.state import CallRecord, ParentStage
from headway.core.status import Role
from headway.runtime.clock import active_clock

CARRY_CONTEXT = "start its work with asyncio.to_thread() or contextvars.copy_context().run()."


class Fallback(msgspec.Struct, frozen=True, omit_defaults=True):
    """A stage's gateway falls back by these settings, and so does a governed client that goes around it."""

    models: tuple[ModelEntry, ...] = ()
    chain: tuple[ModelEntry, ...] = ()
    live: bool = False


class StageContext(msgspec.Struct, kw_only=True, omit_defaults=True):
    """Describes one attempt to its own code and the policies inside it. It travels to workers as JSON."""

    run_id: str
    pipeline: str
    stage: str
    """In a group this is a path, such as `tickets/3/reply`."""
    attempt: int
    key: str
    ends_at: float
    """This is the attempt's limit, on `Clock.steady`."""
    home: str
    store_url: str | None = None
    run_number: int = 0
    role: Role = Role.MAIN
    feedback: str | None = None
    item: Any = None
    index: int | None = None
    round: int | None = None
    unit: str = ""
    """This is the path of its unit, unless that is just `stage` followed by `index`."""
    effect: bool = False
    idempotent: bool = False
    gateway: bool | Literal["live"] | None = None
    spend_stage: float | None = None
    spend_groups: tuple[tuple[str, float], ...] = ()
    spend_run: float | None = None
    spend_day: float | None = None
    parents: tuple[ParentStage, ...] = ()
    """These are the stages that its run was started under, outermost first."""
    traceparent: str | None = None
    fallback: Fallback = Fallback()
    transcripts: bool = True
    hedge: bool | float = False
    replays_calls: bool = False
    channel: str = ""
    """Steps reach the run through this. It is a token, followed by the name of a socket if there is one."""
    cuts: tuple[Cut, ...] = ()
    """These say what is not replayed of the unit's earlier attempts."""
    within: tuple[str, ...] = ()
    """These are the identities of the steps that enclose this code, outermost first."""
    stage_key: str | None = None
    """Inside a step, `key` is the step's own, and this is its stage's."""
    calls: list[CallRecord] = []
    """Policies append the calls of tools here, and the attempt's record keeps them."""

    @property
    def path(self) -> str:
        """Returns the path of its unit, such as `tickets/3`."""
        return self.unit or path_of(self.stage, self.index)

    @property
    def remaining(self) -> float:
        """Returns the seconds until this attempt is stopped."""
        return max(0.0, self.ends_at - active_clock.get().steady())

    @property
    def is_capped(self) -> bool:
        return has_cap(self) or any(map(has_cap, self.parents))

    def lineage(self) -> tuple[ParentStage, ...]:
        """Returns its parent stages and then its own. It is under the spend caps of them all."""
        caps = self.spend_stage, self.spend_run, self.spend_day
        own = ParentStage(
            self.run_id,
            self.pipeline,
            self.stage,
            self.stage_key or self.key,
            self.home,
            self.store_url,
            *caps,
            self.attempt,
            self.role,
            self.spend_groups,
        )
        return (*self.parents, own)


def has_cap(stage: StageContext | ParentStage) -> bool:
    return (stage.spend_stage, stage.spend_run, stage.spend_day) != (None, None, None) or bool(
        stage.spend_groups
    )


active_stage: ContextVar[StageContext | None] = ContextVar("headway_stage", default=None)


class WholeProcess:
    """A worker, or a command's script, serves one attempt at a time, so all its threads are in that one."""

    stage: StageContext | None = None
    pid = 0
    """In a worker this is its own id, by which a process that it forks knows that it is another."""


def parents_from_environment() -> tuple[ParentStage, ...]:
    """Returns the stages that this process descends from, outermost first."""
    described = os.environ.get("HEADWAY_PARENTS")
    return msgspec.convert(json.loads(described), tuple[ParentStage, ...]) if described else ()


def context_from_environment(described: str | None = None) -> StageContext | None:
    """Returns the attempt that started this process, if it is a command or descends from one."""
    described = described or os.environ.get("HEADWAY_CONTEXT")
    if not described:
        return None
    context = msgspec.json.decode(described, type=StageContext)
    context.home = os.environ.get("HEADWAY_HOME", "")
    context.store_url = os.environ.get("HEADWAY_STORE") or None
    context.parents = parents_from_environment()[:-1]
    item = os.environ.get("HEADWAY_ITEM")
    context.item = msgspec.json.decode(item) if item and context.item == "json" else item
    if path := os.environ.get("HEADWAY_FEEDBACK"):
        with suppress(OSError), open(path, "rb") as feedback:
            context.feedback = feedback.read().decode()
    return context


def current() -> StageContext:
    """Returns the attempt that this code is running in, as a Python stage or in a command's script."""
    context = active_stage.get() or WholeProcess.stage or context_from_environment()
    if context is None:
        raise UsageError(
            "headway.current() works only inside a running stage. "
            f"If this is a thread of an `isolation: task` stage, {CARRY_CONTEXT}"
        )
    return context
