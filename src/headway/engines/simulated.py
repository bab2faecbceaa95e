"""The simulated engine runs the real coordinator on a virtual clock, with a `World` for processes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Protocol

from msgspec import Struct

from headway.core import events
from headway.core.artifacts import Artifact
from headway.core.coordinator import Coordinator
from headway.core.decision import (
    CountItems,
    Decision,
    Evaluate,
    FillQuestion,
    GatherItems,
    Lookup,
    Start,
    Stop,
)
from headway.core.events import Ended, Event, Outcome
from headway.core.graph import Graph
from headway.core.requests import Reply
from headway.core.run_state import RunState
from headway.core.state import Attempt, Run


class Behaviour(Struct, gc=False):
    """Describes what an attempt would do if nothing stopped it."""

    seconds: float
    """This is `inf` for an attempt that hangs."""
    outcome: Outcome
    stop_seconds: float = 0.0
    """It takes this long to die once it is stopped, but never longer than the grace."""
    partial: Artifact | None = None
    """This is the output that it leaves if it is stopped."""


class World(Protocol):
    def attempt(self, attempt: Attempt, state: RunState) -> Behaviour: ...

    def count_items(self, path: str, state: RunState) -> int: ...

    def gather_items(self, path: str, state: RunState) -> Artifact: ...

    def approves(self, path: str, state: RunState) -> bool:
        """Return the verdict of the stage that approves the one at `path`."""

    def evaluate(self, lookup: Evaluate, state: RunState) -> events.Evaluated | events.LookupFailed: ...


class Simulation:
    """Plays one run from time 0. The same `run_id` and world give the same run."""

    def __init__(self, graph: Graph, world: World, run_id: str, input_bytes: int = 0) -> None:
        spec = graph.spec
        run = Run(run_id, spec.name, "", 0.0, spec.deadline, graph.grace)
        run.input_bytes, run.retry_quota = input_bytes, graph.retry_quota
        self.graph = graph
        self.state = RunState(run, b"{}")
        self.now = 0.0
        self._world = world
        self._coordinator: Coordinator | None = None
        self._agenda: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._running: dict[str, tuple[Attempt, Behaviour, bool]] = {}

    def run(self, first: Event | None = None) -> RunState:
        """Take the run over with `first`, and play until nothing more will happen."""
        self.take_over(first or events.Proceed())
        agenda = self._agenda
        while True:
            wake_at = None if self._coordinator is None else self._coordinator.wake_at
            if wake_at is not None and wake_at < (agenda[0][0] if agenda else inf):
                self.now = max(self.now, wake_at)
                self.send(events.Tick())
            elif agenda:
                self.now, _, action = heappop(agenda)
                action()
            else:
                return self.state

    def at(self, when: float, action: Callable[[], object]) -> None:
        heappush(self._agenda, (max(when, self.now), next(self._order), action))

    def take_over(self, first: Event) -> None:
        self._coordinator = Coordinator(self.graph, self.state)
        self.send(first)

    def send(self, event: Event) -> None:
        coordinator = self._coordinator
        if coordinator is None:
            return
        coordinator.handle(event, self.now)
        decision = coordinator.take_decision()
        self.commit(decision)
        for order in decision.orders:
            if self._coordinator is not coordinator:
                return
            if isinstance(order, Start):
                self._start(order.attempt)
            elif isinstance(order, Reply):
                self.reply(order)
            elif not isinstance(order, Stop):
                self.at(self.now, partial(self._look_up, coordinator, order))
            elif (running := self._running.get(order.path)) is not None:
                self._cut_off(running[0], Ended.STOPPED)

    def commit(self, decision: Decision) -> None:
        """Do nothing, since the rows in memory are the store. Tests override this to simulate crashes."""

    def reply(self, order: Reply) -> None:
        """Do nothing, since a `World` runs no code that could call a step. Tests override this to do so."""

    def _start(self, attempt: Attempt) -> None:
        behaviour = self._world.attempt(attempt, self.state)
        self._running[attempt.path] = attempt, behaviour, False
        if self.now + behaviour.seconds <= attempt.limit_at:
            self.at(self.now + behaviour.seconds, partial(self._finish, attempt, behaviour.outcome, False))
        else:
            self.at(attempt.limit_at, partial(self._cut_off, attempt, Ended.TIMED_OUT))

    def _is_running(self, attempt: Attempt, *, stopping: bool) -> bool:
        running = self._running.get(attempt.path)
        return running is not None and running[0] is attempt and running[2] == stopping

    def _cut_off(self, attempt: Attempt, ended: Ended) -> None:
        if not self._is_running(attempt, stopping=False):
            return
        behaviour = self._running[attempt.path][1]
        self._running[attempt.path] = attempt, behaviour, True
        lag = min(behaviour.stop_seconds, self.graph.grace)
        outcome = Outcome(
            ended, artifact=behaviour.partial, termination_lag=lag, inputs=behaviour.outcome.inputs
        )
        self.at(self.now + lag, partial(self._finish, attempt, outcome, True))
        if lag and ended is Ended.TIMED_OUT:
            self.send(events.Stopping(attempt.path))

    def _finish(self, attempt: Attempt, outcome: Outcome, stopping: bool) -> None:
        if self._is_running(attempt, stopping=stopping):
            del self._running[attempt.path]
            self.send(events.Finished(attempt.path, outcome))

    def _look_up(self, asker: Coordinator, lookup: Lookup) -> None:
        path, world = lookup.path, self._world
        if asker is not self._coordinator:
            return
        if isinstance(lookup, CountItems):
            self.send(events.ItemsCounted(path, world.count_items(path, self.state)))
        elif isinstance(lookup, GatherItems):
            self.send(events.ItemsGathered(path, world.gather_items(path, self.state)))
        elif isinstance(lookup, Evaluate):
            self.send(world.evaluate(lookup, self.state))
        elif isinstance(lookup, FillQuestion):
            self.send(events.QuestionFilled(path, "A simulated question."))
        else:
            self.send(events.VerdictRead(path, world.approves(path, self.state), "Not yet."))
