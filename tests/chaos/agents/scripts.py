"""Random agents: loops of model calls and parallel tools, whose code may be edited between attempts."""

from typing import NamedTuple

from headway.core.spec import HUMAN, Call, Effect, RetryPolicy, StageSpec, Wait
from tests.chaos.pipelines import ACTION


class Tool(NamedTuple):
    purpose: int
    """Two calls with one purpose are the same refund, however the model words them."""
    name: str
    spec: StageSpec | None
    """A plain step has none."""
    has_key: bool
    inner: "Tool | None"


class Script:
    def __init__(self, random):
        self._random = random
        self._purposes = 0
        self.has_timestamp = random.random() < 0.15
        self.prompt_version = 0
        self.turns = [self._turn() for _ in range(random.randint(1, 3))]

    def edit(self):
        random, at = self._random, self._random.randrange(len(self.turns))
        edit = random.choice(["prompt", "add a turn", "add a tool", "drop a turn"])
        if edit == "prompt":
            self.prompt_version += 1
        elif edit == "add a turn":
            self.turns.insert(at, self._turn())
        elif edit == "add a tool":
            self.turns[at] = [*self.turns[at], self._tool()]
        elif len(self.turns) > 1:
            del self.turns[at]

    def _turn(self):
        return [self._tool() for _ in range(self._random.choice([0, 1, 1, 2, 3]))]

    def _tool(self, may_wait=True):
        random = self._random
        self._purposes += 1
        purpose, kind = (
            self._purposes,
            random.choice(["plain", "plain", "effect", "effect", "effect", "wait"]),
        )
        name, spec = f"{kind}{purpose if random.random() < 0.8 else ''}", None
        if kind == "effect":
            reconcile = ACTION if random.random() < 0.4 else None
            effect = Effect(
                idempotent=random.random() < 0.3,
                reconcile=reconcile,
                settle=random.choice([1, 6]) if reconcile else 0.0,
                compensate=ACTION if random.random() < 0.5 else None,
                approved_by=HUMAN if may_wait and random.random() < 0.3 else None,
            )
            spec = StageSpec(
                name, Call(name), retry=RetryPolicy(attempts=random.randint(1, 3)), effect=effect
            )
        elif kind == "wait" and may_wait:
            spec = StageSpec(name, Wait("Which?"), wait_limit=random.choice([None, 10]))
        inner = self._tool(may_wait) if spec is None and random.random() < 0.3 else None
        return Tool(purpose, name, spec, random.random() < 0.2, inner)
