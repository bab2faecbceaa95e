"""What history shows of a pipeline's `when` and `until`, and draws of their values for a simulation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from headway.core.graph import Graph
from headway.core.nesting import around
from headway.core.paths import address
from headway.core.spec import StageSpec
from headway.store.history import UnitFacts
from headway.views.phrasing import listed


class Conditions:
    """With no history, it takes the longest way that can succeed: every branch, and every round."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._conditional = {stage.name for stage in graph.spec.stages if stage.when or stage.loop}
        self._branches: defaultdict[str, list[dict[str, bool]]] = defaultdict(list)
        """For each group, these are the values of its stages' `when`, in each row or round that was seen."""
        self._asked: Counter[tuple[str, int]] = Counter()
        self._held: Counter[tuple[str, int]] = Counter()
        """These count a stage's `when` under 0, and its `until` under the number of the round."""

    def add_run(self, units: Iterable[UnitFacts]) -> None:
        branches: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        for unit in units if self._conditional else ():
            if unit.condition is None or (at := address(unit.path)).stage not in self._conditional:
                continue
            is_round = at.index is not None and not self._graph.is_item(unit.path)
            key = at.stage, (at.index or 0) * is_round
            self._asked[key] += 1
            self._held[key] += unit.condition
            if at.index is None:
                branches[at.group][at.stage] = unit.condition
        for group, values in branches.items():
            self._branches[group and address(group).stage].append(values)

    def when(self, path: str, roll: Callable[[str], float]) -> bool:
        """The stages of a group take their values from one row that was seen, since branches go together."""
        at = address(path)
        stage = self._graph.nodes[at.stage].spec
        seen = self._branches.get(stage.group) if at.index is None else None
        values = seen[int(roll(f"{at.group}/") * len(seen))] if seen else {}
        return values[at.stage] if at.stage in values else roll(path) < self.share_run(stage)

    def until(self, path: str, roll: Callable[[str], float]) -> bool:
        at = address(path)
        return roll(path) < self._share_held(self._graph.nodes[at.stage].spec, at.index or 1)

    def share_run(self, stage: StageSpec) -> float:
        asked = self._asked[stage.name, 0] if stage.when else 0
        return self._held[stage.name, 0] / asked if asked else 1.0

    def mean_rounds(self, stage: StageSpec) -> float:
        total, going_on = 0.0, 1.0
        for number in range(1, stage.loop.rounds + 1) if stage.loop else ():
            total += going_on
            going_on *= 1 - self._share_held(stage, number)
        return total or 1.0

    def never_runs(self, stage: StageSpec) -> bool:
        return not all(map(self.share_run, around(self._graph.spec, stage)))

    def notes(self) -> Iterator[str]:
        stages = self._graph.spec.stages
        if unseen := [stage.name for stage in stages if stage.when and not self._asked[stage.name, 0]]:
            yield f"History has no value of `when` for {listed(unseen)}, so it is taken to be true."
        if unseen := [stage.name for stage in stages if stage.loop and not self._asked[stage.name, 1]]:
            yield f"History has no value of `until` for {listed(unseen)}, so every round is taken to run."
        if skipped := [stage.name for stage in stages if not self.share_run(stage)]:
            yield f"In history, `when` was never true for {listed(skipped)}, so that is left out."

    def _share_held(self, stage: StageSpec, number: int) -> float:
        """A round that history never came to is taken to go like the last that it did."""
        for seen in range(number, 0, -1):
            if asked := self._asked[stage.name, seen]:
                return self._held[stage.name, seen] / asked
        return float(stage.loop is None or number == stage.loop.rounds)
