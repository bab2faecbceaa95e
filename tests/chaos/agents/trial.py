"""One seed: a random pipeline in which most stages are agents, with a person who answers their questions."""

from dataclasses import dataclass
from itertools import count
from math import inf

from headway.core import events, waits
from headway.core.events import Ended, Outcome
from headway.core.failures import FailureKind
from headway.core.paths import address, is_within
from headway.core.status import Role, StageStatus
from headway.core.unit_parts import WaitAnswer
from headway.engines.simulated import Behaviour
from tests.chaos.agents.process import BUG, Process
from tests.chaos.agents.promises import AgentReferee, Book
from tests.chaos.agents.scripts import Script
from tests.chaos.trial import Trial
from tests.chaos.world import GATE, Request


@dataclass
class StepRequest(Request):
    purpose: int
    key: str


class AgentTrial(Trial):
    def __init__(self, seed):
        super().__init__(seed, nested=seed % 5 == 0)
        self.referee, self._world = AgentReferee(self), self
        self._crash_chance /= 4
        stages = (node.spec for node in self.graph.nodes.values() if not self.graph.members(node.spec.name))
        self.scripts = {stage.name: Script(self.random) for stage in stages if stage.effect is None}
        self.books, self.processes, self.purposes, self._keys = {}, {}, {}, {}
        self.approved, self.permitted, self.undone_keys = set(), set(), set()
        self.calls_left = self.random.choice([inf, inf, inf, 6])
        self.has_steps = False
        self.holds = 0
        self._numbers, self._tickets, self._on_disk = count(1), count(), 0

    def __getattr__(self, name):
        """It stands in for its world, so as to run the agents itself."""
        return getattr(self.world, name)

    def attempt(self, attempt, state):
        if attempt.role is Role.RESET and attempt.path in self.books:
            self.books[attempt.path].keep_only(surely=0, at_most=0)
        if attempt.role is not Role.MAIN or attempt.stage not in self.scripts:
            return self.world.attempt(attempt, state)
        book, earlier = self.book_of(attempt.path), self.stored.main_attempts(attempt.path)[:-1]
        for ended in range(book.judged, len(earlier)):
            self._apply_table(book, *earlier[: ended + 1][::-1])
        book.judged = len(earlier)
        if earlier and self.random.random() < 0.1:
            self.scripts[attempt.stage].edit()
        process = self.processes[attempt.path] = Process(self, attempt, self.scripts[attempt.stage])
        process.start()
        return Behaviour(inf, Outcome(Ended.FAILED, BUG), self.random.choice([0, 0.01, inf]))

    def _apply_table(self, book, last, before=None, *_):
        """Work out from the way that the last attempt ended what the next must and must not replay."""
        was_retried = (self.stored.run.retried_at or -1) >= last.finished_at
        is_own_error = last.failure in (BUG, GATE) or (
            last.failure and last.failure.kind is FailureKind.SPEND
        )
        is_redone = last.status is StageStatus.SUCCEEDED
        timed_out_again = before is not None and before.status is last.status is StageStatus.TIMED_OUT
        got_further = any(
            e.attempt == last.number and e.status == "SUCCEEDED" and not e.replayed for e in book.entries
        )
        steps = self.stored.inner.get(last.path, {}).values()
        done = max((step.step.entry for step in steps if step.effect_happened), default=0)
        if is_own_error or is_redone or (timed_out_again and not got_further):
            book.keep_only(surely=done, at_most=book.last_mark())
        elif was_retried or (
            last.failure and not last.failure.killed and last.failure.message.startswith("step ")
        ):
            book.keep_only(surely=done, at_most=inf)
        elif self.reopened or any(not v.approved for u in self.stored.units() for v in u.approval.verdicts):
            book.keep_only(surely=done, at_most=inf)  # It may have been sent back.

    def book_of(self, path):
        return self.books.setdefault(path, Book(self._numbers))

    def new_ticket(self):
        self.has_steps = True
        return str(next(self._tickets))

    def is_alive(self, attempt):
        return self._is_running(attempt, stopping=False)

    def pay_for_a_call(self):
        self.calls_left -= 1
        return self.calls_left >= 0

    def end_attempt(self, attempt, outcome):
        self._finish(attempt, outcome, False)

    def standing(self, owner, purpose):
        steps = (
            path for path in self.world.requests if address(path).is_step and address(path).parent == owner
        )
        return [(path, r) for path in steps for r in self.world.requests[path] if r.purpose == purpose]

    def reply(self, order):
        for process in self.processes.values():
            process.hear(order)

    def effect_runs(self, process, order, arguments, failure, seconds):
        """Note what the effect really does, as `World` does for a stage, and return its step's path."""
        steps = self.stored.inner[process.path].values()
        running = (s for s in steps if s.status is StageStatus.RUNNING and s.path not in process.running)
        step = next(step for step in running if step.step.digest == order.digest)
        self.referee.effect_runs(step, arguments, order.key)
        process.running.add(step.path)
        self._keys[step.path] = order.key
        acted = failure in (None, GATE) and seconds < inf
        if acted or (not (failure and failure.harmless) and self.random.random() < 0.6):
            plain = failure is not None and failure.kind is not FailureKind.NETWORK and not failure.killed
            delay = self.random.random() * step.spec.effect.settle
            request = StepRequest(
                step.effect.key_epoch,
                self.now if acted else inf,
                delay,
                plain and not acted,
                self.purposes[arguments],
                order.key,
            )
            self.world.requests.setdefault(step.path, []).append(request)
        return step.path

    def _store(self, decision):
        for unit in decision.units.values():
            was = self.stored.get(unit.path)
            if unit.spec and was and unit.effect.key_epoch > was.effect.key_epoch:
                self.books[address(unit.path).parent].keep_only(surely=0, at_most=unit.step.entry - 1)
                self.undone_keys.add((unit.path, self._keys.get(unit.path)))
            if unit.path in self.processes and unit.is_validated and not (was and was.is_validated):
                self.referee.agent_succeeds(unit.path, self.processes[unit.path].called)
        super()._store(decision)
        if decision.sync:
            self._on_disk = next(self._numbers)

    def _finish(self, attempt, outcome, stopping):
        if self._is_running(attempt, stopping=stopping) and attempt.role is Role.MAIN:
            self._stop_senders(self.processes.get(attempt.path))
        super()._finish(attempt, outcome, stopping)

    def _stop_senders(self, process):
        while process is not None and process.running:
            self.world.sender_stopped(process.running.pop())

    def _die(self):
        for process in self.processes.values():
            self._stop_senders(process)
        committed = self.stored
        super()._die()
        if self.stored is not committed:  # A power cut also takes what the log had not synced.
            self.referee.power_was_cut()
            for book in self.books.values():
                book.entries = [entry for entry in book.entries if entry.number < self._on_disk]
                book.must_replay, book.must_forget = {}, set()

    def take_over(self, first):
        if isinstance(first, events.Retry):
            self.calls_left = inf
            before = {path: self.state.unit(path) for path in self.books if self.state.get(path)}
        super().take_over(first)
        if (
            isinstance(first, events.Retry)
            and self.state.run.times_retried == first.revision - self.state.run.times_reopened
        ):
            for path, book in self.books.items():
                if first.from_stage and self.state.get(path) is not before.get(path):
                    book.keep_only(surely=0, at_most=0 if is_within(path, first.from_stage) else inf)

    def _review(self, stage):
        step = self.state.get(stage)
        if step is None or step.spec is None:
            return super()._review(stage)
        if waits.needs_answer(step):
            answer = WaitAnswer(step.path, self.world.artifact(valid=True), "operator", self.now)
            self.send(events.WaitAnswered(answer))
        elif waits.needs_verdict(step) and self.has_owner:
            self._decide(step, self.random.random() < 0.8)

    def _decide(self, step, approved):
        """The person can tell whether two calls are the same refund, and now and then wants both."""
        stray, owner, use_earlier = step.step.stray, address(step.path).parent, False
        if stray is not None:
            self.holds += 1
            earlier = [self.state.unit(path) for path in stray.owed or filter(None, [stray.earlier])]
            purposes = [self.purposes[each.step.digest] for each in earlier]
            use_earlier = purposes == [self.purposes.get(stray.digest)] and self.random.random() < 0.8
            if approved and not use_earlier:
                self.permitted |= {
                    (owner, purpose) for purpose in (*purposes, self.purposes.get(stray.digest))
                }
        if approved and not use_earlier:
            self.approved.add((step.path, stray.digest if stray else step.step.digest))
        self.send(
            events.Decide(step.path, approved, step.approval.review_digest, "operator", "", use_earlier)
        )

    def tally(self):
        entries = [entry for book in self.books.values() for entry in book.entries]
        return {
            "commits": self.commits,
            "replayed": sum(entry.replayed for entry in entries),
            "effects and waits": sum(unit.spec is not None for unit in self.state.units()),
            "suspensions": sum(a.status is StageStatus.WAITING for a in self.state.all_attempts()),
            "strays answered": self.holds,
        }
