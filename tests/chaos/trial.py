"""One seed: a random pipeline in a random world, with crashes, cancels and an operator who answers."""

from functools import partial
from random import Random

from headway.core import events, explain, waits
from headway.core.coordinator import Coordinator
from headway.core.coordinator.questions import failed_but_may_stand, last_attempt_number, needs_undone
from headway.core.errors import UsageError
from headway.core.next_steps import next_steps
from headway.core.packing import PackedRows, pack_if_at_rest
from headway.core.status import RunStatus, StageStatus
from tests.chaos.pipelines import random_graph
from tests.chaos.promises import Referee, require
from tests.chaos.world import World
from tests.core.crashable import CrashableSimulation, copy_of, every_unit


class Trial(CrashableSimulation):
    """`crash_at` is (commit number, whether that commit is lost); without it, crashes come at random."""

    def __init__(self, seed, crash_at=None, nested=None):
        """Three seeds in four build a nested pipeline, unless `nested` says which kind to build."""
        self.random = Random(seed)
        graph = self.random_graph(bool(seed % 4) if nested is None else nested)
        self.world = World(self.random, graph, lambda: self.now)
        super().__init__(graph, self.world, f"seed-{seed}")
        self.referee = Referee(self)
        self.synced = copy_of(self.stored)
        self.commits = 0
        self.was_down = self.reopened = self.had_ended = False
        self.repeated = set()
        self.final = self.final_before = set()
        """The path and key epoch of each effect that stood when the run last succeeded."""
        self._given = []
        self._packs = seed % 4 == 1 and nested is not False
        self._crash_at = crash_at
        self._crash_chance = self.random.choice([0, 0, 0.05, 0.2]) * (crash_at is None)
        self._operator_turns = 6

    def random_graph(self, nested):
        return random_graph(self.random, nested)

    def play(self):
        for _ in range(self.random.choice([0, 0, 0, 0, 1, 2])):
            self.at(self.random.random() * 20, partial(self.send, events.Cancel()))
        state = self.run()
        require(7, state.run.finished_at is not None, "the run never ends")
        return state

    def commit(self, decision):
        self.commits += 1
        crashes, lost = self.random.random() < self._crash_chance, self.random.random() < 0.5
        if self._crash_at and self._crash_at[0] == self.commits:
            crashes, lost = True, self._crash_at[1]
        if not (crashes and lost):
            self._store(decision)
        if crashes:
            self._die()

    def _store(self, decision):
        before, now = self.stored.run, self.state.run
        self.had_ended = (
            before.ending is not None
            and before.ending is now.ending
            and before.times_retried == now.times_retried
        )
        super().commit(decision)
        self.referee.committed(self.state)
        if self._packs:
            self.state.packed = self.state.packed or PackedRows(self.state)
            for unit in decision.units.values():
                pack_if_at_rest(self.state, unit)
        if decision.sync:
            self.synced = copy_of(self.stored)
        for notice in decision.notices:
            if notice.kind == "waiting" and self.random.random() < 0.9:
                self.at(self.now + self.random.choice([1, 20]), partial(self._review, notice.stage))
        if decision.run_changed and self.state.run.finished_at is not None:
            self.final_before = self.final
            if now.status is RunStatus.SUCCEEDED:
                self.final = {
                    (u.path, u.effect.key_epoch) for u in every_unit(self.state) if u.effect_happened
                }
            self.referee.run_ends(decision, self._running)
            self.at(self.now + self.random.choice([7, 7, 2000]), self._operate)

    def _die(self):
        for key in self._running:
            self.world.sender_stopped(key)
        if self.random.random() < 0.25:  # A power cut.
            self.stored = copy_of(self.synced)
        self.crash()
        self._given = [(revision, e) for revision, e in self._given if revision < self.state.run.revision]
        self.was_down = True
        self.at(self.now + self.random.choice([0, 0, 2, 30, 2000]), self._restart)

    def _restart(self):
        run = self.state.run
        if self.has_owner:
            return
        if run.finished_at is not None:
            return self.at(self.now + 7, self._operate)
        overdue = self.now > run.deadline_at and self.random.random() < 0.5
        self.take_over(events.Abandon() if overdue else events.Proceed())

    def _start(self, attempt):
        self.referee.attempt_starts(attempt, self._running)
        super()._start(attempt)

    def _finish(self, attempt, outcome, stopping):
        if self._is_running(attempt, stopping=stopping):
            self.world.sender_stopped(attempt.path)
            if stopping and self.random.random() < 0.1:
                # The run then stands still until a person comes, as it does without a runner.
                outcome.confirmed_dead, self.was_down = False, True
        super()._finish(attempt, outcome, stopping)

    def _review(self, stage):
        unit = self.state.get(stage)
        if unit is not None and waits.needs_verdict(unit):
            verdict = self.world.approves(stage, self.state)
            self.send(events.Decide(stage, verdict, unit.approval.review_digest, "operator"))

    def _operate(self):
        """A person who tells the truth, and repeats effects only on purpose."""
        run = self.state.run
        if run.finished_at is None or self.now < run.finished_at + 6.5 or not self._operator_turns:
            return
        self._operator_turns -= 1
        self._send_old_answers_again()
        if run.status is RunStatus.NEEDS_ATTENTION:
            self.reopened = True
            self.take_over(self._answer())
        elif (failed := self._failed_effects()) and self.random.random() < 0.5:
            self.reopened = True
            self.take_over(self._truth_about(self.random.choice(failed)))
        elif self.random.random() < 0.4:
            self._retry()

    def _send_old_answers_again(self):
        """Whoever holds an old "it did not happen" or "repeat it" must not set an effect off again."""
        for revision, event in self._given:
            if revision < self.state.run.revision and not getattr(event, "happened", False):
                require(5, self._preview(event) is None, f"a stale {event} was taken")

    def take_over(self, first):
        if isinstance(first, events.Answer | events.Retry):
            self._given.append((self.state.run.revision, first))
        super().take_over(first)

    def _failed_effects(self):
        units = every_unit(self.state)
        return [unit for unit in units if failed_but_may_stand(self.state, unit, self.graph.spec)]

    def _answer(self):
        units = list(explain.needing_person(self.state))
        if not units or self.random.random() < 0.3:
            return events.Reopen()
        return self._truth_about(self.random.choice(units))

    def _truth_about(self, unit):
        key = unit.path
        if unit.status is StageStatus.COMPENSATION_FAILED:
            self.world.undo(key)
        happened = bool(self.world.requests.get(key)) or (
            unit.status in ("FAILED", "TIMED_OUT") and unit.effect_happened
        )
        output = self.world.artifact() if happened else None
        answer = events.Answer(unit.path, happened, output, self.random.random() < 0.3)
        answer.attempt = last_attempt_number(self.state, unit)
        answer.undone = not happened and needs_undone(self.state, unit)
        preview = self._preview(answer)
        if preview is None:
            answer.allow_timeout = True
        elif self.state.run.ending is None and preview.run.ending is RunStatus.TIMED_OUT:
            stage = preview.stages[preview.run.ending_stage]
            cause = explain.origin(preview, stage)
            was_ending = StageStatus.TIMED_OUT in (stage.pending_status, cause.pending_status)
            was_ending |= not cause.is_top and cause == self.state.get(cause.path)
            require(7, was_ending, "an answer timed the run out with no warning")
        return answer

    def _retry(self):
        starts = [
            *self.graph.nodes,
            *(unit.path for unit in every_unit(self.state) if unit.path.count("/") > 1),
        ]
        nested = len(self.graph.members()) < len(starts)
        from_stage = (
            self.random.choice([None, None, *starts]) if not nested or self.random.random() < 0.5 else None
        )
        event = events.Retry("", self.graph.spec, from_stage, repeat_effects=self.random.random() < 0.3)
        event.revision = self.state.run.revision
        event.failed_items = nested and from_stage is None and self.random.random() < 0.3
        before = {unit.path: unit for unit in every_unit(self.state)}
        preview = self._preview(event)
        steps = next_steps(copy_of(self.state), self.graph.spec, self.state.run.status)
        if from_stage is None and not (event.repeat_effects or event.failed_items) and steps:
            assert steps[-1].endswith("--repeat-effects") == (preview is None), f"{steps} misleads"
        if preview is None:
            return
        for unit in every_unit(preview) if event.repeat_effects else ():
            key = unit.path
            if key in before and unit.effect.key_epoch > before[key].effect.key_epoch:
                self.repeated.add(key)
                self.world.requests.pop(key, None)
        self.take_over(event)

    def _preview(self, event):
        state = copy_of(self.state)
        try:
            Coordinator(self.graph, state).handle(event, self.now)
        except UsageError:
            return None
        return state
