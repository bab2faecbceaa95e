"""Searches for the best limits. Formulas propose a few candidates, and simulated runs choose one."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from headway.core.errors import PipelineError
from headway.core.graph import Graph, Kind
from headway.core.nesting import around, is_used
from headway.core.paths import is_stage
from headway.core.spec import Group, PipelineSpec, StageSpec
from headway.core.status import StageStatus
from headway.insight import timeouts
from headway.insight.draws import Distribution
from headway.insight.evidence import Evidence
from headway.insight.limits import tiers, with_stages
from headway.insight.samples import duration_at
from headway.insight.sli_counter import completed, must_finish
from headway.insight.survival import percentile, round_up
from headway.insight.world import SampledWorld

_AVERSIONS = (0.0, 1.5, 4.0, 10.0, 25.0)
"""Each risk aversion is divided by the run's spare time before use. See `timeouts.best_timeout`."""
MOST_TRIALS = len(_AVERSIONS) + 9
# Doubling the calls must gain two points of completion, and any change at all a third of a point.
_PRICE_OF_CALLS = 0.02
_WORTH_A_CHANGE = 0.003
# This much completion may be given up so that every stage is sure of its usual time.
_PRICE_OF_RESERVES = 0.008
_SHARE_FOR_RESERVES = 0.2
"""This share of the gain in completion may be given up instead, if it is more."""
_BUDGET_HEADROOM = 1.25

Stages = dict[str, StageSpec]


class _Trial(Struct):
    stages: Stages
    loss: float
    seconds: dict[str, list[list[float]]]
    """It lists how long each stage took to succeed, by size class."""


def is_advised(spec: PipelineSpec, evidence: Evidence, stage: StageSpec) -> bool:
    """The limits of a used pipeline's stages are its own matter, and a stage that never ran shows nothing."""
    return not is_used(spec, stage) and (stage.name in evidence.samples or isinstance(stage.action, Group))


def waits_for_others(graph: Graph, stage: StageSpec) -> bool:
    return any(graph.nodes[each.name].needs for each in around(graph.spec, stage))


def hides_durations(graph: Graph, world: SampledWorld) -> bool:
    """Return whether a limit cuts off attempts that might have finished, which no simulation can judge."""
    for name, draws in world.draws.items():
        stage = graph.nodes[name].spec
        limit = min(stage.attempt_timeout or inf, max((tier.seconds for tier in stage.budget), default=inf))
        cut_at = max(map(timeouts.unknown_beyond, draws.classes))
        if (
            must_finish(graph.spec, stage)
            and not is_used(graph.spec, stage)
            and limit < _BUDGET_HEADROOM * cut_at
        ):
            return True
    return False


class Search:
    def __init__(
        self, graph: Graph, evidence: Evidence, runs: int, seed: int, step: Callable[[], object]
    ) -> None:
        self._graph, self._runs, self._seed, self._step = graph, runs, seed, step
        self._deadline = graph.spec.deadline
        self._usual = evidence.usual_seconds(graph)
        self._own = [stage for stage in graph.spec.stages if is_advised(graph.spec, evidence, stage)]
        self._world = SampledWorld(evidence, pessimistic=True)
        self._trials: list[_Trial] = []

    def best(self) -> Graph:
        """Return the pipeline with the best limits found, or unchanged if none do better."""
        present = self._choose([{stage.name: stage for stage in self._own}])
        timed = self._choose(self._with_timeouts())
        budgeted = {name: self._with_budget(stage, timed) for name, stage in timed.stages.items()}
        price = max(_PRICE_OF_RESERVES, _SHARE_FOR_RESERVES * (present.loss - timed.loss))
        advised = self._choose(self._with_reserves(budgeted, timed), price)
        if advised.loss > present.loss:
            advised = self._choose(self._with_reserves(budgeted, timed))
        # Where the present limits do as well, they stay. Missing or tight ones are replaced even at no gain.
        is_bounded = all(s.budget or s.attempt_timeout for s in self._own if self._may_limit(s))
        is_sound = is_bounded and not any(map(self._cuts_normal_attempts, self._own))
        margin = _WORTH_A_CHANGE if is_sound else -_WORTH_A_CHANGE
        if present.loss - advised.loss < margin and not hides_durations(self._graph, self._world):
            return self._graph
        return with_stages(self._graph.spec, advised.stages)

    def _must_finish(self, stage: StageSpec) -> bool:
        return must_finish(self._graph.spec, stage)

    def _may_limit(self, stage: StageSpec) -> bool:
        """Return whether to advise a limit. A group, an unsafe effect or an optional stage is the user's."""
        is_safe = stage.effect is None or stage.effect.idempotent
        return is_safe and self._must_finish(stage) and not isinstance(stage.action, Group)

    def _cuts_normal_attempts(self, stage: StageSpec) -> bool:
        p95 = max((duration_at(part.samples, 0.95) for part in self._classes(stage)), default=0.0)
        return p95 > (stage.attempt_timeout or inf)

    def _choose(self, candidates: Iterable[Stages], within: float = _WORTH_A_CHANGE) -> _Trial:
        """Return the first candidate that is `within` reach of the best. List the most cautious first."""
        trials = []
        for stages in candidates:
            with suppress(PipelineError):
                tried = next((trial for trial in self._trials if trial.stages == stages), None)
                trials.append(tried or self._simulate(stages))
        least = min(trial.loss for trial in trials)
        return next(trial for trial in trials if trial.loss <= least + within)

    def _simulate(self, stages: Stages) -> _Trial:
        graph, draws = with_stages(self._graph.spec, stages), self._world.draws
        edges = {name: draws[name].edges if name in draws else [] for name in stages}
        seconds: dict[str, list[list[float]]] = {
            name: [[] for _ in range(len(edges[name]) + 1)] for name in stages
        }
        missed = attempts = units = 0
        for state in self._world.play(graph, self._runs, self._seed):
            missed += not completed(state.run)
            attempts += sum(map(len, state.attempts.values()))
            units += len(state.attempts)
            for unit in state.units():
                if (
                    unit.status is StageStatus.SUCCEEDED
                    and is_stage(unit.path)
                    and (name := unit.stage) in stages
                ):
                    took = unit.spent + (unit.finished_at or 0.0) - (unit.started_at or 0.0)
                    seconds[name][bisect_left(edges[name], unit.input_bytes)].append(took)
        self._step()
        trial = _Trial(stages, missed / self._runs + _PRICE_OF_CALLS * attempts / (units or 1), seconds)
        self._trials.append(trial)
        return trial

    def _with_timeouts(self) -> Iterator[Stages]:
        """Yield candidates with different timeouts. Required stages have no budget during this step."""
        lifted = {
            stage.name: replace(stage, budget=() if self._must_finish(stage) else stage.budget, reserve=0.0)
            for stage in self._own
        }
        spare = max(self._deadline - self._usual[""], self._deadline / 20)
        for aversion in _AVERSIONS:
            yield {name: self._with_timeout(stage, aversion / spare) for name, stage in lifted.items()}
        yield {name: self._with_timeout(stage, None) for name, stage in lifted.items()}

    def _with_timeout(self, stage: StageSpec, aversion: float | None) -> StageSpec:
        if isinstance(stage.action, Group):
            return stage
        if aversion is None or not timeouts.can_retry(stage):
            generous = round_up(max(timeouts.generous_limit(p, self._deadline) for p in self._classes(stage)))
            return replace(
                stage, attempt_timeout=stage.attempt_timeout and max(stage.attempt_timeout, generous)
            )
        timeout = timeouts.best_timeout(stage, self._world.draws[stage.name], self._deadline, aversion)
        ceiling = max((tier.seconds for tier in stage.budget), default=self._deadline)
        if timeout >= ceiling and stage.attempt_timeout is None:
            return stage
        return replace(stage, attempt_timeout=min(timeout, ceiling))

    def _classes(self, stage: StageSpec) -> list[Distribution]:
        return [] if isinstance(stage.action, Group) else self._world.draws[stage.name].classes

    def _with_budget(self, stage: StageSpec, trial: _Trial) -> StageSpec:
        """Set the budget to what every success needed, plus headroom: a tighter one cannot help the stage."""
        present = self._graph.nodes[stage.name].spec.budget
        if not self._must_finish(stage) or not (present or self._may_limit(stage)):
            return stage
        if isinstance(stage.action, Group):
            needed = _BUDGET_HEADROOM * max(trial.seconds[stage.name][0], default=0.0)
            needed = min(round_up(needed), self._deadline) if needed else 0.0
            return replace(stage, budget=tuple(replace(t, seconds=max(t.seconds, needed)) for t in present))
        budgets: list[float] = []
        for part, seconds in zip(self._classes(stage), trial.seconds[stage.name], strict=True):
            wanted = timeouts.generous_limit(part, self._deadline)
            if stage.attempt_timeout is not None and timeouts.can_retry(stage):
                wanted = min(wanted, stage.attempt_timeout) + stage.attempt_timeout + stage.retry.base
            slow = max([*seconds, duration_at(part.samples, 0.95), stage.min_attempt])
            budgets.append(min(round_up(max(wanted, _BUDGET_HEADROOM * slow)), self._deadline))
        if not self._may_limit(stage):
            budgets = [max(*budgets, *(tier.seconds for tier in present))] * len(budgets)
        return replace(stage, budget=tiers(self._world.draws[stage.name].edges, budgets))

    def _with_reserves(self, stages: Stages, trial: _Trial) -> Iterator[Stages]:
        """Yield candidates that reserve each stage's usual time, then more if it can help, then less."""
        times = {name: sorted(t for part in parts for t in part) for name, parts in trial.seconds.items()}
        cut_short = not all(map(self._must_finish, stages.values()))

        def reserving(share: float, factor: float, *, at_least_present: bool = False) -> Stages:
            reserved = {}
            for name, stage in stages.items():
                node = self._graph.nodes[name]
                slow = percentile(times[name], share) if share > 0.5 else None
                seconds = factor * max(slow or 0.0, self._usual[name]) if self._must_finish(stage) else 0.0
                reserve = round_up(seconds, 3 if seconds >= 10 else 2) if seconds else 0.0
                # A group that runs once has the reserves of its stages.
                is_moot = (
                    stage.optional or node.kinds == (Kind.GROUP,) or not waits_for_others(self._graph, stage)
                )
                unchanged = is_moot or (at_least_present and node.reserve >= reserve)
                reserved[name] = replace(stage, reserve=node.spec.reserve if unchanged else reserve)
            return reserved

        yield reserving(0.5, 1, at_least_present=True)
        yield reserving(0.5, 1)
        if cut_short:
            yield from (reserving(share, 1.1) for share in (0.9, 0.99, 1.0))
        yield reserving(0.5, 0.5)
        yield stages
