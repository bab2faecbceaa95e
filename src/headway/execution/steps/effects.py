"""Carries out a step that has an effect. It runs when the coordinator says so, and reports how it ended."""

from __future__ import annotations

from hashlib import sha256
from typing import Any, NoReturn

from headway.core.artifacts import Artifact, Blob
from headway.core.errors import DeadlineExceeded, LogicalError, PermanentError, Rejected, UsageError
from headway.core.events import Ended, Outcome
from headway.core.failures import Failure, FailureKind
from headway.core.log import Entry
from headway.core.requests import Reply, StepAbandoned, StepCalled, StepEnded
from headway.core.spec import StageSpec
from headway.execution.channel.client import AttemptStopped
from headway.execution.python.function import unusable
from headway.execution.python.values import Format, Mismatch, Value
from headway.execution.steps.call import StepCall
from headway.execution.steps.errors import failure_of
from headway.execution.steps.flows import Flow
from headway.execution.steps.idling import until_decided
from headway.execution.steps.signatures import masked_arguments
from headway.policies.layers import give_up
from headway.runtime.clock import active_clock
from headway.runtime.masking import known_secrets
from headway.runtime.stored_secrets import find_secrets


def artifact_of(value: Value) -> Artifact:
    """Describe bytes that go along with a request, which the channel then stores."""
    found = find_secrets([value.data], known_secrets())
    return Artifact(_blob_of(value.data), value.format.name, None, value.format.types, found)


def _blob_of(data: bytes) -> Blob:
    return Blob(sha256(data).hexdigest(), len(data))


class EffectCall:
    def __init__(self, call: StepCall, spec: StageSpec) -> None:
        assert spec.effect is not None
        self._call = call
        self._spec = spec
        self._effect = spec.effect
        self._ticket = call.session.client.new_ticket()
        self._started_at = active_clock.get().wall()
        self._secrets = known_secrets()
        self._is_running = False
        self._error: Exception | None = None
        self._results: list[Any] = []
        """This holds the result once the function has returned one in this process."""

    def flow(self) -> Flow[Any]:
        call, session = self._call, self._call.session
        if self._effect.approved_by and call.stage.effect:
            raise UsageError(
                f'step "{self._spec.name}" needs approval, but is called inside an effect, which cannot stop '
                "to wait. Move that effect into a step of its own, beside this one."
            )
        replay = session.replay
        if replay.has(call.identity) and (
            logged := (yield from session.in_store(replay.find, call.identity))
        ):
            yield from call.raise_logged_error(logged)
        data, types = call.signature.write_arguments(call.arguments)
        data, masked = masked_arguments(data, self._secrets)
        if call.stage.parents:
            yield from session.in_store(session.tell_parents)
        earlier, restarted = (
            replay.effects.get(call.identity),
            session.restarted.intersection(call.stage.within),
        )
        session.restarted -= restarted
        replay.around_effects.update(call.stage.within)
        mark = earlier or (yield from self._mark(data))
        request = StepCalled(
            ticket=self._ticket,
            spec=self._spec,
            identity=call.identity,
            key=call.key,
            arguments=Artifact(_blob_of(data), "json", types=types, masked=masked),
            digest=call.digest,
            entry=mark.number,
            within=call.stage.within,
            restarted=tuple(restarted),
        )
        try:
            reply, said = yield from self._until_settled(request, data)
        except BaseException:
            session.client.tell(StepAbandoned(ticket=self._ticket, began=self._is_running))
            raise
        if earlier is not None and (self._results or self._error):
            yield from self._mark(data)
        elif earlier is not None:
            replay.note(earlier)
        if reply.kind == "failed":
            yield from self._raise(reply.failure, data)
        return self._results[0] if self._results else self._read_result(reply, said)

    def _mark(self, arguments: bytes) -> Flow[Entry]:
        """Give the call its place in the log, among the steps and model calls around it."""
        call, replay = self._call, self._call.session.replay
        entry = call.new_entry("effect", self._started_at)
        entry.within = " ".join(call.stage.within) or None
        entry.number = yield from call.log(entry, arguments, b"", self._secrets)
        if call.step.key is not None or call.stage.within:  # Only these can be called again in one attempt.
            replay.effects.setdefault(call.identity, entry)
        return entry

    def _until_settled(self, request: StepCalled, arguments: bytes) -> Flow[tuple[Reply, bytes]]:
        ask = self._call.session.ask
        reply, said = yield from ask(request, arguments)
        while reply.kind in ("waiting", "run"):
            if reply.kind == "waiting":
                reply, said = yield from until_decided(self._call.session, request, arguments)
            else:
                outcome, output = yield from self._run(reply, said)
                reply, said = yield from ask(StepEnded(ticket=self._ticket, outcome=outcome), output)
        return reply, said

    def _run(self, order: Reply, earlier_arguments: bytes) -> Flow[tuple[Outcome, bytes]]:
        call, signature = self._call, self._call.signature
        if order.artifact is not None:
            call.args, call.kwargs = signature.with_arguments(
                call.args, call.kwargs, order.artifact, earlier_arguments
            )
            if signature.digest(signature.bind(call.args, call.kwargs), advice=None) != order.digest:
                refusal = unusable("The arguments of the earlier call cannot be rebuilt, so it was not run.")
                return Outcome(Ended.FAILED, refusal.failure, began=False), b""
        self._is_running, self._error = True, None
        call.begin_try()
        try:
            returned = yield from call.invoke(
                call.function, order.key, effect=True, idempotent=self._effect.idempotent
            )
        except Exception as error:
            self._error = error
            return Outcome(Ended.FAILED, failure_of(error, self._spec.retry)), b""
        try:
            value, result = signature.write_result(returned)
        except LogicalError as error:
            return Outcome(Ended.FAILED, failure_of(error), acted=True), b""
        self._results.append(result)
        return Outcome(Ended.OK, artifact=artifact_of(value)), value.data

    def _raise(self, failure: Failure | None, arguments: bytes) -> Flow[NoReturn]:
        """The step did nothing, so its caller may hear why."""
        assert failure is not None
        if self._error is not None:
            give_up(self._error)
            yield from self._call.log_error(self._error, self._started_at, arguments)
            raise self._error
        if failure.rejected:
            raise Rejected(failure.message)
        message = f'step "{self._spec.name}" was not run: {failure.message}'
        raise DeadlineExceeded(message) if failure.kind is FailureKind.TIMEOUT else PermanentError(message)

    def _read_result(self, reply: Reply, data: bytes) -> Any:
        assert reply.artifact is not None
        try:
            return self._call.signature.read_result(
                Value(data, Format(reply.artifact.format, reply.artifact.types))
            )
        except Mismatch as error:
            problem = f'step "{self._spec.name}" has happened, but its result cannot be given back: {error}'
            failure = unusable(f"{problem} Annotate its return as it was.").failure
            self._call.session.client.tell(StepAbandoned(ticket=self._ticket, began=False, failure=failure))
            raise AttemptStopped(problem) from None
