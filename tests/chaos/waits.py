"""Adds waits to a trial: people answer early, late, twice or never, and an idle run is let go of."""

from functools import partial
from math import inf

from msgspec.structs import replace

from headway.core import events, waits
from headway.core.coordinator import Coordinator
from headway.core.graph import Graph
from headway.core.paths import enclosing
from headway.core.spec import HUMAN, Command, Gate, Wait
from headway.core.status import Role
from headway.core.unit_parts import WaitAnswer
from tests.chaos.promises import SLACK, Referee, require
from tests.chaos.trial import Trial
from tests.core.crashable import copy_of


def with_waits(random, graph):
    def change(stage):
        limit = random.choice([None, None, 10.0])
        if stage.approver == HUMAN:
            return replace(stage, wait_limit=limit)
        is_plain = isinstance(stage.action, Command) and stage.effect is None
        if is_plain and random.random() < 0.4:
            wait = Wait(random.choice(["Well?", "{{ input }}?"]))
            return replace(stage, action=wait, wait_limit=limit, gate=Gate(), reset=None)
        return stage

    return Graph(replace(graph.spec, stages=tuple(map(change, graph.spec.stages))))


class WaitingReferee(Referee):
    def _is_required(self, path):
        """A stage that has waited has had its reserve, and may have spent it waiting."""
        return not self.trial.has_waited(path) and super()._is_required(path)


class WaitingTrial(Trial):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.referee = WaitingReferee(self)
        self.times_let_go = 0
        self._is_let_go = False
        self._meant_for = {}
        """Each answer's value has the path and the asking that it was given for; None if it was early."""
        self._waiting_since = {}
        for stage in self.graph.spec.stages:
            if isinstance(stage.action, Wait) and self.random.random() < 0.2:
                self.at(self.random.random() * 5, partial(self._give, stage.name, None))

    def random_graph(self, nested):
        return with_waits(self.random, super().random_graph(nested))

    def has_waited(self, path):
        return any(unit.wait.asking for unit in (self.stored.unit(path), *self.stored.below(path)))

    def send(self, event):
        if self._is_let_go:
            self._take_on_again()
        super().send(event)

    def _store(self, decision):
        super()._store(decision)
        for unit in decision.units.values():
            self._check_wait(unit)
        if self.state.run.idle_until is not None:
            self._check_idle()
            if self.random.random() < 0.5:
                self.at(self.now, self._let_go)

    def _review(self, path):
        if self._is_let_go:
            self._take_on_again()
        unit = self.state.get(path)
        if unit is None or not waits.needs_answer(unit):
            return super()._review(path)
        for delay in (0, self.random.choice([0.5, 30])):  # A second person answers the same asking.
            self.at(self.now + delay, partial(self._give, path, unit.wait.asking))

    def _give(self, name, asking):
        value = self.world.artifact(valid=True)
        self._meant_for[value] = asking and (name, asking)
        self.send(events.WaitAnswered(WaitAnswer(name, value, "operator", self.now, asking, not asking)))

    def _check_wait(self, unit):
        if (since := self._waiting_since.pop(unit.path, None)) not in (None, unit.wait.since):
            for path in (unit.path, *enclosing(unit.path)):
                # The referee counts waits from a stage's first attempt, which one of its items may predate.
                self.referee.waits[path].append((self.now, 2 * self.now - since))
        if unit.wait.since is not None:
            self._waiting_since[unit.path] = unit.wait.since
        if (answer := unit.wait.answer) is None:
            return
        is_its_own = self._meant_for[answer.value] in (None, (unit.path, unit.wait.asking))
        require(4, is_its_own, f"{unit.path} took an answer to another asking")
        taken = [each for each in unit.wait.answers if each.asking == answer.asking and not each.refusal]
        require(4, len(taken) == 1, f"{unit.path} took two answers to one asking")
        limit = unit.spec_in(self.graph.spec).wait_limit or inf
        require(1, answer.at <= unit.wait.asked_at + limit + SLACK, f"{unit.path} outlasts its wait_limit")

    def _check_idle(self):
        """A new owner must find nothing to do in a run that says that it needs none."""
        run = self.state.run
        require(1, run.idle_until <= run.deadline_at, "a wait outlasts the deadline")
        if self.now < run.idle_until:
            coordinator = Coordinator(self.graph, state := copy_of(self.state))
            coordinator.handle(events.Proceed(), run.idle_until - SLACK)
            is_same = all(state.unit(unit.path).status is unit.status for unit in self.state.units())
            require(7, is_same and not coordinator.take_decision().orders, "an idle run has work to do")

    def _let_go(self):
        if self.has_owner and (until := self.state.run.idle_until) is not None:
            require(3, not self._running, "an idle run has a live attempt")
            self.crash()
            self._is_let_go, self.times_let_go = True, self.times_let_go + 1
            self.at(until, partial(self._take_on_when_due, self.times_let_go))

    def _take_on_when_due(self, times_let_go):
        if self._is_let_go and times_let_go == self.times_let_go:
            self._take_on_again()

    def _take_on_again(self):
        self._is_let_go = False
        if not self.has_owner:
            self.take_over(events.Proceed())

    def _start(self, attempt):
        unit = self.state.unit(attempt.path)
        if attempt.role is Role.MAIN and isinstance(unit.spec_in(self.graph.spec).action, Wait):
            require(4, unit.wait.answer is not None, f"{unit.path} goes on without an answer")
        super()._start(attempt)
