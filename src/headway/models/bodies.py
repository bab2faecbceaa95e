"""This module builds the JSON body of a request for each API, and checks that its prompt fits."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit

from headway.core.failures import FailureKind
from headway.core.spec import ModelEntry
from headway.models import schemas
from headway.models.endpoints import Endpoint
from headway.models.request import ModelError, ModelRequest, text_of

Body = dict[str, Any]
_CHARS_PER_TOKEN = 4


def body_of(entry: ModelEntry, model: str, endpoint: Endpoint, request: ModelRequest) -> Body:
    """Build the body of a request. A field that `params` sets to null is left out."""
    if endpoint.sdk == "anthropic":
        body = _messages_body(entry, endpoint, request)
    else:
        body = _chat_body(entry, endpoint, request)
    limit_fields = ("max_tokens",) if endpoint.sdk == "anthropic" else ("max_tokens", "max_completion_tokens")
    if all(entry.params.get(key) is None for key in limit_fields):
        room = entry.context_tokens - likely_tokens(request) if entry.context_tokens else entry.max_tokens
        body[reply_limit_field(model, endpoint.url)] = min(entry.max_tokens, room)
    params = {key: value for key, value in entry.params.items() if key != "output_config" or key not in body}
    body = {"model": model, "stream": True, **body, **params}
    return {key: value for key, value in body.items() if value is not None}


def _chat_body(entry: ModelEntry, endpoint: Endpoint, request: ModelRequest) -> Body:
    body: Body = {"stream_options": {"include_usage": True}} if entry.params.get("stream", True) else {}
    schema = request.schema
    if schema is not None:
        if "response_format" in entry.params or (_is_openai(endpoint.url) and schema.get("type") != "object"):
            request = schemas.with_schema_in_prompt(request)
        else:
            described = {"name": "answer", "schema": schema, "strict": schemas.is_strict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
    return {"messages": request.messages, **body}


def _messages_body(entry: ModelEntry, endpoint: Endpoint, request: ModelRequest) -> Body:
    body: Body = {}
    if request.schema is not None:
        config = entry.params.get("output_config", {})
        schema = None if config is None else schemas.for_anthropic(request.schema)
        if schema is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}, **config}
        # Servers that imitate this API, Ollama among them, accept the field and ignore it.
        if schema is None or urlsplit(endpoint.url).hostname != "api.anthropic.com":
            request = schemas.with_schema_in_prompt(request)
    system = [message["content"] for message in request.system]
    if system and "system" in entry.params:
        message = "The system in its params would replace the system prompt. Keep one of the two."
        raise ModelError.of_kind(FailureKind.INVALID_REQUEST, message, harmless=True)
    if system:
        body["system"] = system[0] if len(system) == 1 else "\n\n".join(map(text_of, system))
    return {"messages": request.turns, **body}


def reply_limit_field(model: str, url: str) -> str:
    """Return the name of the field that limits the reply's length."""
    # OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`.
    is_reasoning = re.match(r"o\d|gpt-[5-9]", model)
    return "max_completion_tokens" if is_reasoning or _is_openai(url) else "max_tokens"


def _is_openai(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(("api.openai.com", ".openai.azure.com"))


def refuse_if_too_long(entry: ModelEntry, request: ModelRequest) -> None:
    """Raise if the prompt exceeds `context_tokens`, since some servers would silently drop its start."""
    if entry.context_tokens is not None and (tokens := likely_tokens(request)) >= entry.context_tokens:
        message = (
            f"The prompt is about {tokens:,} tokens and its context_tokens is {entry.context_tokens:,}, "
            "so it was not sent."
        )
        raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message, harmless=True)


def likely_tokens(request: ModelRequest) -> int:
    return likely_tokens_in("".join(text_of(message.get("content")) for message in request.messages))


def likely_tokens_in(text: str) -> int:
    plain = len(text.encode("ascii", "ignore"))
    return plain // _CHARS_PER_TOKEN + len(text) - plain
