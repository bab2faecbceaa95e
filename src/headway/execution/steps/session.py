"""Holds what the steps of one attempt share in one process: its log, its replay and its channel."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from headway.core.errors import PermanentError
from headway.execution.steps.flows import Flow
from headway.policies.activity import activity_of
from headway.policies.replay import Replay, digest_of, replay_of
from headway.policies.stage import current_stage, off_the_loop
from headway.runtime.attempt_locals import attempt_local
from headway.runtime.context import StageContext, WholeProcess, context_from_environment

if TYPE_CHECKING:
    from headway.core.requests import Reply
    from headway.execution.channel.client import Client
    from headway.execution.channel.messages import Message

_T = TypeVar("_T")


def enclosing_stage() -> StageContext | None:
    """Return the attempt that this code works for, even in a process that a function stage started."""
    return current_stage() or _stage_of_parent_process(os.environ.get("HEADWAY_CHANNEL"))


@cache
def _stage_of_parent_process(channel: str | None) -> StageContext | None:
    if not channel:
        return None
    from headway.execution.channel.client import AttemptStopped, SocketClient
    from headway.execution.channel.messages import DescribeAttempt

    client = SocketClient(channel)
    reply, described = client.ask(DescribeAttempt())
    client.close()
    if reply.kind == "stop":
        raise AttemptStopped("The attempt that started this process has ended.")
    return context_from_environment(described.decode())


def session_of(stage: StageContext) -> Session:
    return attempt_local(stage, Session)


class Session:
    def __init__(self, stage: StageContext) -> None:
        self.stage = stage
        self.is_main_process = _is_main_process(stage)
        """An attempt has one main process, where its function runs. A command may have any number."""
        self.replay = replay_of(stage) if self.is_main_process else Replay(stage, with_this_attempt=True)
        self.activity = activity_of(stage)
        self.signatures: dict[object, Any] = {}
        """Each step's signature is read once an attempt, so that the step itself holds no state."""
        self._parents_know = False
        self.restarted: set[str] = set()
        """The coordinator has yet to hear that these steps are being tried again."""
        self.keyed: dict[str, Future[None]] = {}
        """These plain steps with a key are running, by identity."""

    @cached_property
    def client(self) -> Client:
        from headway.execution.channel.client import connect

        return attempt_local(self.stage, connect)

    def tell_parents(self) -> None:
        """Tell the stages above this run that it has an effect. Raise `UsageError` if it could repeat one."""
        from headway.execution.child_runs import note_effect

        if not self._parents_know:
            note_effect(self.stage, self.replay.store.runs.find(self.stage.run_id).key)
            self._parents_know = True

    def identify(self, name: str, digest: str, within: tuple[str, ...]) -> Flow[str]:
        if self.is_main_process:
            return self.replay.identify(name, digest, within)
        from headway.execution.channel.messages import CountCall

        content = digest_of(within[-1:], name, digest, "in another process")
        reply, said = yield from self.ask(CountCall(ticket=self.client.new_ticket(), content=content))
        if reply.kind == "failed":
            raise PermanentError(said.decode())
        return f"{content}.{said.decode()}"

    def ask(self, message: Message, data: bytes = b"") -> Flow[tuple[Reply, bytes]]:
        """Return the reply and the bytes of its artifact. Raise `AttemptStopped` if the attempt is over."""
        reply, said = yield self.client.ask, self.client.aask, (message, data)
        if reply.kind == "stop":
            from headway.execution.channel.client import AttemptStopped

            raise AttemptStopped(f'This attempt of "{self.stage.path}" was stopped.')
        return reply, said

    def in_store(self, work: Callable[..., _T], *arguments: Any) -> Flow[_T]:
        """Call `work`, off the event loop if the store is across the network."""
        if not self.replay.store.db.remote:
            return work(*arguments)
        call = partial(work, *arguments)
        result: _T = yield call, partial(off_the_loop, self.replay.store, call), ()
        return result


def _is_main_process(stage: StageContext) -> bool:
    if WholeProcess.pid == os.getpid():
        return True
    from headway.execution.channel.endpoint import open_endpoints

    return stage.channel in open_endpoints
