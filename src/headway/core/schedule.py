"""A schedule's slots, and which of them may still start. Slots are whole seconds of Unix time."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from headway.core.spec import Schedule

MOST_MISSED = 20
"""However long nothing was served, only this many of the slots that passed are recorded."""


class Due(NamedTuple):
    start: float | None
    missed: list[float]
    """Oldest first."""


def slots_after(schedule: Schedule, instant: float) -> Iterator[float]:
    """Ascending. A time of day that the clocks skip or repeat comes once, as in Debian's cron."""
    # cronsim keeps that rule for five fields only, so a leading field of seconds is applied here.
    minutes = " ".join(schedule.cron.split()[-5:])
    start = datetime.fromtimestamp(instant - 60, ZoneInfo(schedule.timezone))
    seconds = sorted(CronSim(schedule.cron, start).seconds)
    for minute in CronSim(minutes, start):
        for second in seconds:
            # Asked during a repeated hour, cronsim answers with its first pass, which is over.
            if (slot := minute.timestamp() + second) > instant:
                yield (instant := slot)


def next_slot(schedule: Schedule, instant: float) -> float | None:
    return next(slots_after(schedule, instant), None)


def due(schedule: Schedule, settled_through: float, now: float) -> Due:
    """Of the slots since `settled_through`, only the latest can start: a backlog is never fired."""
    slots = _latest_slots(schedule, settled_through, now, MOST_MISSED + 1)
    if slots and (schedule.start_within is None or now - slots[-1] <= schedule.start_within):
        return Due(slots[-1], slots[:-1])
    return Due(None, slots[-MOST_MISSED:])


def _latest_slots(schedule: Schedule, after: float, until: float, count: int) -> list[float]:
    """Looks back in growing windows, so that a year's sleep costs little more than an hour's."""
    window = 60.0
    while True:
        start = max(after, until - window)
        slots = deque(takewhile(lambda slot: slot <= until, slots_after(schedule, start)), maxlen=count)
        if len(slots) == count or start == after:
            return list(slots)
        window *= 2
