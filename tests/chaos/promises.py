"""The seven promises, checked against the world's truth and figures worked out afresh."""

from collections import defaultdict
from functools import cache
from math import inf

from headway.core.graph import Kind
from headway.core.paths import address, enclosing, is_within, path_of, seen_from
from headway.core.status import BUSY, LEAVES_DEAD_LETTER, ArtifactState, Role, RunStatus, StageStatus
from tests.core.crashable import every_unit

SLACK = 1e-6


class Broken(AssertionError):
    def __init__(self, promise, what):
        super().__init__(f"promise {promise}: {what}")
        self.promise = promise


def require(promise, holds, what):
    if not holds:
        raise Broken(promise, what)


class Referee:
    def __init__(self, trial):
        self.trial = trial
        self.graph = trial.graph
        self.world = trial.world
        self.downstream = cache(self._downstream)
        self._reserve = cache(self._reserve_of)
        self.waits = defaultdict(list)
        self._ended_at = {}

    def _reserve_of(self, name):
        graph, stage = self.graph, self.graph.nodes[name].spec
        groups = [graph.nodes[group] for group in enclosing(name)]
        shares = [tier.seconds / group.chain for group in groups for tier in group.spec.budget]
        default = min([graph.spec.deadline / graph.longest_chain, *shares]) / 5
        own = min(
            default if stage.reserve is None else stage.reserve, *[t.seconds for t in stage.budget], inf
        )
        inner = (self._held(s) + self.downstream(s.name) - graph.grace for s in graph.spec.members(name))
        return max([own, *inner])

    def _held(self, stage):
        return 0 if stage.optional else max(self._reserve(stage.name), stage.min_attempt) + self.graph.grace

    def _downstream(self, name):
        following = [node.spec for node in self.graph.nodes.values() if name in node.needs]
        return max((self._held(stage) + self.downstream(stage.name) for stage in following), default=0)

    def _around(self, path):
        return [self.trial.stored.unit(each) for each in (path, *enclosing(path))]

    def _is_required(self, path):
        """Return whether the run's reserves are meant to leave the unit its own."""
        name, state = address(path).stage, self.trial.stored
        if any(self.graph.nodes[each].spec.optional for each in (name, *enclosing(name))):
            return False
        # The first stage of a late row or round gets whatever is left.
        before = (state.unit(seen_from(path, need)) for need in self.graph.nodes[name].needs)
        return address(path).whole == name or any(u.is_validated and u.path in state.attempts for u in before)

    def attempt_starts(self, attempt, running):
        state, key = self.trial.stored, attempt.path
        stage = self.graph.nodes[attempt.stage].spec
        require(3, key not in running, f"{key} has two live attempts")
        require(7, state.attempts[key][-1] == attempt, f"{key} started before its row was committed")
        if attempt.role is Role.COMPENSATE:
            self._compensation_starts(attempt, running)
        if attempt.role is not Role.MAIN:
            return
        since = state.run.retried_at or -1
        earlier = [a for a in state.attempts[key][:-1] if a.started_at >= since]
        self._time(attempt, stage)
        self._conditions(attempt)
        self._inputs(attempt, stage, running)
        self._retries(attempt, stage, earlier)
        if stage.effect:
            self._effect(attempt, stage)

    def _time(self, attempt, stage):
        state, grace = self.trial.stored, self.graph.grace
        since = state.run.retried_at or 0
        deadline = since + self.graph.spec.deadline
        require(1, attempt.limit_at + grace <= deadline + SLACK, "an attempt may run past the deadline")
        whole = address(attempt.path).whole
        every = [a for a in state.all_attempts() if a.role is Role.MAIN and a.started_at >= since]
        mains = [a for a in every if is_within(a.path, whole)]
        if stage.budget:
            own = [a for a in mains if a.path == attempt.path and a.status is not StageStatus.INTERRUPTED]
            used = sum(min(a.finished_at or inf, a.limit_at) - a.started_at for a in own)
            require(1, used <= stage.budget[0].seconds + SLACK, f"{stage.name} got a fresh budget")
        later = 0
        for unit in (unit for unit in self._around(attempt.path) if unit.index is None):
            spec = self.graph.nodes[unit.stage].spec
            if spec.budget and not self._may_be_redone(spec):
                began = min(a.started_at for a in every if is_within(a.path, unit.path))
                span = attempt.limit_at - began - self._waited_for_people(unit.path, began)
                require(1, span <= spec.budget[0].seconds + SLACK, f"{unit.path} outlasts its budget")
                require(
                    2, span + later <= spec.budget[0].seconds + SLACK, f"it eats a reserve in {unit.path}"
                )
            later += self.downstream(unit.stage)
        spendable = deadline - attempt.started_at - later - grace
        require(2, attempt.limit_at - attempt.started_at <= spendable + SLACK, "it may eat a later reserve")
        if (
            len(mains) == 1
            and self._is_required(whole)
            and self._undisturbed()
            and not state.unit(whole).spent
        ):
            given = (
                spendable
                if attempt.stage == attempt.path
                else state.unit(whole).deadline_at - state.unit(whole).started_at
            )
            require(2, given >= self._reserve(stage.name) - SLACK, f"{whole} starts short of its reserve")

    def _conditions(self, attempt):
        said = self.world.conditions
        for unit in self._around(attempt.path):
            spec, is_item = self.graph.nodes[unit.stage].spec, self.graph.is_item(unit.path)
            if spec.when and (is_item if spec.fan_out and spec.fan_out.filters else unit.index is None):
                require(
                    4, unit.condition and unit.path in said, f"{unit.path} runs, though its when is not true"
                )
            if unit.index is not None and not is_item:
                require(1, unit.index <= spec.loop.rounds, f"{unit.path} is past the limit of rounds")
                last = self.trial.stored.get(path_of(address(unit.path).parent, unit.index - 1))
                goes_on = unit.index == 1 or (last.was_validated and last.condition is False)
                require(4, goes_on, f"{unit.path} follows a round that did not ask for it")

    def _waited_for_people(self, name, since):
        return sum(until - ended for ended, until in self.waits[name] if ended >= since)

    def _undisturbed(self):
        """Time without a runner, or spent settling doubt, is not the ledger's to give."""
        attempts = (a for rows in self.trial.stored.attempts.values() for a in rows)
        return (
            not self.trial.was_down
            and all(a.role in (Role.MAIN, Role.RESET) for a in attempts)
            and not any(
                a.role is Role.RESET and (self.graph.is_item(a.path) or self.graph.nodes[a.stage].spec.effect)
                for rows in self.trial.stored.attempts.values()
                for a in rows
            )
        )

    def _may_be_redone(self, stage):
        sent_back = any(
            not v.approved for unit in every_unit(self.trial.stored) for v in unit.approval.verdicts
        )
        return (sent_back and not stage.effect) or (stage.always and self.trial.reopened and not stage.effect)

    def _inputs(self, attempt, stage, running):
        for whole in (unit for unit in self._around(attempt.path) if unit.index is None):
            for name in self.graph.ancestors(whole.stage):
                unit = self.trial.stored.unit(seen_from(whole.path, name))
                alive = any(
                    is_within(a.path, unit.path) and a.role is Role.MAIN for a, _, _ in running.values()
                )
                require(3, not alive, f"{attempt.path} starts while {unit.path} is alive")
                if unit.artifact_state is ArtifactState.VALIDATED:
                    is_sound = unit.artifact in self.world.validated or (
                        not unit.artifact and self.graph.members(name)
                    )
                    require(4, is_sound, f"{unit.path}'s artifact was never validated")
                elif unit.status is not StageStatus.SKIPPED_CONDITION:
                    is_spare = (
                        self.graph.nodes[whole.stage].spec.always or self.graph.nodes[name].spec.optional
                    )
                    require(4, is_spare, f"{attempt.path} starts without {unit.path}'s artifact")

    def _retries(self, attempt, stage, earlier):
        mains = [a for a in earlier if a.role is Role.MAIN]
        if not mains or self._may_be_redone(stage):
            return
        require(7, mains[-1].status is not StageStatus.SUCCEEDED, f"{stage.name} was done, and is redone")
        if not self.trial.reopened:
            failures = [a.failure for a in mains if a.status is not StageStatus.INTERRUPTED]
            require(6, not any(f.exhausted for f in failures), "a failure was retried by a second layer")
            require(6, sum(f.kind != "gate" for f in failures) < stage.retry.attempts, "too many attempts")
            run = self.trial.stored.run
            require(6, run.retries_used <= run.retry_quota, "the retry quota was passed")

    def _effect(self, attempt, stage):
        state, key = self.trial.stored, attempt.path
        require(7, self.trial.synced.attempts.get(key, [None])[-1] == attempt, "its intent is not on disk")
        require(5, stage.always or not self.trial.had_ended, "an effect starts in a run that is ending")
        if stage.effect.approved_by:
            approved = self.world.under_review(address(key).whole, state) in self.world.approved
            require(5, approved, f"{stage.name} runs without its approval")
        for request in self.world.requests.get(key, []):
            same_key = stage.effect.idempotent and request.epoch == attempt.key_epoch
            require(5, same_key, f"{key} is repeated")

    def _compensation_starts(self, attempt, running):
        require(5, not running, "a compensation starts beside other work")
        state = self.trial.synced
        mine = state.unit(attempt.path)
        require(5, (mine.path, attempt.key_epoch) not in self.trial.final, "a run's success is undone")
        require(7, mine.status is StageStatus.COMPENSATING, "the reason to compensate is not on disk")
        for name in self.graph.descendants(attempt.stage) if state.run.ending else ():
            effect, unit = (
                self.graph.nodes[name].spec.effect,
                state.get(seen_from(attempt.path, name)) or mine,
            )
            later = effect and effect.compensate and unit.effect.completion > mine.effect.completion
            require(5, not (later and unit.status is StageStatus.SUCCEEDED), "compensation is out of order")

    def committed(self, state):
        stored = self.trial.stored
        for name, unit in ((unit.path, unit) for unit in every_unit(stored)):
            ended, self._ended_at[name] = self._ended_at.get(name), unit.finished_at
            if ended is not None and unit.finished_at != ended and self.trial.reopened:
                self.waits[name].append((ended, self.trial.now))
        require(
            7, stored.run == state.run and stored.attempts == state.attempts, "a change was not committed"
        )
        for unit in every_unit(state):
            require(
                7, (stored.get(unit.path) or type(unit)(unit.path)) == unit, f"{unit.path} was not committed"
            )

    def run_ends(self, decision, running):
        state = self.trial.stored
        status = state.run.status
        require(3, not running, "the run ends with a live attempt")
        require(7, decision.sync, "its end is reported before it is on disk")
        letters = sum(notice.kind == "dead_letter" for notice in decision.notices)
        require(7, letters == (status in LEAVES_DEAD_LETTER), f"{status} with {letters} dead letters")
        require(7, not any(unit.status in BUSY for unit in every_unit(state)), "it ends with a busy stage")
        if status is RunStatus.FAILED:
            undone = any(unit.status is StageStatus.COMPENSATED for unit in every_unit(state))
            failed = any(unit.status is not StageStatus.SUCCEEDED for unit in state.stages.values())
            require(7, failed or undone, "it fails, though every stage succeeded")
        for unit in (unit for unit in every_unit(state) if unit.index is None):
            stage, group = self.graph.nodes[unit.stage].spec, address(unit.path).group
            succeeded = state.unit(group).is_validated if group else status is RunStatus.SUCCEEDED
            if succeeded and not stage.optional:
                is_done = unit.status in (StageStatus.SUCCEEDED, StageStatus.SKIPPED_CONDITION)
                require(
                    7,
                    is_done or (group and status is not RunStatus.SUCCEEDED),
                    f"it succeeds without {unit.path}",
                )
            starved = unit.status is StageStatus.BUDGET_EXHAUSTED and unit.started_at == unit.finished_at
            if starved and unit.spent == 0 and stage.min_attempt == 0 and self._undisturbed():
                is_action = not self.graph.members(unit.stage)
                require(
                    2, not (is_action and self._is_required(unit.path)), f"{unit.path} never got its turn"
                )
        if status is not RunStatus.NEEDS_ATTENTION:
            self._effects_are_accounted_for(state)

    def _effects_are_accounted_for(self, state):
        for unit in every_unit(state):
            effect = self.graph.nodes[unit.stage].spec.effect
            if effect is None or self.graph.kind(unit.path) is not Kind.ACTION:
                continue
            key = unit.path
            requests = self.world.requests.get(key, [])
            if unit.status is StageStatus.SUCCEEDED:
                require(7, requests or key in self.trial.repeated, f"{key} succeeded, but never happened")
            standing = [request for request in requests if not request.may_stand]
            if standing and effect.compensate and (key, unit.effect.key_epoch) not in self.trial.final_before:
                holders = (u for u in self._around(key)[1:] if self.graph.kind(u.path) is not Kind.FAN_OUT)
                require(
                    7, all(u.was_validated for u in holders), f"{key} stands in a row or group that failed"
                )
            if standing and effect.compensate:
                stands = (
                    unit.status is StageStatus.SUCCEEDED and (key, unit.effect.key_epoch) in self.trial.final
                )
                require(7, stands, f"{key} happened and was not compensated")
            elif standing:
                require(7, unit.effect_happened, f"{key} happened, and nothing records that")
