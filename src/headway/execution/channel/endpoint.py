"""Takes one attempt's requests, on the event loop that carries the attempt out."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from headway.core.errors import ArtifactError, PermanentError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.requests import Reply, StepAbandoned, StepCalled, StepEnded
from headway.execution.job import Job
from headway.policies.activity import activity_of

if TYPE_CHECKING:
    from headway.execution.channel.messages import Message

_POLL_SECONDS = 0.01
Respond = Callable[[Reply, bytes], object]
open_endpoints: dict[str, Endpoint] = {}
"""These are this process's endpoints, by their tokens."""
os.register_at_fork(after_in_child=open_endpoints.clear)


class Endpoint:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.loop = asyncio.get_running_loop()
        self.token = os.urandom(16).hex()
        self.is_open = True
        self.calls: dict[str, object] = {}
        """Each call of a step that is under way has its caller's connection here, or None, by ticket."""
        self.on_close: list[Callable[[], object]] = []
        self._running_here: set[str] = set()
        self._unanswered: dict[str, Respond] = {}
        open_endpoints[self.token] = self

    def receive(
        self, message: Message, data: bytes, respond: Respond | None, connection: object = None
    ) -> None:
        """Pass a request on. `data` are the bytes of the artifact that it names."""
        from headway.execution.channel.messages import CountCall, DescribeAttempt

        ticket, job = message.ticket, self.job
        if isinstance(message, StepEnded | StepAbandoned):
            self._running_here.discard(ticket)
        if respond is not None and not self.is_open:
            respond(Reply(ticket, "stop"), b"")
        elif isinstance(message, CountCall | DescribeAttempt):
            assert respond is not None
            respond(*self._describe(ticket, message.content if isinstance(message, CountCall) else None))
        elif self.is_open:
            message.path, message.attempt = job.attempt.path, job.attempt.number
            if isinstance(message, StepCalled):
                self.calls[ticket] = connection
                # The calls that it makes through the gateway are under way in this process.
                message.is_idle &= connection is None or activity_of(job.context).is_quiet()
            if data or isinstance(message, StepCalled | StepEnded):
                job.artifacts.put(data)
            if respond is None:
                self.calls.pop(ticket, None)
                self._unanswered.pop(ticket, None)
            else:
                self._unanswered[ticket] = respond
            job.requests.send(message, None if respond is None else self._answer)

    def hurry(self, ticket: str) -> None:
        """Get the reply for a caller that blocks this endpoint's own loop, if that can be done."""
        self.job.requests.hurry(self.job.attempt.path, ticket)

    def connection_lost(self, connection: object) -> None:
        for ticket in [ticket for ticket, caller in self.calls.items() if caller is connection]:
            self.receive(StepAbandoned(ticket=ticket), b"", None)

    def release_callers(self) -> None:
        """Unblock every caller, since a thread of this process cannot be stopped from outside."""
        while self._unanswered:
            ticket, respond = self._unanswered.popitem()
            if self.calls.get(ticket) is None:
                respond(Reply(ticket, "stop"), b"")

    async def steps_have_ended(self, patience: float) -> bool:
        """Wait for the effect steps that are still running in this process. Return whether they ended."""
        give_up_at = self.loop.time() + patience
        while self._running_here and self.loop.time() < give_up_at:
            await asyncio.sleep(_POLL_SECONDS)
        return not self._running_here

    @property
    def has_running_steps(self) -> bool:
        return bool(self._running_here)

    def close(self) -> None:
        self.is_open = False
        open_endpoints.pop(self.token, None)
        self.release_callers()
        while self.on_close:
            self.on_close.pop()()

    def _answer(self, reply: Reply) -> None:
        ticket, data = reply.ticket, b""
        if (respond := self._unanswered.pop(ticket, None)) is None:
            if reply.kind == "run" and self.is_open:  # Its caller was released before this came.
                self.receive(StepAbandoned(ticket=ticket, began=False), b"", None)
            return
        if reply.artifact is not None:
            try:
                data = self.job.artifacts.read(reply.artifact.body)
            except ArtifactError as error:
                failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, str(error))
                self.receive(StepAbandoned(ticket=ticket, began=False, failure=failure), b"", None)
                reply = Reply(ticket, "stop")
        if reply.kind != "run":
            self.calls.pop(ticket, None)
        elif self.calls.get(ticket) is None:
            self._running_here.add(ticket)
        respond(reply, data)

    def _describe(self, ticket: str, content: str | None) -> tuple[Reply, bytes]:
        from headway.policies.replay import replay_of
        from headway.runtime.stage_variables import context_variable

        context = self.job.context
        try:
            found = context_variable(context, context.ends_at) if content is None else None
            return Reply(ticket, "result"), (found or str(replay_of(context).count(content or ""))).encode()
        except PermanentError as error:
            return Reply(ticket, "failed"), str(error).encode()
