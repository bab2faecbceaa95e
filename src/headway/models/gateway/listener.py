"""This module binds the process's one gateway port, and starts the thread that serves it.

The port lasts as long as the process, since a warm worker keeps its address from one run to the next. The
server has a thread of its own, because those runs may be on different event loops.
"""

from __future__ import annotations

import asyncio
import os
import select
import socket
import threading
from contextvars import Context
from hashlib import sha256
from importlib import import_module
from typing import TYPE_CHECKING

from headway.runtime.blocking import has_green_threads

if TYPE_CHECKING:
    from headway.models.gateway.session import Session

_HEAD_START_SECONDS = 0.03
"""The server's imports wait this long, so that they do not hold up the start of the stage's process."""


class Listener:
    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}
        """Each token that is being served has its session here."""
        self.socket = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self._secret = os.urandom(32)
        self._server: threading.Thread | asyncio.Task[None] | None = None

    def ensure_serving(self) -> None:
        if has_green_threads():
            # Such a process makes one blocking call at a time, so the server lasts as long as that call.
            if not isinstance(self._server, asyncio.Task) or self._server.done():
                self._server = asyncio.get_running_loop().create_task(self._serve(), context=Context())
        elif self._server is None:
            self._server = threading.Thread(target=self._serve_in_thread, name="headway-gateway", daemon=True)
            self._server.start()

    def token_for(self, name: str) -> str:
        return sha256(self._secret + name.encode()).hexdigest()[:32]

    async def _serve(self) -> None:
        from headway.models.gateway.server import serve

        import_module("headway.models.relay.relay")  # The first request would otherwise wait for it.
        await serve(self.sessions, self.socket.dup() if has_green_threads() else self.socket)

    def _serve_in_thread(self) -> None:
        # Clients wait in the socket's backlog meanwhile. If this fails, they are refused and do not hang.
        with self.socket:
            poller = select.poll()
            poller.register(self.socket, select.POLLIN)
            poller.poll(_HEAD_START_SECONDS * 1000)
            asyncio.SelectorEventLoop().run_until_complete(self._serve())


_listener: Listener | None = None
_starting = threading.Lock()


def shared_listener() -> Listener:
    global _listener
    with _starting:
        if _listener is None:
            _listener = Listener()
        _listener.ensure_serving()
        return _listener


def _forget_in_child() -> None:
    global _listener, _starting
    if _listener is not None:
        _listener.socket.close()
    _listener, _starting = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_in_child)
