"""Runs a pipeline on the simulated engine, with attempts drawn from the evidence."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from functools import partial
from hashlib import sha256
from random import Random

from msgspec.structs import replace

from headway.core import events, ledger, waits
from headway.core.artifacts import Artifact
from headway.core.decision import Decision, Evaluate, Notice
from headway.core.events import Ended, Evaluated, Outcome
from headway.core.graph import Graph
from headway.core.paths import address
from headway.core.run_state import RunState
from headway.core.spec import HUMAN, BudgetTier, PipelineSpec
from headway.core.state import Attempt
from headway.core.status import Role
from headway.core.unit_parts import WaitAnswer
from headway.engines.simulated import Behaviour, Simulation
from headway.insight.draws import ARTIFACT, Distribution, StageDraws
from headway.insight.evidence import Evidence

_LEAST_RUNS = 5
_INSTANT_RECOVERY = Behaviour(0.0, Outcome(Ended.OK, artifact=ARTIFACT, happened=False))


class _AnsweredSimulation(Simulation):
    """A simulation in which people answer at once."""

    def commit(self, decision: Decision) -> None:
        for path, unit in decision.units.items():
            if waits.needs_answer(unit):
                answer = WaitAnswer(path, ARTIFACT, HUMAN, self.now, unit.wait.asking)
                self.at(self.now, partial(self.send, events.WaitAnswered(answer)))
            elif waits.needs_verdict(unit) and Notice("waiting", path) in decision.notices:
                digest = unit.approval.review_digest or ""
                verdict = events.Decide(path, self._world.approves(path, self.state), digest, HUMAN)
                self.at(self.now, partial(self.send, verdict))


class SampledWorld:
    """Draws attempts from evidence. A seed fixes the first attempts, so limits can be compared fairly."""

    def __init__(self, evidence: Evidence, *, pessimistic: bool = False, in_order: bool = False) -> None:
        shared = {
            id(samples): StageDraws(samples, pessimistic=pessimistic)
            for samples in evidence.distinct_samples()
        }
        self.draws = {name: shared[id(samples)] for name, samples in evidence.samples.items()}
        self.evidence = evidence
        self._wary, self._in_order = pessimistic, in_order
        self._later = Random()
        self._run_seed = ""
        self._first_rolls: dict[str, float] = {}
        self._distributions: dict[str, Distribution] = {}
        self._positions: dict[Distribution, int] = {}

    def play(self, graph: Graph, runs: int, seed: int) -> Iterator[RunState]:
        first, self._later = Random(f"{seed}/first"), Random(f"{seed}/later")
        tiered = [
            name for name, node in graph.nodes.items() if len(node.spec.budget) > 1 and name in self.draws
        ]
        draws = self.draws | {name: self._draws_by_tier(graph, name) for name in tiered}
        graphs: dict[tuple[float, ...], Graph] = {}
        for number in range(runs):
            # A large input is large for every stage of its run.
            size_rank = first.random()
            sizes = {name: own.size_at(size_rank) for name, own in draws.items()}
            self._distributions = {name: draws[name].for_size(size) for name, size in sizes.items()}
            self._first_rolls = {name: first.random() for name in sizes}
            self._positions, self._run_seed = {}, f"{seed}/{number}"
            budgets = tuple(ledger.budget_of(graph.nodes[name].spec, sizes[name]) for name in tiered)
            if budgets not in graphs:
                graphs[budgets] = _with_budgets(graph, dict(zip(tiered, budgets, strict=True)))
            state = _AnsweredSimulation(graphs[budgets], self, f"{seed}-{number}").run()
            for unit in state.units() if state.inner else state.stages.values():
                unit.input_bytes = sizes.get(unit.stage, 0)
            yield state

    def _draws_by_tier(self, graph: Graph, stage: str) -> StageDraws:
        edges = [tier.up_to_bytes for tier in graph.nodes[stage].spec.budget if tier.up_to_bytes is not None]
        return StageDraws(self.evidence.samples[stage], edges, pessimistic=self._wary)

    def attempt(self, attempt: Attempt, state: RunState) -> Behaviour:
        if attempt.role is not Role.MAIN:
            return _INSTANT_RECOVERY
        distribution = self._distributions[attempt.stage]
        is_first = not attempt.sequence and attempt.path == attempt.stage
        roll = self._first_rolls[attempt.stage] if is_first else self._later.random()
        if not self._in_order:
            return distribution.draw(roll)
        position = self._positions.get(distribution, int(roll * len(distribution.samples)))
        self._positions[distribution] = position + 1
        return distribution.replay(position, self._later.random())

    def count_items(self, path: str, state: RunState) -> int:
        counts = self.evidence.item_counts[address(path).stage]
        roll = self._first_rolls[path] if path in self._first_rolls else self._roll(f"{path} items")
        return counts[int(roll * len(counts))]

    def gather_items(self, path: str, state: RunState) -> Artifact:
        return ARTIFACT

    def evaluate(self, lookup: Evaluate, state: RunState) -> Evaluated:
        conditions = self.evidence.conditions
        draw = conditions.when if lookup.key == "when" else conditions.until
        return Evaluated(lookup.path, draw(lookup.path, self._roll))

    def approves(self, path: str, state: RunState) -> bool:
        return self._later.random() < self.evidence.approval_rates.get(address(path).stage, 1.0)

    def _roll(self, subject: str) -> float:
        """Return a number that depends only on the run and the subject, and so not on the limits tried."""
        return int.from_bytes(sha256(f"{self._run_seed} {subject}".encode()).digest()[:6]) / 2**48


def runs_within(spec: PipelineSpec, evidence: Evidence, attempts: int) -> int:
    """Return how many runs make about this many first attempts."""
    per_run = sum(max(1.0, evidence.times_run(spec, name)) for name in evidence.samples)
    return max(_LEAST_RUNS, round(attempts / max(per_run, 3)))


def _with_budgets(graph: Graph, budgets: dict[str, float]) -> Graph:
    """Return the graph with each budget tier chosen, since simulated artifacts have no real size."""
    chosen = copy(graph)
    chosen.nodes = dict(graph.nodes)
    for name, seconds in budgets.items():
        node = graph.nodes[name]
        chosen.nodes[name] = replace(node, spec=replace(node.spec, budget=(BudgetTier(seconds),)))
    return chosen
