"""The JSON of a request in each API, and the most tokens that it could be billed for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from headway.core.failures import FailureKind
from headway.core.spec import ModelEntry
from headway.models import schemas, spend
from headway.models.endpoints import Endpoint
from headway.models.prices import Tariff, Tokens
from headway.models.question import ModelError, Question, text_of

Body = dict[str, Any]
_REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_LOCAL_LIMITS = ("n_predict", "num_predict", "max_new_tokens")
_REPLY_COUNTS = ("n", "best_of", "candidate_count")
_DEARER = {"service_tier": "priority", "speed": "fast"}
_CHARS_PER_TOKEN = 4
# Providers describe tools and formats to the model in words of their own, and bill for those.
_HIDDEN_PROMPT_TOKENS = 600
_IMAGE_TOKENS = 40_000
_UNSEEN_TOKENS = 200_000
_UNSEEN_KEYS = ("previous_response_id", "conversation", "web_search_options", "mcp_servers")


def body_of(entry: ModelEntry, model: str, endpoint: Endpoint, question: Question) -> Body:
    """A field that `params` sets to null is left out."""
    if endpoint.sdk == "anthropic":
        body = _messages_body(entry, endpoint, question)
    else:
        body = _chat_body(entry, endpoint, question)
    heeded = ("max_tokens",) if endpoint.sdk == "anthropic" else ("max_tokens", "max_completion_tokens")
    if all(entry.params.get(key) is None for key in heeded):
        body[reply_limit_field(model, endpoint.url)] = _room_for_reply(entry, question)
    params = {key: value for key, value in entry.params.items() if key != "output_config" or key not in body}
    body = {"model": model, "stream": True, **body, **params}
    return {key: value for key, value in body.items() if value is not None}


def _chat_body(entry: ModelEntry, endpoint: Endpoint, question: Question) -> Body:
    body: Body = {"stream_options": {"include_usage": True}} if entry.params.get("stream", True) else {}
    schema = question.schema
    if schema is not None:
        if "response_format" in entry.params or (_is_openai(endpoint.url) and schema.get("type") != "object"):
            question = schemas.asked_in_words(question)
        else:
            described = {"name": "answer", "schema": schema, "strict": schemas.is_strict(schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": described}
    return {"messages": question.messages, **body}


def _messages_body(entry: ModelEntry, endpoint: Endpoint, question: Question) -> Body:
    body: Body = {}
    if question.schema is not None:
        config = entry.params.get("output_config", {})
        schema = None if config is None else _anthropic_schema(question.schema)
        if schema is not None:
            body["output_config"] = {"format": {"type": "json_schema", "schema": schema}, **config}
        # Servers that imitate this API, Ollama among them, accept the field and ignore it.
        if schema is None or urlsplit(endpoint.url).hostname != "api.anthropic.com":
            question = schemas.asked_in_words(question)
    system = [message["content"] for message in question.system]
    if system:
        body["system"] = system[0] if len(system) == 1 else "\n\n".join(map(text_of, system))
    return {"messages": question.turns, **body}


def _anthropic_schema(schema: schemas.Schema) -> schemas.Schema | None:
    from anthropic import transform_schema

    try:
        return transform_schema(schema) if schemas.names_every_field(schema) else None
    except (ValueError, TypeError):
        return None


def reply_limit_field(model: str, url: str) -> str:
    """OpenAI's reasoning models refuse `max_tokens`, and Ollama ignores `max_completion_tokens`."""
    is_reasoning = re.match(r"o\d|gpt-[5-9]", model)
    return "max_completion_tokens" if is_reasoning or _is_openai(url) else "max_tokens"


def _is_openai(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(("api.openai.com", ".openai.azure.com"))


def _room_for_reply(entry: ModelEntry, question: Question) -> int:
    refuse_if_too_long(entry, question)
    if entry.context_tokens is None:
        return entry.max_tokens
    return min(entry.max_tokens, entry.context_tokens - likely_tokens(question))


def refuse_if_too_long(entry: ModelEntry, question: Question) -> None:
    """Some servers drop the start of a prompt that does not fit, and answer what is left."""
    if entry.context_tokens is not None and (tokens := likely_tokens(question)) >= entry.context_tokens:
        message = (
            f"The prompt is about {tokens:,} tokens and its context_tokens is {entry.context_tokens:,}, "
            "so it was not sent."
        )
        raise ModelError.of_kind(FailureKind.CONTEXT_LENGTH, message, harmless=True)


def likely_tokens(question: Question) -> int:
    return likely_tokens_in("".join(text_of(message.get("content")) for message in question.messages))


def likely_tokens_in(text: str) -> int:
    plain = len(text.encode("ascii", "ignore"))
    return plain // _CHARS_PER_TOKEN + len(text) - plain


def reply_limit(body: Mapping[str, Any]) -> int | None:
    return _largest(body, _REPLY_LIMITS)


def _largest(body: Mapping[str, Any], keys: tuple[str, ...]) -> int | None:
    """Servers read "500" as a number, and -1 as no limit, so only a plain count bounds anything."""
    given = {key: body[key] for key in keys if isinstance(body.get(key), int | float | str)}
    for key, value in given.items():
        if not re.fullmatch(r"[0-9]+(\.0)?", str(value)):
            raise spend.unbounded(f"{key} is {value!r}", "Make it a positive whole number.")
    return max((int(float(value)) for value in given.values()), default=None)


def worst_case(body: Mapping[str, Any], tariff: Tariff, *, writes: bool = True) -> float:
    """The most that a request could cost. Raises `SpendRefused` if nothing bounds that."""
    if not tariff.cost(Tokens(1000, 1000)):
        return 0.0
    for key, value in _DEARER.items():
        if tariff.price is None and body.get(key) == value:
            raise spend.unpriced(f"{body.get('model')} with {key}: {value}")
    if writes and not reply_limit(body):
        raise spend.unbounded("The reply has no limit", "Give max_tokens a positive number, not null.")
    return tariff.cost(most_tokens(body))


def most_tokens(body: Mapping[str, Any]) -> Tokens:
    """No token is shorter than a byte, so the size of what is sent bounds the prompt."""
    sent = sum(_weight(value) for value in body.values() if not isinstance(value, int | float))
    if any(key in body for key in ("tools", "response_format", "output_config", "text")):
        sent += _HIDDEN_PROMPT_TOKENS
    if any(body.get(key) for key in _UNSEEN_KEYS):
        sent += _UNSEEN_TOKENS
    # A prediction that the model rejects is billed as output, on top of the reply.
    predicted = _weight(body["prediction"]) if body.get("prediction") else 0
    each = (_largest(body, _REPLY_LIMITS + _LOCAL_LIMITS) or 0) + predicted
    return Tokens(sent, each * (_largest(body, _REPLY_COUNTS) or 1))


def _weight(value: object) -> int:
    if isinstance(value, dict):
        if value.get("type") in ("image", "image_url", "input_image"):
            return _IMAGE_TOKENS
        if value.get("type") in ("file", "input_file", "document"):
            return _UNSEEN_TOKENS
        return sum(len(key) + _weight(inner) for key, inner in value.items())
    if isinstance(value, list | tuple):
        return sum(map(_weight, value))
    return len(
        value.encode(errors="replace") if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str)
    )
