"""This module works out, from a request's JSON, the most that it could be billed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from headway.models import spend
from headway.models.media import PDF, pages_in
from headway.models.price_list import STANDARD
from headway.models.prices import Tariff, Tokens, tier_in
from headway.models.provider_work import largest, most_searches, refuse_unbounded

REPLY_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MARKS = {"cache_write_1h_mtok": b'"1h"', "input_audio_mtok": b'audio"'}
_LOCAL_LIMITS = ("n_predict", "num_predict", "max_new_tokens")
_REPLY_COUNTS = ("n", "best_of", "candidate_count")
# Providers describe tools and formats to the model in words of their own, and bill for those.
_HIDDEN_PROMPT_TOKENS = 600
_IMAGE_TOKENS = 40_000
_IMAGE_PARTS = ("image", "image_url", "input_image")
_PAGE_TOKENS = 12_000
"""Providers bill a PDF's page as its text and an image of it."""
_UNSEEN_TOKENS = 200_000
_UNSEEN_KEYS = ("previous_response_id", "conversation", "thread")
_MOST_PAGE_COUNTS = 1024

_page_counts: dict[int, int | None] = {}
"""This is keyed by a hash, since `lru_cache` would keep the files themselves in memory."""


def reply_limit(body: Mapping[str, Any]) -> int | None:
    return largest(body, REPLY_LIMITS)


def worst_case(
    body: Mapping[str, Any], tariff: Tariff, *, writes: bool = True, prompt_tokens: int | None = None
) -> float:
    """Return the most that a request could cost. Raise `SpendRefused` if nothing bounds that.

    `prompt_tokens` is a closer bound than the request's size gives, as for the next turn of a conversation.
    """
    sent = most_prompt_tokens(body) if prompt_tokens is None else prompt_tokens
    is_free = not tariff.cost(Tokens(1000, 1000))
    if is_free and tariff.price is not None:
        return 0.0
    refuse_unbounded(body, sent)
    tier = tier_in(body) or STANDARD
    if tariff.price is None and tier not in tariff.listing.tiers and tier != "flex":
        raise spend.unpriced(f"{body.get('model')} in the {tier} tier")
    if writes and not is_free and not reply_limit(body):
        raise spend.unbounded("The reply has no limit", "Give max_tokens a positive number, not null.")
    # A prediction that the model rejects is billed as output, on top of the reply.
    predicted = max_tokens_in(body["prediction"]) if body.get("prediction") else 0
    each = (largest(body, REPLY_LIMITS + _LOCAL_LIMITS) or 0) + predicted
    searches = most_searches(body)
    sent += searches * (sent + _UNSEEN_TOKENS)  # After each search, the prompt is read again.
    most = Tokens(sent, each * (largest(body, _REPLY_COUNTS) or 1), searches=searches, tier=tier)
    return max(map(tariff.cost, _ways_to_be_billed(most, body, tariff)))


def most_prompt_tokens(body: Mapping[str, Any]) -> int:
    """Bound a prompt's tokens by its size, since no token is shorter than a byte."""
    sent = sum(max_tokens_in(value) for value in body.values() if not isinstance(value, (int, float)))
    if any(key in body for key in ("tools", "response_format", "output_config", "text")):
        sent += _HIDDEN_PROMPT_TOKENS
    if any(body.get(key) for key in _UNSEEN_KEYS):
        sent += _UNSEEN_TOKENS
    return sent


def max_tokens_in(value: object) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode(errors="replace"))
    if isinstance(value, dict):
        if value.get("type") in (*_IMAGE_PARTS, "file", "input_file", "document"):
            return _max_tokens_in_file(value)
        return sum(len(key) + max_tokens_in(inner) for key, inner in value.items())
    if isinstance(value, (list, tuple)):
        return sum(map(max_tokens_in, value))
    return len(msgspec.json.encode(value, enc_hook=str))


def marks_of_dearer_tokens(tariff: Tariff) -> list[bytes]:
    """If a request's JSON has none of these, only the size of its messages affects the worst case."""
    return [mark for unit, mark in _MARKS.items() if unit in tariff.listing.tiers.get(STANDARD, {})]


def _max_tokens_in_file(part: Mapping[str, Any]) -> int:
    """Bound a part that holds an image or a document, in the form of any API."""
    inner = part.get("source") or part.get(part["type"])
    fields = inner if isinstance(inner, dict) else part
    if fields.get("type") in ("text", "content"):
        return max_tokens_in(fields)
    content = str(fields.get("data") or fields.get("file_data") or fields.get("url") or "")
    if fields.get("media_type") == PDF or content.startswith(f"data:{PDF};"):
        if (key := hash(content)) not in _page_counts:  # A conversation sends its files with every turn.
            if len(_page_counts) >= _MOST_PAGE_COUNTS:
                _page_counts.clear()
            _page_counts[key] = pages_in(content.rpartition(",")[2])
        return (_page_counts.get(key) or 0) * _PAGE_TOKENS or _UNSEEN_TOKENS
    return _IMAGE_TOKENS if part["type"] in _IMAGE_PARTS else _UNSEEN_TOKENS


def _ways_to_be_billed(most: Tokens, body: Mapping[str, Any], tariff: Tariff) -> Iterator[Tokens]:
    """Yield the tokens as each kind that they could be billed as. OpenAI writes to its cache unasked."""
    if "audio" in str(body.get("modalities")):
        most = replace(most, audio_output=most.output)
    yield most
    yield replace(most, cache_write=most.input)
    units = tariff.listing.tiers.get(STANDARD, {})
    if "cache_write_1h_mtok" in units and any(
        "1h" in str(part.get("cache_control")) for part in _parts([body])
    ):
        yield replace(most, cache_write=most.input, cache_write_1h=most.input)
    if "input_audio_mtok" in units and any(
        "input_audio" in part or "audio" in part for part in _parts([body])
    ):
        yield replace(most, audio_input=most.input)


def _parts(items: list[Any]) -> Iterator[Mapping[str, Any]]:
    """Yield a request, and each of its tools, messages and blocks."""
    for item in items:
        if isinstance(item, dict):
            yield item
            for key in ("system", "tools", "messages", "input", "content"):
                if isinstance(inner := item.get(key), list):
                    yield from _parts(inner)
