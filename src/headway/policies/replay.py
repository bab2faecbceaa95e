"""Tells an attempt's steps and model calls apart, and finds what they returned in earlier attempts."""

from __future__ import annotations

import threading
from collections import Counter
from hashlib import sha256

from headway.core.errors import PermanentError
from headway.core.kept import calls_inside_steps, kept_entries
from headway.core.log import MAX_ENTRIES, Entry
from headway.policies.attempt_log import log_of
from headway.runtime.attempt_locals import attempt_local
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext
from headway.store import open_store
from headway.store.log.contents import Logged
from headway.store.log.lookup import ReplayIndex, earlier_entries


def replay_of(stage: StageContext) -> Replay:
    """The first call in an attempt that is not the first reads the log, and so may wait on the network."""
    return attempt_local(stage, Replay)


def digest_of(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:32]


class Replay:
    """Any thread may use it."""

    def __init__(self, stage: StageContext, *, with_this_attempt: bool = False) -> None:
        self.store = store = open_store(stage.home, stage.store_url or "")
        self.log = log_of(stage)
        self._path = stage.path
        self._counts: Counter[str] = Counter()
        self._total = self._running_steps = self._overlaps = 0
        self._counted_inside: dict[str, set[str]] = {}
        self._guard = threading.Lock()
        self.effects: dict[str, Entry] = {}
        """These entries mark where each effect step was first called, by its identity."""
        kept = []
        if (attempt := stage.attempt + with_this_attempt) > 1:
            entries = earlier_entries(store.log, stage.run_number, stage.path, stage.role, attempt)
            for entry in kept_entries(entries, stage.cuts):
                if entry.kind in ("effect", "wait") and entry.identity:
                    self.effects.setdefault(entry.identity, entry)
                elif entry.attempt < stage.attempt or entry.status == "SUCCEEDED":
                    kept.append(entry)
        self._index = ReplayIndex(store.db, stage.run_number, stage.path, kept)
        self.inside_steps = calls_inside_steps(kept) if any(e.kind == "call" for e in kept) else set()
        self.around_effects = {step for e in self.effects.values() for step in (e.within or "").split()}
        """These are the identities of the steps that have an effect step somewhere inside them."""

    def identify(self, name: str, digest: str, within: tuple[str, ...] = ()) -> str:
        """Returns the identity of a call that is about to be made. `within` is the context's `within`."""
        content = digest_of(within[-1:], name, digest)
        for step in within:
            self._counted_inside.setdefault(step, set()).add(content)
        return f"{content}.{self.count(content)}"

    def count(self, content: str) -> int:
        """Counts a call, and returns how many with this content the attempt has made, it included."""
        with self._guard:
            self._total += 1
            if self._total > MAX_ENTRIES:
                raise PermanentError(
                    f'"{self._path}" has made {MAX_ENTRIES:,} steps and model calls, which is the limit. '
                    "Split its work over the items of a for_each."
                )
            count = self._counts[content] = self._counts[content] + 1
        return count

    def uncount(self, content: str, count: int) -> None:
        """Takes a call's count back, unless a later call has the next."""
        with self._guard:
            self._counts[content] -= self._counts[content] == count

    def times_counted(self, content: str) -> int:
        return self._counts[content]

    def step_began(self, within: tuple[str, ...]) -> int:
        """Returns a mark, which must be given to `step_ended`."""
        with self._guard:
            mark = self._overlaps
            self._overlaps += self._running_steps > len(within)
            self._running_steps += 1
        return mark

    def step_ended(self, mark: int) -> bool:
        """Returns whether the step ran beside another."""
        with self._guard:
            self._running_steps -= 1
            return self._overlaps != mark

    def restart(self, step: str) -> None:
        """Counts the calls inside a step from 1 again, for its next try."""
        with self._guard:
            for content in self._counted_inside.pop(step, ()):
                del self._counts[content]

    def has(self, identity: str) -> bool:
        return identity in self._index.numbers

    def find(self, identity: str) -> Logged | None:
        """Returns what an earlier attempt logged, if it is kept. Call `note` if it is then used."""
        return self._index.find(identity)

    def remember(self, identity: str, number: int) -> None:
        """Lets `find` return an entry of this attempt."""
        self._index.numbers[identity] = number

    def note(self, entry: Entry) -> None:
        """Records that the entry was replayed. Now and then this commits."""
        if self.log.note_replay(entry, active_clock.get().wall()):
            self.log.flush()
