"""Decides which entries of a unit's log its next attempt replays. All others are done afresh."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from headway.core.log import Entry


class Cut(Struct, frozen=True, array_like=True, gc=False):
    """Drops the entries with numbers above `after`, of the attempts up to and including `attempt`."""

    attempt: int
    after: int
    drops: Literal["all", "all_if_stalled", "errors_if_stalled"] = "all"
    """The attempt has stalled if it got no further than those before it."""


def kept_entries(entries: Iterable[Entry], cuts: Sequence[Cut]) -> Iterator[Entry]:
    """Yield those of the earlier attempts' entries that are replayed. `entries` are in the log's order."""
    originals: list[Entry] = []
    tried, progressed = set(), set()
    for attempt, group in groupby(entries, key=lambda entry: entry.attempt):
        own = list(group)
        last_start = max(entry.started_at for entry in own)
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


def _drops(cut: Cut, entry: Entry) -> bool:
    is_after = entry.attempt <= cut.attempt and entry.number > cut.after
    return is_after and (cut.drops != "errors_if_stalled" or entry.status == "FAILED")
