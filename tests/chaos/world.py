"""An unreliable outside world that knows what really happened."""

from dataclasses import dataclass
from math import inf

from headway.core.artifacts import Artifact, Blob
from headway.core.events import Ended, Evaluated, LookupFailed, Outcome
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.paths import address, seen_from
from headway.core.status import Role
from headway.engines.simulated import Behaviour

TRANSIENT, PERMANENT = FailureClass.TRANSIENT, FailureClass.PERMANENT
GATE = Failure(FailureClass.LOGICAL, FailureKind.GATE, "too short")
FAILURES = [
    Failure(TRANSIENT, FailureKind.UNKNOWN, "exit 75", insistent=True, harmless=True),
    Failure(TRANSIENT, FailureKind.RATE_LIMIT, "429", retry_after=3.0),
    Failure(TRANSIENT, FailureKind.NETWORK, "connection reset"),
    Failure(TRANSIENT, FailureKind.UNKNOWN, "segfault", killed=True),
    Failure(TRANSIENT, FailureKind.OVERLOADED, "an inner layer gave up", exhausted=True),
    Failure(PERMANENT, FailureKind.AUTH, "401"),
    Failure(PERMANENT, FailureKind.INVALID_REQUEST, "card declined", harmless=True, rejected=True),
    Failure(PERMANENT, FailureKind.SPEND, "over its cap", harmless=True),
    GATE,
]


@dataclass
class Request:
    """An effect's request that was sent, and so will land."""

    epoch: int
    lands_at: float
    delay: float
    """How long after its sender stops it lands."""
    may_stand: bool
    """Its sender reported a plain error, which is no reason to compensate."""


class World:
    def __init__(self, random, graph, clock):
        self.random = random
        self.graph = graph
        self.clock = clock
        self.trouble = random.choice([0.05, 0.2, 0.5])
        self.requests = {}
        self.validated = set()
        self.approved = set()
        self.conditions = {}
        self._counts = {}
        self._serial = 0

    def attempt(self, attempt, state):
        key = attempt.path
        seconds = self.random.choice([0.1, 1, 3, 7]) if self.random.random() > self.trouble / 3 else inf
        fails = self.random.random() < self.trouble
        if attempt.role is Role.MAIN:
            outcome = self._main(attempt, seconds, fails)
        elif fails:
            failure = GATE if attempt.role is Role.VERIFY else self.random.choice(FAILURES[:6])
            outcome = Outcome(Ended.FAILED, failure)
        elif attempt.role is Role.RECONCILE:
            happened = any(request.lands_at <= self.clock() for request in self.requests.get(key, []))
            outcome = Outcome(Ended.OK, happened=happened, artifact=self.artifact() if happened else None)
        elif attempt.role is Role.COMPENSATE:
            self.undo(key)
            outcome = Outcome(Ended.OK)
        else:
            outcome = Outcome(Ended.OK, artifact=self.artifact(valid=True))
        return Behaviour(seconds, outcome, self.random.choice([0, 0.01, inf]), self.artifact())

    def _main(self, attempt, seconds, fails):
        failure = self.random.choice(FAILURES) if fails else None
        effect = self.graph.nodes[attempt.stage].spec.effect
        acted = failure in (None, GATE) and seconds < inf
        if effect and (acted or (not (failure and failure.harmless) and self.random.random() < 0.6)):
            plain = failure is not None and failure.kind is not FailureKind.NETWORK and not failure.killed
            lands_at, delay = self.clock() if acted else inf, self.random.random() * effect.settle
            request = Request(attempt.key_epoch, lands_at, delay, may_stand=plain and not acted)
            self.requests.setdefault(attempt.path, []).append(request)
        if failure is None:
            return Outcome(Ended.OK, artifact=self.artifact(valid=True))
        return Outcome(Ended.FAILED, failure, self.artifact(), acted=failure is GATE)

    def sender_stopped(self, key):
        for request in self.requests.get(key, []):
            request.lands_at = min(request.lands_at, self.clock() + request.delay)

    def undo(self, key):
        """Only what has landed can be undone."""
        self.requests[key] = [r for r in self.requests.get(key, []) if r.lands_at > self.clock()]

    def artifact(self, valid=False):
        self._serial += 1
        artifact = Artifact(Blob(f"{self._serial:016x}" * 4, 10))
        if valid:
            self.validated.add(artifact)
        return artifact

    def count_items(self, stage, state):
        return self._counts.setdefault(stage, self.random.randint(0, 4))

    def gather_items(self, stage, state):
        return self.artifact(valid=True)

    def evaluate(self, lookup, state):
        if self.random.random() < self.trouble / 4:
            return LookupFailed(lookup.path, Failure(PERMANENT, FailureKind.INVALID_REQUEST, "no such field"))
        holds = self.random.random() < 0.65
        self.conditions[lookup.path] = holds
        return Evaluated(lookup.path, holds)

    def approves(self, stage, state):
        verdict = self.random.random() < 0.6
        if verdict:
            self.approved.add(self.under_review(stage, state))
        return verdict

    def under_review(self, stage, state):
        name = address(stage).stage
        approver = self.graph.nodes[name].spec.effect.approved_by
        names = [approver] if approver in self.graph.nodes else sorted(self.graph.visible(name).values())
        units = (state.unit(seen_from(stage, each)) for each in names)
        return stage, tuple(unit.artifact for unit in units if unit.was_validated)
