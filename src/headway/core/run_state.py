"""Holds all the rows of one run, finds them by path, and sums their costs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from itertools import chain
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headway.core.paths import address
from headway.core.state import Attempt, CallRecord, Run, Unit
from headway.core.status import Role

if TYPE_CHECKING:
    from headway.core.packing import PackedRows


class RunState(Struct):
    run: Run
    input: bytes
    """The input is encoded as JSON."""
    stages: dict[str, Unit] = {}
    """These are the stages at the top of the pipeline. A stage with no unit yet is pending."""
    items: MutableMapping[str, dict[int, Unit]] = {}
    """The items and rounds that have started, by their parent's path and their index."""
    attempts: MutableMapping[str, list[Attempt]] = {}
    """The attempts of each unit, by its path, oldest first."""
    inner: MutableMapping[str, dict[str, Unit]] = {}
    """The members of groups and the steps of stages, by their parent's path and their own."""
    last_entry: int = 0
    complete_entry_due: int = 0
    """The store keeps its position in the run's journal in these two fields."""
    clear_input: bytes | None = None
    """This is `input` with its secrets filled in, once the driver has needed that. It is never stored."""
    packed: PackedRows | None = None

    def get(self, path: str) -> Unit | None:
        at = address(path)
        if not at.parent:
            return self.stages.get(path)
        if at.index is None:
            return self.inner.get(at.parent, {}).get(path)
        return self.items.get(at.parent, {}).get(at.index)

    def unit(self, path: str) -> Unit:
        at = address(path)
        if not at.parent:
            return self.stages[path]
        return self.inner[at.parent][path] if at.index is None else self.items[at.parent][at.index]

    def put(self, unit: Unit) -> None:
        """Add the unit, in place of any other that has its path."""
        at = address(unit.path)
        if not at.parent:
            self.stages[unit.path] = unit
        elif at.index is None:
            self.inner.setdefault(at.parent, {})[unit.path] = unit
        else:
            self.items.setdefault(at.parent, {})[at.index] = unit

    def children(self, path: str) -> list[Unit]:
        return [*self.items.get(path, {}).values(), *self.inner.get(path, {}).values()]

    def below(self, path: str) -> Iterator[Unit]:
        """Yield the units inside the one at `path`, at any depth, each before those that it holds."""
        for child in self.children(path):
            yield child
            yield from self.below(child.path)

    def main_attempts(self, path: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts.get(path, ()) if attempt.role is Role.MAIN]

    def all_attempts(self) -> Iterator[Attempt]:
        return chain.from_iterable(self.attempts.values() if self.packed is None else self.packed.attempts())

    def unpacked_attempts(self) -> Mapping[str, list[Attempt]]:
        """Return `attempts` without those in packed rows, which have all ended and left no warning."""
        return self.attempts if self.packed is None else self.packed.unpacked[2]

    def units(self) -> list[Unit]:
        """Return every unit but those inside packed rows, which are complete or pending, and need nobody."""
        items, inner = (self.items, self.inner) if self.packed is None else self.packed.unpacked[:2]
        nested: tuple[Mapping[Any, Unit], ...] = (*items.values(), *inner.values())
        return [*self.stages.values(), *(unit for children in nested for unit in children.values())]


class CostTally(Struct, frozen=True, gc=False):
    usd: float = 0.0
    priced: int = 0
    unpriced: int = 0
    """This counts the answered model calls whose cost is unknown."""

    def plus(self, calls: Iterable[CallRecord], sign: int = 1) -> CostTally:
        costs = [
            c.cost_usd for c in calls if c.cost_usd is not None or (c.status == "SUCCEEDED" and not c.tool)
        ]
        known = [cost for cost in costs if cost is not None]
        unknown = len(costs) - len(known)
        return CostTally(
            self.usd + sign * sum(known), self.priced + sign * len(known), self.unpriced + sign * unknown
        )


def total_cost(state: RunState, live_calls: Iterable[CallRecord] = ()) -> float | None:
    """Return the sum of the run's costs, or None if there are none or an answered model call's is unknown."""
    calls = (
        call for attempts in state.unpacked_attempts().values() for each in attempts for call in each.calls
    )
    tally = (CostTally() if state.packed is None else state.packed.costs).plus(chain(calls, live_calls))
    return tally.usd if tally.priced and not tally.unpriced else None
