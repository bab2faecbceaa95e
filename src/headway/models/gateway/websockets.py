"""This module passes a WebSocket through the gateway unread, since its URL comes from the base URL."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from aiohttp import ClientError, ClientWebSocketResponse, WSCloseCode, WSMsgType, WSServerHandshakeError, web

from headway.models.relay import upstream
from headway.models.relay.errors import error_response
from headway.models.relay.messages import MAX_BODY_BYTES, Request, Response

_Socket = ClientWebSocketResponse | web.WebSocketResponse


async def tunnel(
    http: web.BaseRequest, request: Request, environment: Mapping[str, str]
) -> web.StreamResponse | Response:
    offered = [name.strip() for name in http.headers.get("sec-websocket-protocol", "").split(",") if name]
    try:
        theirs = await upstream.open_websocket(environment, request, offered)
    except WSServerHandshakeError as error:
        return error_response(request.sdk, max(error.status, 400), "The provider refused the WebSocket.")
    except (ClientError, OSError, upstream.CannotSend) as error:
        return error_response(
            request.sdk, 502, request.without_keys(f"No WebSocket could be opened: {error}")
        )
    async with theirs:
        ours = web.WebSocketResponse(
            protocols=[theirs.protocol] if theirs.protocol else [], max_msg_size=MAX_BODY_BYTES
        )
        await ours.prepare(http)
        await asyncio.gather(_forward(ours, theirs), _forward(theirs, ours))
    return ours


async def _forward(source: _Socket, sink: _Socket) -> None:
    async for message in source:
        if message.type is WSMsgType.TEXT:
            await sink.send_str(message.data)
        elif message.type is WSMsgType.BINARY:
            await sink.send_bytes(message.data)
    is_broken = source.close_code == WSCloseCode.ABNORMAL_CLOSURE  # That code may not be sent.
    await sink.close(code=WSCloseCode.BAD_GATEWAY if is_broken else source.close_code or WSCloseCode.OK)
