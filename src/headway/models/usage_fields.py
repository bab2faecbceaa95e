"""This module reads what a provider says that a call used."""

from __future__ import annotations

from math import inf
from typing import Any

from headway.models.prices import Tokens, tier_in


def tokens_in(usage: object) -> Tokens | None:
    """Read the `usage` field of any API or agent CLI. Add a reply's own `service_tier` to it first."""
    if not isinstance(usage, dict):
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage
    # Anthropic counts cached tokens beside the input, and the others within it.
    read, written = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    sent = _count(usage, "prompt_tokens", "input_tokens") + read + written
    # Gemini leaves its thinking out of the completion, and bills it.
    received = max(_count(usage, "completion_tokens", "output_tokens"), _count(usage, "total_tokens") - sent)
    parts, stated_cost = _parts(usage.get("iterations")), _stated_cost(usage)
    if not (sent or received or parts or stated_cost):
        return None
    written = written or _count(details, "cache_write_tokens", "cache_write_input_tokens")
    return Tokens(
        sent,
        received,
        cache_read=read or _count(details, "cached_tokens", "cached_input_tokens"),
        cache_write=written,
        searches=_count(usage.get("server_tool_use"), "web_search_requests"),
        cache_write_1h=min(written, _count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")),
        audio_input=min(sent, _count(details, "audio_tokens")),
        audio_output=min(received, _count(usage.get("completion_tokens_details"), "audio_tokens")),
        # Anthropic's `service_tier` says nothing of the speed, which is what sets its price.
        tier=tier_in({"speed": usage.get("speed")} if usage.get("service_tier") == "standard" else usage),
        stated_cost=stated_cost,
        parts=parts,
    )


def _parts(iterations: object) -> tuple[tuple[str | None, Tokens], ...]:
    """Read Anthropic's passes if its totals leave some out, as for compaction, an advisor or a fallback."""
    passes = [each for each in iterations if isinstance(each, dict)] if isinstance(iterations, list) else []
    if all(each.get("type") == "message" for each in passes):
        return ()
    return tuple((each.get("model"), tokens) for each in passes if (tokens := tokens_in(each)))


def _stated_cost(usage: dict[str, Any]) -> float | None:
    """Read OpenRouter's or Perplexity's cost. A cost of 0 may only mean that a proxy knows no price."""
    cost = _amount(usage, "cost") or _amount(usage.get("cost"), "total_cost")
    if usage.get("is_byok"):  # The model's provider then bills the user's own key as well.
        cost += _amount(usage.get("cost_details"), "upstream_inference_cost")
    return cost or None


def _count(holder: object, *names: str) -> int:
    return int(_amount(holder, *names))


def _amount(holder: object, *names: str) -> float:
    if isinstance(holder, dict):
        for name in names:
            if isinstance(number := holder.get(name), (int, float)) and 0 < number < inf:
                return number
    return 0
