"""Decides which entries of a unit's log its next attempt replays. All others are done afresh."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import inf
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from headway.core.log import Entry

Drops = Literal["all", "all_if_stalled", "errors_if_stalled"]


class Cut(Struct, frozen=True, array_like=True, gc=False):
    """Drops the entries with numbers above `after`, of the attempts up to and including `attempt`."""

    attempt: int
    after: int
    drops: Drops = "all"
    """The attempt has stalled if it got no further than those before it."""


def kept_entries(entries: Iterable[Entry], cuts: Sequence[Cut]) -> Iterator[Entry]:
    """Yield those of the earlier attempts' entries that are replayed. `entries` are in the log's order."""
    originals: list[Entry] = []
    tried, progressed = set(), set()
    for attempt, group in groupby(entries, key=lambda entry: entry.attempt):
        # A failed try that the relay dealt with is nothing that the stage saw.
        own = [entry for entry in group if entry.identity or entry.kind != "call"]
        last_start = max((entry.started_at for entry in own), default=0.0)
        for entry in own:
            if entry.replayed:
                continue
            tried.add(attempt)
            if entry.status == "SUCCEEDED":
                progressed.add(attempt)
            # An error that nothing followed may be what ended the attempt, and would end every replay too.
            if entry.status == "SUCCEEDED" or (entry.finished_at <= last_start and entry is not own[-1]):
                originals.append(entry)

    def applies(cut: Cut) -> bool:
        return cut.drops == "all" or cut.attempt not in (
            progressed if cut.drops == "all_if_stalled" else tried
        )

    applying = list(filter(applies, cuts))
    return (entry for entry in originals if not (applying and any(_drops(cut, entry) for cut in applying)))


def calls_inside_steps(kept: Sequence[Entry]) -> set[str]:
    """Return the identities of the calls that finished steps seem to have made through the gateway.

    Replaying a step counts as replaying these, so that another step with the same request gets its own
    reply. The gateway cannot tell who is asking, so they are known by their times. A call during steps that
    ran side by side may be an unfinished one's, and is left to it unless its request was made twice.
    """
    inside: set[str] = set()
    earliest = earliest_alone = inf
    for entry in sorted(kept, key=lambda entry: (entry.finished_at, entry.number), reverse=True):
        if entry.kind == "step" and entry.identity:
            earliest = min(earliest, entry.started_at)
            earliest_alone = earliest_alone if entry.overlapped else min(earliest_alone, entry.started_at)
        is_during = entry.started_at > (earliest if entry.has_twin else earliest_alone)
        if is_during and entry.kind == "call" and entry.identity and entry.within is None:
            inside.add(entry.identity)
    return inside


def _drops(cut: Cut, entry: Entry) -> bool:
    is_after = entry.attempt <= cut.attempt and entry.number > cut.after
    return is_after and (cut.drops != "errors_if_stalled" or entry.status == "FAILED")
