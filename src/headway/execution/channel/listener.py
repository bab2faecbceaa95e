"""The socket by which other processes reach the endpoints of one event loop."""

from __future__ import annotations

import asyncio
import os
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from contextvars import Context
from weakref import WeakKeyDictionary, finalize

from headway.core.requests import Reply, StepAbandoned, Suspend
from headway.execution.channel import messages
from headway.execution.channel.endpoint import Endpoint, open_endpoints
from headway.execution.keepers.wire import HEADER_BYTES
from headway.runtime.clock import Clock, active_clock

_listeners: WeakKeyDictionary[asyncio.AbstractEventLoop, Listener] = WeakKeyDictionary()
os.register_at_fork(after_in_child=_listeners.clear)


def listener_of(loop: asyncio.AbstractEventLoop) -> Listener:
    if (listener := _listeners.get(loop)) is None:
        listener = _listeners[loop] = Listener(loop)
    return listener


class Listener:
    """It lasts as long as its loop, which it must therefore not refer to."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        folder = None if sys.platform == "linux" else tempfile.mkdtemp(prefix="headway-")
        self.name = f"{folder}/channel" if folder else f"headway-{os.urandom(8).hex()}"
        self._socket = socket.socket(socket.AF_UNIX)
        finalize(loop, _remove, self._socket, folder, os.getpid())
        self._socket.bind(messages.socket_address(self.name))
        self._socket.listen(socket.SOMAXCONN)
        self._socket.setblocking(False)
        self._users = 0
        self._is_watched = False
        self._connecting: set[asyncio.Task[object]] = set()

    def __enter__(self) -> Listener:
        self._users += 1
        if not self._is_watched:
            self._is_watched = True
            Context().run(asyncio.get_running_loop().add_reader, self._socket.fileno(), self._accept)
        return self

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        # A virtual clock runs at the real rate for as long as its loop watches a socket.
        if not self._users and type(active_clock.get()) is not Clock:
            self._is_watched = not asyncio.get_running_loop().remove_reader(self._socket.fileno())

    def _accept(self) -> None:
        with suppress(BlockingIOError, ConnectionError):
            loop, (accepted, _) = asyncio.get_running_loop(), self._socket.accept()
            self._connecting.add(
                task := loop.create_task(loop.connect_accepted_socket(_Connection, accepted))
            )
            task.add_done_callback(self._connecting.discard)


def _remove(listening: socket.socket, folder: str | None, owner: int) -> None:
    listening.close()
    if folder is not None and os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._unread = bytearray()
        self._endpoint: Endpoint | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        if self._endpoint is None and len(unread) >= messages.TOKEN_CHARS:
            self._endpoint = open_endpoints.get(unread[: messages.TOKEN_CHARS].decode(errors="replace"))
            del unread[: messages.TOKEN_CHARS]
            if self._endpoint is None:
                return self._transport.abort()
            self._endpoint.on_close.append(self._transport.abort)
        while self._endpoint and len(unread) >= (end := HEADER_BYTES + int.from_bytes(unread[:HEADER_BYTES])):
            message, content = messages.decode_message(unread[HEADER_BYTES:end])
            del unread[:end]
            gets_reply = not isinstance(message, StepAbandoned | Suspend)
            self._endpoint.receive(message, content, self._respond if gets_reply else None, self)

    def connection_lost(self, error: Exception | None) -> None:
        if self._endpoint is not None and self._endpoint.is_open:
            self._endpoint.on_close.remove(self._transport.abort)
            self._endpoint.connection_lost(self)

    def _respond(self, reply: Reply, data: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(messages.framed(reply, data))
