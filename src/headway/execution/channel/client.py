"""Sends an attempt's requests from any thread, event loop or process that works for it."""

from __future__ import annotations

import asyncio
import os
import socket
from concurrent.futures import Future
from contextlib import suppress
from itertools import count

from headway.core.errors import UsageError
from headway.core.requests import Reply
from headway.execution.channel import messages
from headway.execution.channel.endpoint import Endpoint, Respond, open_endpoints
from headway.execution.channel.messages import TOKEN_CHARS, Answer, Message
from headway.execution.keepers import wire
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext
from headway.runtime.threads import Handoff

_STOP: Answer = (Reply("", "stop"), b"")


class AttemptStopped(BaseException):
    """The attempt is over. This is no `Exception`, so that a framework cannot hand it to its model."""


def connect(stage: StageContext) -> Client:
    endpoint = open_endpoints.get(stage.channel[:TOKEN_CHARS])
    return SocketClient(stage.channel) if endpoint is None else LocalClient(endpoint)


class Client:
    """A reply is `stop` if the attempt ends first."""

    def __init__(self) -> None:
        self._prefix = os.urandom(6).hex()
        self._serials = count()

    def new_ticket(self) -> str:
        return f"{self._prefix}{next(self._serials)}"

    def ask(self, message: Message, data: bytes = b"") -> Answer:
        raise NotImplementedError

    async def aask(self, message: Message, data: bytes = b"") -> Answer:
        raise NotImplementedError

    def tell(self, message: Message) -> None:
        """Send a request that gets no reply, after all that this thread has sent before."""
        raise NotImplementedError

    def close(self) -> None:
        pass


class LocalClient(Client):
    """This process carries out the attempt itself, as it does for `isolation: task` and in tests."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__()
        self._endpoint = endpoint

    def ask(self, message: Message, data: bytes = b"") -> Answer:
        endpoint, answer = self._endpoint, self._send(message, data)
        if _running_loop() is not endpoint.loop:
            active_clock.get().wait(answer, endpoint.job.context.remaining + endpoint.job.run.grace)
        elif not answer.done():
            endpoint.hurry(message.ticket)
        return answer.result() if answer.done() else _STOP

    async def aask(self, message: Message, data: bytes = b"") -> Answer:
        endpoint, answer = self._endpoint, self._send(message, data)
        if _running_loop() is not endpoint.loop:
            active_clock.get().expect(answer, endpoint.job.context.remaining)
        return await asyncio.wrap_future(answer)

    def tell(self, message: Message) -> None:
        self._deliver(message, b"", None)

    def _send(self, message: Message, data: bytes) -> Future[Answer]:
        answer = Handoff[Answer]()
        answer.set_running_or_notify_cancel()
        self._deliver(message, data, lambda *given: answer.set_result(given))
        return answer

    def _deliver(self, message: Message, data: bytes, respond: Respond | None) -> None:
        endpoint = self._endpoint
        if _running_loop() is endpoint.loop or not endpoint.is_open:
            endpoint.receive(message, data, respond)
        else:
            endpoint.loop.call_soon_threadsafe(endpoint.receive, message, data, respond)


class SocketClient(Client):
    """A blocking request has a connection to itself. Those of one event loop share another."""

    def __init__(self, channel: str) -> None:
        super().__init__()
        self._token, self._name = channel[:TOKEN_CHARS], channel[TOKEN_CHARS:]
        self._idle: list[socket.socket] = []
        self._shared: dict[asyncio.AbstractEventLoop, socket.socket] = {}
        self._awaited: dict[str, asyncio.Future[Answer]] = {}

    def ask(self, message: Message, data: bytes = b"") -> Answer:
        connection = None
        try:
            connection = self._take_connection()
            connection.sendall(messages.framed(message, data))
            if (frame := wire.read_frame(connection)) is not None:
                self._idle.append(connection)
                connection = None
                answer: Answer = messages.decode_answer(frame)
                return answer
        except (ConnectionError, FileNotFoundError):
            pass
        finally:
            if connection is not None:
                connection.close()
        return _STOP

    async def aask(self, message: Message, data: bytes = b"") -> Answer:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Answer] = loop.create_future()
        self._awaited[message.ticket] = answer
        try:
            self._connection_of(loop).sendall(messages.framed(message, data))
            return await answer
        except (ConnectionError, FileNotFoundError):
            return _STOP
        finally:
            del self._awaited[message.ticket]

    def tell(self, message: Message) -> None:
        with suppress(ConnectionError, FileNotFoundError):
            if (loop := _running_loop()) is not None and loop in self._shared:
                return self._shared[loop].sendall(messages.framed(message, b""))
            connection = self._take_connection()
            connection.sendall(messages.framed(message, b""))
            self._idle.append(connection)

    def close(self) -> None:
        for loop in list(self._shared):
            self._leave(loop)
        while self._idle:
            self._idle.pop().close()

    def _take_connection(self) -> socket.socket:
        with suppress(IndexError):
            return self._idle.pop()
        if not self._name:
            raise UsageError(
                "A step cannot reach its run from a process that an `isolation: task` stage started. "
                "Give that stage `isolation: process`."
            )
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(None)
            connection.connect(messages.socket_address(self._name))
            connection.sendall(self._token.encode())
        except BaseException:
            connection.close()
            raise
        return connection

    def _connection_of(self, loop: asyncio.AbstractEventLoop) -> socket.socket:
        if loop not in self._shared:
            for closed in [other for other in list(self._shared) if other.is_closed()]:
                self._leave(closed)
            self._shared[loop] = self._take_connection()
            loop.add_reader(self._shared[loop], self._read, loop)
        return self._shared[loop]

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        if (frame := wire.read_frame(self._shared[loop])) is None:
            self._leave(loop)
            answered, answer = [each for each in self._awaited.values() if each.get_loop() is loop], _STOP
        else:
            answer = messages.decode_answer(frame)
            answered = list(filter(None, [self._awaited.get(answer[0].ticket)]))
        for awaited in answered:
            if not awaited.done():
                awaited.set_result(answer)

    def _leave(self, loop: asyncio.AbstractEventLoop) -> None:
        if (connection := self._shared.pop(loop, None)) is not None:
            if not loop.is_closed():
                loop.remove_reader(connection)
            connection.close()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
