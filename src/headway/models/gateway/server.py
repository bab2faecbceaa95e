"""This module is the gateway's HTTP server. It hands each request to the relay of the attempt it is for."""

from __future__ import annotations

import asyncio
import logging
import socket
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from urllib.parse import unquote

from aiohttp import web
from msgspec.structs import replace

from headway.core.errors import StoreError, UsageError
from headway.models.gateway.session import Session
from headway.models.gateway.websockets import tunnel
from headway.models.providers import is_subscription_token
from headway.models.relay.errors import error_response
from headway.models.relay.messages import MAX_BODY_BYTES, Request, Response
from headway.runtime.context import active_stage
from headway.runtime.gateway_variables import PROVIDER_OF, Upstreams
from headway.runtime.masking import mask

_ENDED = "The attempt that this address served has ended, so Headway did not send the request."
_NO_WEBSOCKETS = (
    "A spend cap cannot hold for a WebSocket, so none was opened. Use HTTP, or set gateway: false."
)
_NO_SUCH_PATH = "Headway's gateway serves only the paths under a base URL that it has set."
_TOO_LARGE = (
    f"The request is over {MAX_BODY_BYTES >> 20} MiB, the limit of Headway's gateway. It was not sent."
)


async def serve(sessions: Mapping[str, Session], listening: socket.socket) -> None:
    # aiohttp would log a malformed request's bytes, which may hold a key.
    silent = logging.Logger("headway.gateway", logging.CRITICAL)
    protocol = web.Server(
        partial(_handle, sessions), handler_cancellation=True, access_log=None, logger=silent
    )
    loop = asyncio.get_running_loop()
    server = await loop.create_server(protocol, sock=listening, backlog=socket.SOMAXCONN)
    try:
        await asyncio.Event().wait()
    finally:
        server.close()
        protocol.pre_shutdown()


async def _handle(sessions: Mapping[str, Session], http: web.BaseRequest) -> web.StreamResponse:
    target, _, query = http.raw_path.partition("?")
    _, token, variable, path = (*target.split("/", 3), "", "", "")[:4]
    sdk = PROVIDER_OF.get(variable, "openai")
    if (session := sessions.get(token)) is None:
        return _whole(error_response(sdk, 410, _ENDED))
    if variable not in PROVIDER_OF or ".." in unquote(path).replace("\\", "/").split("/"):
        return _whole(error_response(sdk, 404, _NO_SUCH_PATH))
    task = asyncio.current_task()
    assert task is not None
    session.requests.add(task)
    try:
        # Another thread ends the attempt. It either finds this request, or has removed the token by now.
        if (upstreams := session.upstreams.get(token)) is None:
            return _whole(error_response(sdk, 410, _ENDED))
        active_stage.set(session.stage)
        try:
            response = await _relay(session, upstreams, http, variable, f"/{path}", query)
        except Exception as error:
            session.fault = error if isinstance(error, StoreError) else session.fault
            response = error_response(
                sdk, 500, mask(f"Headway's gateway failed: {type(error).__name__}: {error}")
            )
        if not isinstance(response, Response):
            return response
        return _whole(response) if response.chunks is None else await _stream(http, response)
    except StoreError as error:  # A stream has begun, so all that can be done is to break it off.
        session.fault = error
        raise
    finally:
        session.requests.discard(task)


async def _relay(
    session: Session, upstreams: Upstreams, http: web.BaseRequest, variable: str, path: str, query: str
) -> Response | web.StreamResponse:
    sdk, headers = PROVIDER_OF[variable], http.headers
    try:
        body = await _body_of(http)
    except (web.RequestPayloadError, ConnectionError) as error:
        return error_response(sdk, 400, f"The request's body could not be read ({error}). It was not sent.")
    if body is None:
        return error_response(sdk, 413, _TOO_LARGE)
    request = Request(
        sdk=sdk, base_url="", path="", method=http.method, query=query, headers=headers, body=body
    )
    try:
        base_url, path = upstreams.route(variable, path, key := request.key)
    except UsageError as error:
        return error_response(sdk, 400, str(error))
    request = replace(request, base_url=base_url, path=path, metered=not is_subscription_token(key))
    if headers.get("upgrade", "").lower() != "websocket":
        return await session.relay.send(request)
    if session.stage.is_capped:
        return error_response(sdk, 426, _NO_WEBSOCKETS)  # At this status codex goes on over HTTP.
    return await tunnel(http, request, session.relay.environment)


async def _body_of(http: web.BaseRequest) -> bytes | None:
    """Return None if it is too large."""
    if (http.content_length or 0) > MAX_BODY_BYTES:
        return None
    if http.headers.get("expect", "").lower() == "100-continue":
        await http.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    parts, size = [], 0
    while part := await http.content.readany():
        parts.append(part)
        if (size := size + len(part)) > MAX_BODY_BYTES:
            return None
    return b"".join(parts)


def _whole(response: Response) -> web.Response:
    return web.Response(status=response.status, headers=response.headers, body=response.body)


async def _stream(http: web.BaseRequest, response: Response) -> web.StreamResponse:
    assert response.chunks is not None
    reply = web.StreamResponse(status=response.status, headers=response.headers)
    async with aclosing(response.chunks) as chunks:
        await reply.prepare(http)
        async for chunk in chunks:
            await reply.write(chunk)
    return reply
