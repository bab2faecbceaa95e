"""A decision is what the coordinator tells an engine: rows to commit, and then orders to carry out."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from headway.core.requests import Reply
from headway.core.state import Attempt, Unit


class Start(Struct, gc=False):
    """Run this attempt until its `limit_at`. Answer `Finished`, after `Stopping` if it is cut off."""

    attempt: Attempt


class Stop(Struct, gc=False):
    """Cut off the unit's running attempt."""

    path: str


class CountItems(Struct, gc=False):
    """Read a fan-out's list. Answer `ItemsCounted` or `LookupFailed`."""

    path: str


class GatherItems(Struct, gc=False):
    """Build a fan-out's artifact. Answer `ItemsGathered` or `LookupFailed`."""

    path: str


class ReadVerdict(Struct, gc=False):
    """Read the artifact of the stage that approves this one. Answer `VerdictRead` or `LookupFailed`."""

    path: str


class Evaluate(Struct, gc=False):
    """Evaluate a stage's or item's `when`, or a round's `until`. Answer `Evaluated` or `LookupFailed`."""

    path: str
    key: Literal["when", "until"]
    limit_at: float


class FillQuestion(Struct, gc=False):
    """Fill in the template of a `wait_for` stage. Answer `QuestionFilled`."""

    path: str


Lookup = CountItems | GatherItems | ReadVerdict | Evaluate | FillQuestion
Order = Start | Stop | Lookup | Reply


class Notice(Struct, frozen=True, gc=False):
    """An occurrence that a person should be told of, by an alert or a dead letter."""

    kind: Literal["dead_letter", "rejected", "waiting", "missed", "skipped_overlap", "spend_cap"]
    stage: str | None = None
    """This is the path of the unit that it is about."""


class Decision(Struct):
    run_changed: bool = False
    units: dict[str, Unit] = {}
    attempts: dict[tuple[str, int], Attempt] = {}
    orders: list[Order] = []
    notices: list[Notice] = []
    sync: bool = False
    """The commit must reach the disk before any order is carried out or the end is reported."""
