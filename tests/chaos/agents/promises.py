"""The promises for agents, checked against the world's truth and the table of what is kept."""

from collections import Counter
from math import inf

from msgspec.structs import replace

from headway.core.paths import address, is_within
from headway.core.state import Unit
from headway.core.status import BUSY, Role, RunStatus, StageStatus
from tests.chaos.promises import SLACK, Referee, require


class Book:
    """A unit's log, and what the referee knows that its next attempt must or must not replay."""

    def __init__(self, numbers):
        self._numbers = numbers
        self.entries = []
        self.must_replay = {}
        self.must_forget = set()
        self.judged = 0
        """The ends of this many attempts have been taken into account."""

    def add(self, entry, attempt, now):
        entry.number, entry.attempt, entry.finished_at = next(self._numbers), attempt.number, now
        self.entries.append(entry)
        if entry.kind in ("call", "step") and entry.status == "SUCCEEDED" and not entry.replayed:
            self.must_replay[entry.identity] = entry.number

    def keep_only(self, *, surely, at_most):
        """Entries up to `surely` must still be replayed, and those after `at_most` must not be."""
        self.must_replay = {identity: n for identity, n in self.must_replay.items() if n <= surely}
        self.must_forget |= {entry.number for entry in self.entries if entry.number > at_most}

    def last_mark(self):
        return max((e.number for e in self.entries if e.kind in ("effect", "wait")), default=0)


class AgentReferee(Referee):
    def __init__(self, trial):
        super().__init__(trial)
        self._since, self._suspended = {}, Counter()

    def replays(self, book, entry):
        require(
            8, entry.number not in book.must_forget, f"{entry.name} is replayed, but was to be done afresh"
        )

    def does_afresh(self, book, identity):
        require(8, identity not in book.must_replay, "a call or step that had finished is done again")

    def hears_error(self, owner, purpose, failure):
        stands = self.trial.standing(owner, purpose) and (owner, purpose) not in self.trial.permitted
        require(5, not stands, f"the agent is handed an error of an effect that acted: {failure}")

    def effect_runs(self, step, arguments, key):
        trial, state = self.trial, self.trial.stored
        owner, attempt, effect = address(step.path).parent, state.attempts[step.path][-1], step.spec.effect
        purpose = trial.purposes[arguments]
        require(7, trial.synced.attempts.get(step.path, [None])[-1] is not None, "its intent is not on disk")
        require(
            7, trial.synced.attempts[step.path][-1].sequence == attempt.sequence, "its intent is not on disk"
        )
        require(1, attempt.limit_at <= state.run.deadline_at, "a step may run past the deadline")
        if effect.approved_by:
            require(5, (step.path, arguments) in trial.approved, f"{step.path} runs without its approval")
        for path, request in trial.standing(owner, purpose):
            is_same = path == step.path and effect.idempotent and request.key == key
            is_wanted = path != step.path and (owner, purpose) in trial.permitted
            require(5, is_same or is_wanted, f"{step.path} repeats {path}")
        for path, used in trial.undone_keys:
            require(
                5, (path, used) != (step.path, key), f"{step.path} has the key of an effect that was undone"
            )

    def attempt_starts(self, attempt, running):
        if not address(attempt.path).is_step:
            return super().attempt_starts(attempt, running)
        require(3, attempt.path not in running, f"{attempt.path} has two live attempts")
        is_sending = any(attempt.path in process.running for process in self.trial.processes.values())
        require(3, not is_sending, f"{attempt.path} is put right while it may still be sending")
        if attempt.role is Role.COMPENSATE:
            self._compensation_starts(attempt, running)

    def _time(self, attempt, stage):
        """A budget stands still from a suspension until the stage goes on, and so is that much longer."""
        top = attempt.path.partition("/")[0]
        waited = sum(seconds for path, seconds in self._suspended.items() if is_within(path, top))
        if not waited:
            return super()._time(attempt, stage)
        since = self.trial.stored.run.retried_at or 0
        require(
            1, attempt.limit_at <= since + self.graph.spec.deadline, "an attempt may run past the deadline"
        )
        own = [a for a in self.trial.stored.main_attempts(attempt.path) if a.started_at >= since]
        used = sum(
            min(a.finished_at or inf, a.limit_at) - a.started_at for a in own if a.status != "INTERRUPTED"
        )
        allowed = stage.budget[0].seconds + waited + SLACK if stage.budget else inf
        require(1, used <= allowed, f"{stage.name} got a fresh budget by waiting")

    def power_was_cut(self):
        """A stage whose suspension had ended may be back in it."""
        for path in self.trial.processes:
            self._since[path] = (self.trial.stored.get(path) or Unit(path)).wait.since or self._since.get(
                path
            )

    def committed(self, state):
        super().committed(state)
        for path in self.trial.processes:
            since, self._since[path] = self._since.get(path), (state.get(path) or Unit(path)).wait.since
            if since is not None and since != self._since[path]:
                self._suspended[path] += self.trial.now - since + SLACK

    def _undisturbed(self):
        return not self.trial.has_steps and super()._undisturbed()

    def _retries(self, attempt, stage, earlier):
        ends = (
            step for step in self.trial.stored.inner.get(attempt.path, {}).values() if step.spec.name == "end"
        )
        if not any(ends):
            super()._retries(attempt, stage, [a for a in earlier if a.status is not StageStatus.WAITING])

    def run_ends(self, decision, running):
        trial, state = self.trial, self.trial.stored
        steps = [unit for unit in state.units() if unit.spec is not None]
        require(7, not any(step.status in BUSY for step in steps), "it ends with a busy step")
        stages = {path: units for path, units in state.inner.items() if path not in trial.books}
        trial.stored = replace(state, inner=stages)
        try:
            super().run_ends(decision, running)
        finally:
            trial.stored = state
        if state.run.status is not RunStatus.NEEDS_ATTENTION:
            for step in (step for step in steps if step.spec and step.spec.effect):
                self._is_accounted_for(step, state.unit(address(step.path).parent))

    def _is_accounted_for(self, step, owner):
        trial, requests = self.trial, self.world.requests.get(step.path, [])
        if step.status is StageStatus.SUCCEEDED:
            require(7, requests or step.path in trial.repeated, f"{step.path} succeeded, but never happened")
        if not any(not request.may_stand for request in requests):
            return
        require(7, step.effect_happened, f"{step.path} happened, and nothing records that")
        if step.spec.effect.compensate:
            is_final = (step.path, step.effect.key_epoch) in trial.final
            require(7, is_final, f"{step.path} happened and was not compensated")

    def agent_succeeds(self, owner, called):
        """`called` are the purposes that the attempt which gave the result came to."""
        for purpose in set(self.trial.purposes.values()) - called:
            is_known = (owner, purpose) in self.trial.permitted
            require(
                5, is_known or not self.trial.standing(owner, purpose), f"{owner} has forgotten an effect"
            )
