"""This module builds the JSON body of a request for each API, and checks that its prompt fits."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlsplit

from headway.core.failures import FailureKind
from headway.core.spec import ModelEntry
from headway.models import media, schemas
from headway.models.endpoints import Endpoint
from headway.models.providers import Api, apis_of
from headway.models.request import Message, ModelError, ModelRequest, text_of

Body = dict[str, Any]
_CHARS_PER_TOKEN = 4
_REASONING_MODEL = re.compile(r"o\d|gpt-[5-9]")
_MERGED = ("output_config", "text")
"""These fields of `params` are merged with a schema."""


def body_of(entry: ModelEntry, model: str, endpoint: Endpoint, request: ModelRequest) -> Body:
    """Build the body of a request. A field that `params` sets to null is left out."""
    api = apis_of(entry)[0]
    body = _WRITERS[api](entry, endpoint, _with_files_for(entry, api, request))
    field = reply_limit_field(api, model, endpoint.url)
    limit_fields = ("max_tokens", "max_completion_tokens") if api == "chat" else (field,)
    if all(entry.params.get(key) is None for key in limit_fields):
        room = entry.context_tokens - likely_tokens(request) if entry.context_tokens else entry.max_tokens
        body[field] = min(entry.max_tokens, room)
    params = {key: value for key, value in entry.params.items() if key not in _MERGED or key not in body}
    body = {"model": model, "stream": True, **body, **params}
    return {key: value for key, value in body.items() if value is not None}


def _with_files_for(entry: ModelEntry, api: Api, request: ModelRequest) -> ModelRequest:
    provider = (entry.model or "").partition("/")[0]
    if provider == "ollama":
        media.refuse_pdfs(request.messages)
    return ModelRequest(
        media.in_form_of(provider if provider == "gemini" else api, request.messages), request.schema
    )


def _chat_body(entry: ModelEntry, endpoint: Endpoint, request: ModelRequest) -> Body:
    body: Body = {"stream_options": {"include_usage": True}} if entry.params.get("stream", True) else {}
    schema = request.schema
    if schema is not None:
        if "response_format" in entry.params or (_is_openai(endpoint.url) and schema.get("type") != "object"):
            request = schemas.with_schema_in_prompt(request)
        else:
            body["response_format"] = {"type": "json_schema", "json_schema": _described(schema)}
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


def _responses_body(entry: ModelEntry, endpoint: Endpoint, request: ModelRequest) -> Body:
    body: Body = {"store": False}  # Unlike Chat Completions, this API keeps a request unless told not to.
    if (schema := request.schema) is not None:
        text = entry.params.get("text", {})
        if text is None or "format" in text or (_is_openai(endpoint.url) and schema.get("type") != "object"):
            request = schemas.with_schema_in_prompt(request)
        else:
            body["text"] = {"format": {"type": "json_schema", **_described(schema)}, **text}
    return {"input": list(map(_as_input, request.messages)), **body}


def _as_input(message: Message) -> Message:
    """Give the text parts of a message the names that they have in the Responses API."""
    if not isinstance(parts := message["content"], list):
        return message
    kind = "output_text" if message["role"] == "assistant" else "input_text"
    renamed = [part | {"type": kind} if part.get("type") == "text" else part for part in parts]
    return message | {"content": renamed}


def _described(schema: schemas.Schema) -> Body:
    return {"name": "answer", "schema": schema, "strict": schemas.is_strict(schema)}


_WRITERS = {"chat": _chat_body, "responses": _responses_body, "messages": _messages_body}


def reply_limit_field(api: Api, model: str, url: str) -> str:
    """Return the name of the field that limits the reply's length."""
    if api != "chat":
        return "max_output_tokens" if api == "responses" else "max_tokens"
    # OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`.
    return "max_completion_tokens" if _REASONING_MODEL.match(model) or _is_openai(url) else "max_tokens"


def longest_reply(model: str) -> int:
    """Return the limit for a request that needs one and has none. Most models of its kind accept it."""
    return 100_000 if _REASONING_MODEL.match(model) else 16_384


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
