"""One attempt of an agent. It replays by the real rule, and speaks to the coordinator as a worker does."""

from collections import Counter
from functools import partial
from math import inf
from zlib import crc32

from msgspec.structs import replace

from headway.core.artifacts import Artifact, Blob
from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureKind
from headway.core.kept import kept_entries
from headway.core.log import Entry
from headway.core.requests import StepAbandoned, StepCalled, StepEnded, StepFailed, StepReplayed
from tests.chaos.world import FAILURES, GATE, PERMANENT, TRANSIENT

OUTAGE = Failure(TRANSIENT, FailureKind.OVERLOADED, "the provider is down")
BUG = Failure(TRANSIENT, FailureKind.UNKNOWN, "a bad reply", insistent=True)
KILLED = Failure(TRANSIENT, FailureKind.UNKNOWN, "segfault", killed=True, insistent=True)
REFUSED = Failure(PERMANENT, FailureKind.SPEND, "over its cap")
TOOL_ERROR = Failure(PERMANENT, FailureKind.NOT_FOUND, "no such order")


def short(*parts):
    """A digest that is the same in every process, and far quicker than a real one."""
    return f"{crc32(repr(parts).encode()):08x}{len(repr(parts)):x}"


class Process:
    """Each branch is a generator. It yields seconds to sleep, a request, an outcome or other branches."""

    def __init__(self, trial, attempt, script):
        self.trial, self.attempt, self.random = trial, attempt, trial.random
        self.path, self.book = attempt.path, trial.book_of(attempt.path)
        self.counts, self.unanswered, self.running = Counter(), {}, set()
        self.called = set()
        self.busy = 0
        """This counts the model calls and steps that are under way, and do not wait for a person."""
        self.found, self.marks = {}, {}
        earlier = [entry for entry in self.book.entries if entry.attempt < attempt.number]
        for entry in kept_entries(earlier, trial.state.unit(self.path).cuts):
            if entry.kind in ("effect", "wait"):
                self.marks.setdefault(entry.identity, entry)
            elif entry.identity:
                self.found[entry.identity] = entry
        self.around_effects = {step for mark in self.marks.values() for step in mark.within.split()}
        self._main = self._agent(list(script.turns), script)

    def start(self):
        self.trial.at(self.trial.now, partial(self._resume, self._main, None, self._end))

    @property
    def is_alive(self):
        return self.trial.is_alive(self.attempt)

    def hear(self, reply):
        if (waiter := self.unanswered.pop(reply.ticket, None)) is not None and reply.kind != "stop":
            self.trial.at(self.trial.now, partial(self._resume, waiter[0], reply, waiter[1]))

    def _resume(self, branch, value, then):
        if not self.is_alive:
            return
        try:
            wanted = branch.send(value)
        except StopIteration as end:
            return then(end.value)
        if isinstance(wanted, list):
            self._gather(wanted, partial(self._resume, branch, then=then))
        elif isinstance(wanted, Outcome):
            self.trial.end_attempt(self.attempt, wanted)
        elif isinstance(wanted, StepAbandoned):
            self._send(wanted)
            self.trial.at(self.trial.now + 0.01, partial(self._resume, branch, None, then))
        elif not isinstance(wanted, float | int):
            self.unanswered[wanted.ticket] = branch, then
            self._send(wanted)
        elif wanted < inf:
            self.trial.at(self.trial.now + wanted, partial(self._resume, branch, None, then))

    def _send(self, request):
        self.trial.send(replace(request, path=self.path, attempt=self.attempt.number))

    def _gather(self, branches, then):
        results = {}

        def collect(position, result):
            results[position] = result
            if len(results) == len(branches):
                then([results[at] for at in sorted(results)])

        for position, branch in enumerate(branches):
            start = partial(self._resume, branch, None, partial(collect, position))
            self.trial.at(self.trial.now + self.random.random() / 100, start)

    def _end(self, _):
        self.trial.end_attempt(
            self.attempt, Outcome(Ended.OK, artifact=self.trial.world.artifact(valid=True))
        )

    def _is_unlucky(self, share):
        return self.random.random() < self.trial.world.trouble * share

    def _agent(self, turns, script):
        said = script.prompt_version, self.attempt.number * script.has_timestamp
        for tools in [*turns, []]:
            wording = yield from self._logged("call", "model", self._identify("model", said, ()), self._model)
            results = (yield [self._tool(tool, wording, ()) for tool in tools]) if tools else []
            said = short(said, wording, results)
            if self._is_unlucky(0.5):
                failure = self.random.choice([BUG, BUG, KILLED, GATE, OUTAGE, None])
                yield inf if failure is None else Outcome(Ended.FAILED, failure)

    def _model(self):
        if not self.trial.pay_for_a_call():
            yield Outcome(Ended.FAILED, REFUSED)
        yield self.random.choice([0.05, 0.3])
        return self.trial.world.artifact().fingerprint

    def _identify(self, name, content, within, key=None):
        if key is not None:
            return short(within[-1:], name, "key", key)
        self.counts[base := short(within[-1:], name, content)] += 1
        return f"{base}.{self.counts[base]}"

    def _logged(self, kind, name, identity, body):
        referee, started_at = self.trial.referee, self.trial.now
        entry = self.found.get(identity)
        if entry is not None and not (entry.failure and identity in self.around_effects):
            referee.replays(self.book, entry)
            self.book.add(
                replace(entry, replay_of=entry.number, started_at=started_at), self.attempt, self.trial.now
            )
            if identity in self.around_effects:
                yield StepReplayed(ticket=self.trial.new_ticket(), identity=identity)
            return entry.types
        referee.does_afresh(self.book, identity)
        self.busy += 1
        result = yield from body()
        self.busy -= 1
        entry = Entry(kind, name, started_at, 0.0, identity=identity, types=result)
        if result is None:
            entry.status, entry.failure = "FAILED", TOOL_ERROR
        self.book.add(entry, self.attempt, self.trial.now)
        if result is None and identity in self.around_effects:
            failure = self.random.choice([TOOL_ERROR, OUTAGE])
            failure = replace(failure, message=f'step "{name}", after an effect inside it: {failure.message}')
            yield StepFailed(ticket=self.trial.new_ticket(), identity=identity, failure=failure)
        return result

    def _tool(self, tool, wording, within):
        arguments, inner, purposes = short(tool.purpose, wording), tool, []
        while inner is not None:
            purposes.append(inner.purpose)
            inner = inner.inner
        self.called.update(purposes)
        identity = self._identify(tool.name, arguments, within, tool.purpose if tool.has_key else None)

        def body():
            yield self.random.choice([0.01, 0.2, 1])
            if tool.inner is not None:
                self.busy -= 1
                yield from self._tool(tool.inner, wording, (*within, identity))
                self.busy += 1
            return None if self._is_unlucky(0.3) else self.trial.world.artifact().fingerprint

        if tool.spec is not None:
            return (yield from self._unit(tool, identity, arguments, within))
        if (result := (yield from self._logged("step", tool.name, identity, body))) is None:
            for purpose in purposes[1:]:
                self.trial.referee.hears_error(self.path, purpose, TOOL_ERROR)
        return result

    def _unit(self, tool, identity, arguments, within):
        trial, kind = self.trial, "effect" if tool.spec.effect else "wait"
        if (mark := self.marks.get(identity)) is None:
            mark = Entry(kind, tool.name, trial.now, 0.0, identity=identity, within=" ".join(within))
            self.book.add(mark, self.attempt, trial.now)
        self.around_effects.update(within)
        trial.purposes[arguments] = tool.purpose
        request = StepCalled(
            ticket=trial.new_ticket(),
            spec=tool.spec,
            identity=identity,
            key=short(self.path, identity),
            arguments=Artifact(Blob(arguments, 1)),
            digest=arguments,
            entry=mark.number,
            within=within,
        )
        self.busy += 1
        reply = yield request
        while reply.kind in ("waiting", "run"):
            if reply.kind == "waiting":
                reply = yield from self._wait(request)
            elif kind == "wait":
                yield self.random.choice([0, 0.3])
                is_good = not self._is_unlucky(0.5)
                checked = (
                    Outcome(Ended.OK, artifact=reply.artifact) if is_good else Outcome(Ended.FAILED, GATE)
                )
                reply = yield StepEnded(ticket=request.ticket, outcome=checked)
            elif (outcome := (yield from self._act(tool, reply, arguments))) is None:
                yield StepAbandoned(ticket=request.ticket)
                self.busy -= 1
                # As an agent does after a tool's timeout, it asks for the same again in other words.
                return (yield from self._tool(tool, short(arguments), within))
            else:
                reply = yield StepEnded(ticket=request.ticket, outcome=outcome)
        self.busy -= 1
        if reply.kind == "failed":
            trial.referee.hears_error(self.path, tool.purpose, reply.failure)
        return reply.artifact and reply.artifact.fingerprint

    def _wait(self, request):
        self.busy -= 1
        yield 0.02
        for _ in range(10):
            if self.busy:
                yield 0.5
        reply = yield replace(request, is_idle=True)
        self.busy += 1
        return reply

    def _act(self, tool, order, arguments):
        """Send the effect's request, and return the outcome, or None if the framework gave up on it."""
        random, trial = self.random, self.trial
        arguments = order.artifact.body.digest if order.artifact else arguments
        failure = random.choice(FAILURES) if self._is_unlucky(0.7) else None
        seconds = inf if self._is_unlucky(0.1) else random.choice([0.05, 0.5, 2])
        step = trial.effect_runs(self, order, arguments, failure, seconds)
        if self._is_unlucky(0.1):
            yield 0.01
            return None
        yield seconds
        trial.world.sender_stopped(step)
        self.running.discard(step)
        if failure is None:
            return Outcome(Ended.OK, artifact=trial.world.artifact(valid=True))
        return Outcome(Ended.FAILED, failure, acted=failure is GATE)
