"""Small pipelines on the virtual clock."""

from math import inf

from headway.core.artifacts import Artifact, Blob
from headway.core.events import Ended, Outcome
from headway.core.graph import Graph
from headway.core.spec import BudgetTier, Command, PipelineSpec, StageSpec
from headway.engines.simulated import Behaviour
from tests.core.crashable import CrashableSimulation

COMMAND = Command(("true",))
HANG = Behaviour(inf, Outcome(Ended.OK))


def stage(name, needs="", budget=None, **options):
    tiers = budget if isinstance(budget, tuple) else (BudgetTier(budget),) if budget else ()
    return StageSpec(name, COMMAND, tuple(needs.split()), tiers, **options)


def graph(deadline, *stages, **options):
    return Graph(PipelineSpec("test", deadline, stages, **options))


def takes(seconds, size=1):
    return Behaviour(seconds, Outcome(Ended.OK, artifact=Artifact(Blob("0" * 64, size))))


def fails(failure, seconds=1):
    return Behaviour(seconds, Outcome(Ended.FAILED, failure))


class Script:
    """Behaviours by stage, or by `stage_role`: one for each attempt, and the last from then on."""

    def __init__(self, items=0, **behaviours):
        self._items = items
        self._behaviours = behaviours

    def attempt(self, attempt, state):
        name = attempt.stage if attempt.role == "main" else f"{attempt.stage}_{attempt.role}"
        behaviours = self._behaviours.get(name, [takes(1)])
        return behaviours[min(attempt.number, len(behaviours)) - 1]

    def count_items(self, stage, state):
        return self._items

    def gather_items(self, stage, state):
        return takes(0).outcome.artifact


def simulation(graph, run_id="run", **script):
    return CrashableSimulation(graph, Script(**script), run_id)
