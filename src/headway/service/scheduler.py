"""Starts a run for each slot of a schedule. The store refuses a second run for the same slot."""

from __future__ import annotations

import asyncio
import logging
from math import inf

from msgspec import Struct

from headway.core.errors import UsageError
from headway.core.program import Program
from headway.core.schedule import due, next_slot
from headway.core.spec import Schedule
from headway.engines.admission import record_missed
from headway.engines.engine import Engine
from headway.engines.launcher import Launcher
from headway.runtime.clock import active_clock
from headway.service.catalog import Catalog, ServedPipeline
from headway.service.periodic_tasks import PeriodicTasks
from headway.views.records import iso

_SCHEDULES = "schedules"
_log = logging.getLogger("headway.serve")


class Position(Struct, frozen=True):
    """Every slot up to `through` was run, recorded as missed, or came before the schedule was served."""

    schedule: Schedule
    through: float


class _Cursor(Struct):
    """How far this scheduler has got with one pipeline's schedule."""

    name: str
    schedule: Schedule | None
    through: float
    next_at: float = -inf

    def follows(self, program: Program) -> bool:
        return (self.name, self.schedule) == (program.spec.name, program.spec.schedule)


class Scheduler(Struct, eq=False):
    _engine: Engine
    _catalog: Catalog
    _launcher: Launcher
    _tasks: PeriodicTasks
    _cursors: dict[ServedPipeline, _Cursor] = {}
    _busy: dict[ServedPipeline, asyncio.Task[None]] = {}

    async def tick(self) -> None:
        """Start a task for each pipeline that is due, so that a slow start holds up no other pipeline."""
        now = active_clock.get().wall()
        for served in self._catalog:
            if served in self._busy:
                continue
            cursor = self._cursors.get(served)
            if cursor is None or not cursor.follows(served.program):
                cursor = self._cursors[served] = _Cursor(served.name, served.program.spec.schedule, now)
            if not cursor.through <= now < cursor.next_at:
                self._busy[served] = asyncio.create_task(self._handle_due(served, cursor))

    async def settled(self, timeout: float | None = None) -> None:
        if self._busy:
            await asyncio.wait(self._busy.values(), timeout=timeout)

    async def _handle_due(self, served: ServedPipeline, cursor: _Cursor) -> None:
        """Handle the slots that are due. On failure, the cursor stays put and the next tick tries again."""
        try:
            with self._tasks.logging_errors(f"Scheduling {served.source}"):
                program = served.program if cursor.next_at == -inf else await self._catalog.current(served)
                if cursor.follows(program):
                    await self._advance(program, cursor)
        finally:
            del self._busy[served]

    async def _advance(self, program: Program, cursor: _Cursor) -> None:
        schedule, key = cursor.schedule, _position_key(program)
        stored = await asyncio.to_thread(self._engine.store.shared.get, _SCHEDULES, key, Position)
        now = active_clock.get().wall()
        if schedule is None:
            # The position is dropped, or the pause would count as missed slots if the schedule came back.
            if stored is not None:
                await asyncio.to_thread(self._save, key, None)
            cursor.through, cursor.next_at = -inf, inf
            return
        known = stored is not None and _same_slots(stored.schedule, schedule)
        since = stored.through if stored is not None and known else cursor.through
        # If the clock steps back, slots come due again, but the store already has their runs.
        start, missed = due(schedule, min(since, now), now)
        if missed:
            await self._record_missed(program, missed, first=next_slot(schedule, since))
        if start is not None:
            await self._start(program, start)
        await asyncio.to_thread(self._save, key, Position(schedule, now))
        cursor.through, cursor.next_at = now, next_slot(schedule, now) or inf

    async def _start(self, program: Program, slot: float) -> None:
        taken = await asyncio.to_thread(self._engine.store.runs.by_slot, program.spec.name, slot)
        if taken and (taken.source == program.source or not program.spec.named_after_file):
            return
        try:
            await self._launcher.launch(lambda watch: self._engine.run(program, {}, slot=slot, watch=watch))
        except UsageError as error:
            if taken:  # Another file of the same name has the slot, so it cannot be recorded as missed.
                raise
            await self._record_missed(program, [slot], refusal=str(error))

    async def _record_missed(
        self, program: Program, slots: list[float], *, first: float | None = None, refusal: str | None = None
    ) -> None:
        remark = "" if first in (None, slots[-1]) else f"It is the last of several missed since {iso(first)}."
        if await asyncio.to_thread(record_missed, self._engine.store, program, slots, refusal, remark):
            _log.warning(
                "%s: the slot at %s was MISSED. %s", program.spec.name, iso(slots[-1]), refusal or remark
            )

    def _save(self, key: str, position: Position | None) -> None:
        self._engine.store.shared.update(_SCHEDULES, key, Position, lambda _: (position, None))


def _position_key(program: Program) -> str:
    spec = program.spec
    return f"{spec.name} in {spec.folder}" if spec.named_after_file else spec.name


def _same_slots(one: Schedule, other: Schedule) -> bool:
    return (one.cron, one.timezone) == (other.cron, other.timezone)
