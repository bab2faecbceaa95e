"""One way to play a scenario on any engine. A runner's methods return once the run has ended."""

import asyncio
import shutil
import textwrap
from math import inf
from pathlib import Path

from headway import authoring
from headway.core import events
from headway.core.artifacts import Artifact, Blob
from headway.core.classify import classify_exit
from headway.core.errors import UsageError
from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address, path_of, seen_from
from headway.core.state import Unit
from headway.core.status import Role, StageStatus
from headway.engines import open_engine
from headway.engines.simulated import Behaviour, Simulation
from headway.runtime.expressions import holds


class Runner:
    """`when=(stage, status, action)` cancels, approves or rejects once that stage has that status."""

    state = None

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "pipeline.yaml"

    def write(self, stages, deadline):
        shutil.copy(Path(__file__).with_name("act.sh"), self.folder)
        name = f"s{self.folder.name[-20:].lower()}"
        header = f"name: {name}\ndeadline: {deadline}\ngrace: 2s\nretry: {{base: 10ms}}\n"
        self.add(self.file.name, header, stages)
        return authoring.load(self.file)

    def add(self, name, header, stages):
        """Write a pipeline's file, such as one that the scenario `uses`."""
        stages = textwrap.indent(textwrap.dedent(stages), "  ").replace("act ", "sh act.sh ")
        (self.folder / name).write_text(f"{header}\nstages:{stages}")

    @property
    def status(self):
        return self.state.run.status

    @property
    def stages(self):
        return {name: unit.status for name, unit in self.state.stages.items()}

    def statuses(self, *paths):
        return [(self.state.get(path) or Unit(path)).status for path in paths]

    def items(self, stage):
        return [unit.status for _, unit in sorted(self.state.items[stage].items())]

    def attempts(self, stage, item=None):
        return [a for a in self.state.attempts.get(path_of(stage, item), []) if a.role is Role.MAIN]


class RealRunner(Runner):
    """Whichever engine the environment selects, with real processes."""

    def serve(self):
        """Called when the file has been written, for an engine whose workers must load it."""

    def run(self, stages, deadline="120s", when=None):
        program = self.write(stages, deadline)
        self.serve()
        self._engine = open_engine()
        return self._keep(self._run(program, when))

    def resume(self):
        return self._keep(self._engine.resume(self.state.run.run_id))

    def retry(self, **options):
        return self._keep(self._engine.retry(self.state.run.run_id, **options))

    def reconcile(self, stage, happened, item=None):
        return self._keep(self._engine.reconcile(self.state.run.run_id, stage, happened=happened, item=item))

    @property
    def trace(self):
        trace = self.folder / "trace"
        return trace.read_text().split() if trace.exists() else []

    def _keep(self, work):
        self.state = asyncio.run(work).state
        return self

    async def _run(self, program, when):
        seen = asyncio.get_running_loop().create_future()

        def watch(update):
            unit = when and update.record.state.get(when[0])
            if unit and unit.status == when[1] and not seen.done():
                seen.set_result(update.record.run_id)

        running = asyncio.create_task(self._engine.run(program, {}, watch=watch))
        if when:
            run_id = await asyncio.wait_for(seen, 60)
            if when[2] == "cancel":
                while when[1] == "RUNNING" and not any(map(when[0].endswith, self.trace)):
                    await asyncio.sleep(0.01)
                await self._engine.cancel(run_id)
            else:
                await self._engine.decide(run_id, approved=when[2] == "approve", by="tester")
        return await running


class ScriptedWorld:
    """What `act.sh` does, without the processes."""

    ARTIFACT = Artifact(Blob("0" * 64, 17))

    def __init__(self, graph):
        self.graph = graph
        self.trace = []
        self._last_word = {}

    def attempt(self, attempt, state):
        stage = self.graph.nodes[attempt.stage].spec
        if attempt.role is Role.VERIFY:
            return Behaviour(0.01, Outcome(Ended.OK, artifact=self.ARTIFACT))
        owner = stage.effect if attempt.role in (Role.RECONCILE, Role.COMPENSATE) else stage
        action = getattr(owner, "action" if attempt.role is Role.MAIN else attempt.role.value)
        label, *words = action.argv[-1].split()[2:]
        word = words[min(attempt.number, len(words)) - 1]
        index = address(self.graph.place(attempt.path).item or "").index
        word = word.split("/")[index] if "/" in word else word
        if "+" in word:
            word = word.split("+")[address(self.graph.place(attempt.path).round).index - 1]
        self._last_word[attempt.path] = word
        self.trace.append(label + ("" if index is None else str(index)))
        seconds = {"hang": inf, "slow": 0.5}.get(word, 0.01)
        return Behaviour(seconds, self._outcome(word), 0.005, self.ARTIFACT)

    def _outcome(self, word):
        exits = {
            "busy": (75, ""),
            "broken": (64, ""),
            "odd": (1, f"something odd at {len(self.trace)}"),
            "dropped": (56, "curl: (56) Recv failure: Connection reset by peer"),
            "throttled": (1, "HTTP 429 Too Many Requests: rate limit exceeded"),
        }
        if word in exits:
            return Outcome(Ended.FAILED, classify_exit(exits[word][0], "", exits[word][1]))
        if word == "short":
            failure = Failure(FailureClass.LOGICAL, FailureKind.GATE, "too short")
            return Outcome(Ended.FAILED, failure, self.ARTIFACT, acted=True)
        return Outcome(
            Ended.OK, artifact=self.ARTIFACT, happened={"happened": True, "never": False}.get(word)
        )

    def count_items(self, path, state):
        return len(self.graph.nodes[address(path).stage].spec.fan_out.items)

    def evaluate(self, lookup, state):
        """A condition may name `item`, and the stages that say "approve" or "refuse"."""
        path, stage = lookup.path, self.graph.nodes[address(lookup.path).stage].spec
        condition = stage.when if lookup.key == "when" else stage.loop.until

        def value_of(name):
            if name == "item":
                item = address(self.graph.place(path).item)
                return self.graph.nodes[item.stage].spec.fan_out.items[item.index]
            [read] = [each for each in condition.reads if each.rpartition("/")[2] == name]
            word = self._last_word.get(path if read == stage.name else seen_from(path, read))
            return {"approve": {"approved": True}, "refuse": {"approved": False}}.get(word, word)

        try:
            return events.Evaluated(path, holds(condition.text, value_of))
        except UsageError as error:
            failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, str(error))
            return events.LookupFailed(path, failure)

    def gather_items(self, stage, state):
        return self.ARTIFACT

    def approves(self, path, state):
        approver = self.graph.nodes[address(path).stage].spec.effect.approved_by
        return self._last_word[seen_from(path, approver)] == "approve"


class _Watched(Simulation):
    when = None

    def commit(self, decision):
        unit = self.when and self.state.get(self.when[0])
        if unit and unit.status is StageStatus(self.when[1]):
            action, self.when = self.when[2], None
            verdict = events.Decide(unit.path, action == "approve", unit.approval.review_digest, "tester")
            self.at(self.now + 0.1, lambda: self.send(events.Cancel() if action == "cancel" else verdict))


class SimulatedRunner(Runner):
    def run(self, stages, deadline="120s", when=None):
        graph = self.write(stages, deadline).graph
        world = ScriptedWorld(graph)
        self.trace = world.trace
        self._simulation = _Watched(graph, world, "run")
        self._simulation.when = when
        return self._play(events.Proceed())

    def resume(self):
        return self._play(events.Reopen())

    def retry(self, **options):
        return self._play(events.Retry("", self._simulation.graph.spec, **options))

    def reconcile(self, stage, happened, item=None):
        return self._play(events.Answer(path_of(stage, item), happened))

    def _play(self, first):
        self.state = self._simulation.run(first)
        return self
