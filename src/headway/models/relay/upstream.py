"""This module sends a request to a provider with aiohttp, through the user's proxy and with their CAs."""

from __future__ import annotations

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from headway.core.errors import PermanentError
from headway.models.relay.messages import MAX_BODY_BYTES, Request, Response, end_to_end

if TYPE_CHECKING:
    from ssl import SSLContext

    from aiohttp import ClientResponse, ClientSession, ClientWebSocketResponse
    from yarl import URL

_CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 4.0
"""Many servers close an idle connection after five seconds, and a request sent just then would be lost."""
_PAUSE_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 1 / 5, 0.002, 0.03
"""A pause between two reads is this share of the stream's age, within these seconds."""
_FULL_READ_BYTES = 16_384
_MORE_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

_sessions: dict[asyncio.AbstractEventLoop, tuple[ClientSession, AsyncGenerator[None, None]]] = {}


class CannotSend(PermanentError):
    """The settings for proxies or certificates cannot be used."""


class ProxyError(ConnectionError):
    """A proxy refused to connect to the provider, so nothing was sent."""


@asynccontextmanager
async def send(environment: Mapping[str, str], request: Request) -> AsyncIterator[Response]:
    """Send a request once. With its `environment` given, this is a `Transport`."""
    from aiohttp import ClientHttpProxyError, ClientResponseError

    url, options = _connection_for(request, environment)
    headers = end_to_end(request.headers)
    if url.raw_user or url.raw_password:
        headers.pop("authorization", None)  # The login in the address takes its place, as in the SDKs.
    session = await _session()
    try:
        # A redirect would carry the key to whatever host it names.
        response = await session.request(
            request.method, url, headers=headers, data=request.body or None, allow_redirects=False, **options
        )
    except ClientResponseError as error:  # It holds the request's headers, which its repr would show.
        if isinstance(error, ClientHttpProxyError):
            raise ProxyError(f"The proxy answered {error.status} {error.message}.") from None
        raise ConnectionError(f"The server's answer is not HTTP: {error.message}") from None
    async with response:
        yield Response(response.status, end_to_end(response.headers), chunks=_chunks_of(response))


async def open_websocket(
    environment: Mapping[str, str], request: Request, protocols: list[str]
) -> ClientWebSocketResponse:
    url, options = _connection_for(request, environment)
    headers = {name: value for name, value in end_to_end(request.headers).items() if "websocket" not in name}
    session = await _session()
    opened: ClientWebSocketResponse = await session.ws_connect(
        url, headers=headers, protocols=protocols, max_msg_size=MAX_BODY_BYTES, **options
    )
    return opened


def _connection_for(request: Request, environment: Mapping[str, str]) -> tuple[URL, dict[str, Any]]:
    from yarl import URL

    url = URL(request.url, encoded=request.url.isascii())
    options: dict[str, Any] = {"proxy": _proxy_for(url.scheme, url.host_port_subcomponent or "", environment)}
    if url.scheme == "https":
        names = ("SSL_CERT_FILE", "SSL_CERT_DIR", *_MORE_CA_VARIABLES)
        options["ssl"] = _tls(*(environment.get(name) or None for name in names))
    return url, options


async def _chunks_of(response: ClientResponse) -> AsyncGenerator[bytes, None]:
    """Yield the body. A long stream is read in batches, since waking up for each token is costly."""
    loop = asyncio.get_running_loop()
    began = None
    while chunk := await response.content.readany():
        yield chunk
        began = began or loop.time()
        pause = min((loop.time() - began) * _PAUSE_SHARE, _LONGEST_PAUSE)
        transport = response.connection.transport if response.connection else None
        if transport and pause >= _SHORTEST_PAUSE and len(chunk) < _FULL_READ_BYTES:
            transport.pause_reading()
            try:
                await asyncio.sleep(pause)
            finally:
                transport.resume_reading()


def _proxy_for(scheme: str, host: str, environment: Mapping[str, str]) -> str | None:
    """Read the proxy from the stage's environment. aiohttp's `trust_env` reads the process's, and .netrc."""

    def setting(name: str) -> str:
        return environment.get(f"{name}_proxy") or environment.get(f"{name.upper()}_PROXY") or ""

    if not (proxy := setting(scheme) or setting("all")):
        return None
    from urllib import request

    if request.proxy_bypass_environment(host, {"no": setting("no")}):  # type: ignore[attr-defined]
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if (kind := urlsplit(proxy).scheme) not in ("http", "https"):
        raise CannotSend(f"A {kind} proxy cannot be used. Set {scheme.upper()}_PROXY to an HTTP proxy.")
    return proxy


@lru_cache(maxsize=16)
def _tls(ca_file: str | None, ca_folder: str | None, *more_ca_files: str | None) -> SSLContext:
    """Trust what the SDKs would: `SSL_CERT_FILE` or `SSL_CERT_DIR`, or else the system's own store."""
    import ssl

    import truststore

    try:
        if ca_file or ca_folder:
            context = ssl.create_default_context(cafile=ca_file, capath=ca_folder)
        else:
            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except OSError as error:
        raise CannotSend(f"SSL_CERT_FILE cannot be read ({error}). Correct it or unset it.") from None
    for path in filter(None, more_ca_files):
        if os.path.isfile(path):
            context.load_verify_locations(path)
    return context


async def _session() -> ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        import aiohttp

        for ended in [other for other in list(_sessions) if other.is_closed()]:
            _close_without_loop(ended)
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        _sessions[loop] = session, _closed_with_loop(loop, session)
        await anext(_sessions[loop][1])
    return _sessions[loop][0]


async def _closed_with_loop(loop: asyncio.AbstractEventLoop, session: ClientSession) -> AsyncGenerator[None]:
    """Close `session` with its loop. A loop's only shutdown hook is that it closes unfinished generators."""
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await session.close()


def _close_without_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Close the session of a loop that will not run again, or aiohttp would complain of it on stderr."""
    if not loop.is_running() and (kept := _sessions.pop(loop, None)):
        # Its first step closes the connections, and the rest only waits for them.
        with closing(kept[0].close()) as steps, suppress(StopIteration, RuntimeError):
            steps.send(None)


def _forget_sessions() -> None:
    # The parent still uses these connections, so the child must neither use them nor close them.
    _inherited.extend(_sessions.values())
    _sessions.clear()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_sessions)
atexit.register(lambda: list(map(_close_without_loop, list(_sessions))))
