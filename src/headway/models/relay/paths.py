"""This module tells from a request's path which protocol it speaks, and whether it costs anything."""

from __future__ import annotations

import re

from msgspec import Struct

from headway.models.providers import Api
from headway.models.relay.messages import API_PATHS
from headway.models.relay.protocols.anthropic import MessagesReply
from headway.models.relay.protocols.chat import ChatReply, EmbeddingsReply
from headway.models.relay.protocols.reply import Reply
from headway.models.relay.protocols.responses import ResponsesReply

PROTOCOLS: dict[Api, type[Reply]] = {each.api: each for each in (ChatReply, ResponsesReply, MessagesReply)}
_FREE = re.compile(
    r"/(count_tokens|input_tokens|moderations|cancel|files|uploads(/.*)?|conversations(/.*)?"
    r"|threads(/[^/]+(/messages)?)?)$"
)


class Route(Struct, frozen=True):
    protocol: type[Reply] | None = None
    """This reads the reply. Without one, the reply is passed on unread, and has no price."""
    suffix: str = ""
    """This is the end of the path, which follows the provider's base URL."""
    is_free: bool = False
    writes: bool = True
    """The reply has tokens that are billed."""

    @property
    def can_fall_back(self) -> bool:
        return self.protocol is not None and self.suffix == API_PATHS[self.protocol.api]


_PRICED = (
    *(Route(PROTOCOLS[api], path) for api, path in API_PATHS.items()),
    Route(ChatReply, "/completions"),
    Route(EmbeddingsReply, "/embeddings", writes=False),
)


def route_of(method: str, path: str) -> Route:
    path = path.rstrip("/")
    if method != "POST" or _FREE.search(path):
        return Route(is_free=True)
    return next((route for route in _PRICED if path.endswith(route.suffix)), Route())
