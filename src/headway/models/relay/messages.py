"""This module defines the HTTP request that the relay takes, and the response that it gives."""

from __future__ import annotations

import re
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from urllib.parse import parse_qsl, urlsplit

from msgspec import Struct

from headway.models.providers import Api, Sdk
from headway.runtime.masking import MASK

API_PATHS: dict[Api, str] = {"chat": "/chat/completions", "responses": "/responses", "messages": "/messages"}
MAX_BODY_BYTES = 64 * 1024 * 1024
"""This limits a request, and a reply of a model."""
# These describe one connection or one encoding of the body, and the relay passes on neither.
_NOT_PASSED_ON = frozenset(
    {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate", "te"}
    | {"trailer", "transfer-encoding", "upgrade", "expect", "host", "alt-svc"}
    | {"content-length", "content-encoding", "accept-encoding"}
)
_SHORTEST_KEY = 7
"""A shorter one is a placeholder, such as "none", which could be any word of a reply."""
_KEY_HEADERS = ("authorization", "x-api-key", "api-key")
_KEY_NAME = re.compile(r"(?i)(?<!idempotency-)key$|authorization$|token$|secret$|^sig$|^cookie$")


class Request(Struct, frozen=True, kw_only=True):
    sdk: Sdk
    """This says whose API the request is for. The end of `path` tells which protocol of that API."""
    base_url: str
    """This is the address that the program would have used, such as https://api.openai.com/v1."""
    path: str
    """This follows `base_url`, and is still percent-encoded, as `query` is."""
    method: str = "POST"
    query: str = ""
    headers: Mapping[str, str] = {}
    body: bytes = b""
    """This is not compressed."""
    metered: bool = True
    """If not, as with a subscription's login, the request is sent once, and nothing is held or recorded."""

    def __repr__(self) -> str:
        return f"Request({self.method} {self.path})"  # The headers hold a key.

    @property
    def url(self) -> str:
        root, _, own_query = self.base_url.partition("?")
        query = "&".join(filter(None, (own_query, self.query)))
        return root.rstrip("/") + self.path + (f"?{query}" if query else "")

    @property
    def key(self) -> str | None:
        given = (value for name, value in self.headers.items() if name.lower() in _KEY_HEADERS)
        return next(given, "").rpartition(" ")[2] or None

    def credentials(self) -> list[str]:
        """Return the credentials in the headers and the address."""
        parts = urlsplit(self.url)
        given = [*self.headers.items(), *parse_qsl(parts.query), ("key", parts.password or "")]
        found = (value.rpartition(" ")[2] for name, value in given if _KEY_NAME.search(name))
        return [key for key in found if len(key) >= _SHORTEST_KEY]

    def without_keys(self, text: str) -> str:
        """Mask this request's keys, which the program may have had from anywhere, in a provider's words."""
        for key in self.credentials():
            text = text.replace(key, MASK)
        return text


class Response(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    """The names are in lower case."""
    body: bytes = b""
    chunks: AsyncGenerator[bytes, None] | None = None
    """If this is set, it gives the body. Whoever gets it must close it, which ends the upstream request."""
    error: BaseException | None = None
    """This is the error that the response reports, if the relay wrote the response and no provider did."""


Transport = Callable[[Request], AbstractAsyncContextManager[Response]]
"""A transport sends one request, and gives a response with `chunks` that are not compressed."""


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that a relay passes on, with their names in lower case."""
    return {lower: value for name, value in headers.items() if (lower := name.lower()) not in _NOT_PASSED_ON}
