"""Tracks which steps one running attempt has called. None of this outlasts the attempt, so none is stored."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from headway.core.failures import Failure
from headway.core.keys import step_key
from headway.core.requests import Reply
from headway.core.state import Unit
from headway.core.status import EffectState, StageStatus

_NOT_RUN = (StageStatus.PENDING, StageStatus.WAITING, StageStatus.CANCELLED)


def stands(step: Unit) -> bool:
    """Return whether the step's effect has happened, may have happened, or is approved and still to run."""
    is_approved = step.approval.approved_digest is not None and step.status in _NOT_RUN
    return is_approved or step.effect.state is not EffectState.NONE


class StepCalls:
    def __init__(self, steps: Iterable[Unit]) -> None:
        self.paths: dict[str, str] = {}
        """These are the paths of the unit's steps, of any attempt, by their identities."""
        self.names: Counter[str] = Counter()
        self.inside: defaultdict[str, list[str]] = defaultdict(list)
        """These are the paths of the steps, by the identity of each step that encloses them."""
        self.seen: set[str] = set()
        self.owed: dict[str, None] = {}
        """These steps of earlier attempts stand, and this attempt has yet to come back to them."""
        self.held: dict[str, None] = {}
        """These new steps may not run while others are owed."""
        self.running: set[str] = set()
        self.callers: dict[str, dict[str, str]] = {}
        """For each step, the tickets that await it, with their arguments' digests. The first one runs it."""
        self.tickets: dict[str, str] = {}
        self.told_to_wait: dict[str, str] = {}
        """These are the steps, by ticket, whose callers were told `waiting` and have yet to ask again."""
        self.is_stopping = False
        """The attempt starts no more steps, and is stopped once those that are running have ended."""
        self.failure: Failure | None = None
        """The attempt counts as having failed so, whatever its code goes on to do."""
        for step in sorted(steps, key=lambda step: step.step.entry):
            assert step.spec is not None
            self.paths[step.step.identity] = step.path
            self.names[step.spec.name] += 1
            self.note_inside(step, step.path)
            if step.step.same_as is not None:
                self.note_inside(step, step.step.same_as)
            self.note_if_owed(step)

    def note_inside(self, step: Unit, path: str) -> None:
        """Count `path`, which is the step's or that of the call used in its place, as inside its callers."""
        for identity in step.step.within:
            self.inside[identity].append(path)

    def note_if_owed(self, step: Unit) -> None:
        if step.path not in self.seen and stands(step) and not step.step.waived:
            self.owed[step.path] = None

    def add_caller(self, path: str, ticket: str, digest: str) -> None:
        self.callers.setdefault(path, {})[ticket] = digest
        self.tickets[ticket] = path

    def remove_caller(self, ticket: str) -> None:
        if (path := self.tickets.pop(ticket, None)) is not None:
            del self.callers[path][ticket]
            if not self.callers[path]:
                del self.callers[path]

    def take_callers(self, path: str) -> dict[str, str]:
        callers = self.callers.pop(path, {})
        for ticket in callers:
            del self.tickets[ticket]
        return callers

    def is_runner(self, ticket: str) -> bool:
        path = self.tickets.get(ticket)
        return path in self.running and next(iter(self.callers[path or ""])) == ticket

    def order_to_run(self, step: Unit) -> Reply:
        """A step runs with the arguments on its row, which are the ones that any verdict was about."""
        self.running.add(step.path)
        (ticket, digest), *_ = self.callers[step.path].items()
        arguments = None if digest == step.step.digest else step.step.arguments
        if step.wait.answer is not None:
            arguments = step.wait.answer.value
        return Reply(ticket, "run", arguments, step_key(step), step.step.digest)
