"""This module lets the relay read a request to Bedrock or Vertex, which name the model in the address."""

from __future__ import annotations

import re
from urllib.parse import unquote

from msgspec.structs import replace

from headway.models.relay.json_body import JsonBody
from headway.models.relay.messages import Request
from headway.models.spend import SpendRefused
from headway.models.worst_cases import reply_limit

_COUNTS_TOKENS = re.compile(r"/count-tokens(:rawPredict)?$")
_NAMES_A_MODEL = re.compile(r"/models?/([^/]+)(?:/invoke|:rawPredict|:streamRawPredict)$")


class _Signed(SpendRefused):
    status_code = 402
    """This marks the request as one that was not billed."""


def as_plain_api(request: Request) -> Request:
    """Return the request as Anthropic's own API would have got it. Any other is returned as it is."""
    if request.sdk == "anthropic" and _COUNTS_TOKENS.search(request.path):
        return replace(request, path="/v1/messages/count_tokens")
    if request.sdk != "anthropic" or (named := _NAMES_A_MODEL.search(request.path)) is None:
        return request
    body = JsonBody.read(request.body).edited({"model": unquote(named[1]), "anthropic_version": None})
    headers = {"anthropic-version": "2023-06-01", **request.headers}
    return replace(request, path="/v1/messages", headers=headers, body=body.data)


def body_to_send(built: bytes, plain: Request, edited: Request) -> bytes:
    """Return the body that the SDK `built`, with the changes that the relay made to `plain`."""
    if edited.body == plain.body:
        return built
    is_signed = plain.headers.get("authorization", "").startswith("AWS4-")
    if plain.body is built and not is_signed:
        return edited.body
    limit = reply_limit(JsonBody.read(edited.body))
    if limit == reply_limit(JsonBody.read(plain.body)):
        return built
    if is_signed:
        raise _Signed(
            f"The spend cap leaves this call {limit:,} tokens for its reply, and a signed request cannot be "
            "changed, so it was not made. Give it a max_tokens of at most that, or raise the cap."
        )
    return JsonBody.read(built).edited({"max_tokens": limit}).data
