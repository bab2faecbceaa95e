"""`headway.wait_for`: asks a person from inside a stage, which holds no process until they answer."""

from __future__ import annotations

from typing import Any, TypeVar, overload

import msgspec

from headway.authoring.attachments import json_schema_of
from headway.core.errors import DeadlineExceeded, PermanentError, UsageError
from headway.core.events import Ended, Outcome
from headway.core.failures import FailureKind
from headway.core.log import Entry
from headway.core.quantities import Duration, parse_duration
from headway.core.requests import Reply, StepAbandoned, StepCalled, StepEnded
from headway.core.spec import Gate, StageSpec, Wait
from headway.core.status import Role
from headway.execution.answers import fitted
from headway.execution.python.function import complaint
from headway.execution.python.values import JSON, Format, Mismatch, Shape, Value
from headway.execution.steps.effects import artifact_of
from headway.execution.steps.flows import Flow, run_flow, run_flow_async
from headway.execution.steps.idling import until_decided
from headway.execution.steps.session import enclosing_stage, session_of
from headway.policies.layers import give_up
from headway.policies.replay import digest_of
from headway.runtime.clock import active_clock
from headway.runtime.context import CARRY_CONTEXT
from headway.runtime.masking import mask
from headway.runtime.option_kinds import check_name

MAX_QUESTION_CHARS = 100_000
_T = TypeVar("_T")


@overload
def wait_for(name: str, question: str, *, schema: type[_T], timeout: Duration | None = None) -> _T: ...


@overload
def wait_for(name: str, question: str, *, schema: Any = None, timeout: Duration | None = None) -> Any: ...


def wait_for(name: str, question: str, *, schema: Any = None, timeout: Duration | None = None) -> Any:
    """Return a person's answer, checked against `schema`: a type, or a JSON Schema.

    The attempt is stopped while it waits, and replayed afterwards. After `timeout`, raise `DeadlineExceeded`.
    """
    return run_flow(_WaitCall(name, question, schema, timeout).flow())


@overload
async def await_for(name: str, question: str, *, schema: type[_T], timeout: Duration | None = None) -> _T: ...


@overload
async def await_for(
    name: str, question: str, *, schema: Any = None, timeout: Duration | None = None
) -> Any: ...


async def await_for(name: str, question: str, *, schema: Any = None, timeout: Duration | None = None) -> Any:
    """This is `wait_for` for async code."""
    return await run_flow_async(_WaitCall(name, question, schema, timeout).flow())


class _WaitCall:
    """A wait is a step of its stage. To run it is to check the answer, which only today's code can do."""

    def __init__(self, name: str, question: str, schema: Any, timeout: Duration | None) -> None:
        stage = enclosing_stage()
        if stage is None or stage.role is not Role.MAIN or not stage.channel:
            raise UsageError(
                "wait_for() works only in a stage's own function, and not in a hook. "
                f"If this is a thread of an `isolation: task` stage, {CARRY_CONTEXT}"
            )
        if stage.effect:
            raise UsageError(
                f'wait_for("{name}") is inside an effect, which cannot be stopped and replayed. Move the '
                "effect into a step of its own, with @headway.step(effect=True), and wait outside that."
            )
        self._stage, self._session = stage, session_of(stage)
        self._type = None if schema is None or isinstance(schema, dict) else schema
        self._spec = _spec(name, question, schema, timeout, is_typed=self._type is not None)
        self._question = question

    def flow(self) -> Flow[Any]:
        session, stage, ticket = self._session, self._stage, self._session.client.new_ticket()
        digest = digest_of("wait", self._question)
        identity = yield from session.identify(self._spec.name, digest, stage.within)
        arguments = msgspec.json.encode({"question": mask(self._question)})
        earlier = session.replay.effects.get(identity)
        request = StepCalled(
            ticket=ticket,
            spec=self._spec,
            identity=identity,
            key=digest_of(stage.stage_key or stage.key, identity),
            arguments=artifact_of(Value(arguments, JSON)),
            digest=digest,
            entry=earlier.number if earlier else (yield from self._mark(identity, arguments)),
            within=stage.within,
        )
        session.activity.begin(self, identity)
        try:
            reply, said = yield from session.ask(request, arguments)
            while reply.kind in ("waiting", "run"):
                if reply.kind == "waiting":
                    reply, said = yield from until_decided(session, request, arguments)
                else:
                    outcome, answer = self._check(_value(reply, said))
                    reply, said = yield from session.ask(StepEnded(ticket=ticket, outcome=outcome), answer)
        except BaseException:
            session.client.tell(StepAbandoned(ticket=ticket, began=False))
            raise
        finally:
            session.activity.end(self)
        if earlier is not None:
            session.replay.note(earlier)
        return self._result(reply, said)

    def _mark(self, identity: str, arguments: bytes) -> Flow[int]:
        """Give the wait its place in the log, among the steps and model calls around it."""
        now, within = active_clock.get().wall(), " ".join(self._stage.within) or None
        entry = Entry("wait", self._spec.name, now, now, identity=identity, within=within)
        return self._session.in_store(self._session.replay.log.append, entry, (arguments, b""))

    def _check(self, given: Value) -> tuple[Outcome, bytes]:
        try:
            self._load(answer := fitted(given, self._spec.gate))
        except (UsageError, Mismatch) as error:
            return Outcome(Ended.FAILED, complaint(mask(str(error)))), b""
        return Outcome(Ended.OK, artifact=artifact_of(answer)), answer.data

    def _load(self, answer: Value) -> Any:
        if self._type is not None:
            return Shape(self._type).load(answer)
        if answer.format.name == "json":
            return msgspec.json.decode(answer.data)
        return Shape(str | bytes).load(answer)

    def _result(self, reply: Reply, said: bytes) -> Any:
        name, failure = self._spec.name, reply.failure
        if failure is not None:
            kind = DeadlineExceeded if failure.kind is FailureKind.TIMEOUT else PermanentError
            give_up(error := kind(f'wait_for("{name}"): {failure.message}'))
            raise error
        try:
            return self._load(_value(reply, said))
        except Mismatch as error:
            raise PermanentError(
                f'The answer to "{name}" does not fit today\'s schema: {error} To ask again: '
                f"headway retry {self._stage.run_id} --from {self._stage.stage}"
            ) from None


def _value(reply: Reply, data: bytes) -> Value:
    assert reply.artifact is not None
    return Value(data, Format(reply.artifact.format))


def _spec(name: str, question: str, schema: Any, timeout: Duration | None, *, is_typed: bool) -> StageSpec:
    try:
        if not (
            isinstance(name, str) and isinstance(question, str) and 0 < len(question) <= MAX_QUESTION_CHARS
        ):
            raise UsageError(f"give it a name, and a question of 1 to {MAX_QUESTION_CHARS:,} characters.")
        check_name(name)
        if (limit := None if timeout is None else parse_duration(timeout)) == 0:
            raise UsageError("timeout must be more than 0.")
        gate = Gate() if schema is None else Gate(json=True, schema=json_schema_of(schema))
    except UsageError as error:
        raise UsageError(f"wait_for({name!r}): {error}") from None
    return StageSpec(name, Wait(mask(question), is_typed), wait_limit=limit, gate=gate)
