"""The frames on a channel's socket. A connection opens with its attempt's token, and these follow."""

from __future__ import annotations

import msgspec

from headway.core.requests import Asked, Reply, Request
from headway.execution.keepers import wire

TOKEN_CHARS = 32


class CountCall(Asked, kw_only=True):
    """Asks how many calls with this content the attempt's processes have made, counting this one."""

    content: str


class DescribeAttempt(Asked, kw_only=True):
    """Asks for the attempt's context, as `HEADWAY_CONTEXT` would hold it."""


Message = Request | CountCall | DescribeAttempt
Answer = tuple[Reply, bytes]
"""The bytes are those of the reply's artifact."""

decode_message = msgspec.msgpack.Decoder(tuple[Message, bytes]).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode
_encode = msgspec.msgpack.Encoder().encode


def framed(subject: Message | Reply, data: bytes) -> bytes:
    return wire.frame(_encode((subject, data)))


def socket_address(name: str) -> str:
    """A name that is not a path is in Linux's abstract namespace, which leaves no file behind."""
    return name if name.startswith("/") else f"\0{name}"
