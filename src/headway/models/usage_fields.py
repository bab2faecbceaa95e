"""This module reads what a provider says that a call used."""

from __future__ import annotations

from headway.models.prices import Tokens


def tokens_in(usage: object) -> Tokens | None:
    """Read the token counts from the `usage` field of either API or either agent CLI."""
    if not isinstance(usage, dict):
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or usage
    # Anthropic counts cached tokens beside the input, and the others within it.
    read, written = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
    sent = _count(usage, "prompt_tokens", "input_tokens") + read + written
    # Gemini leaves its thinking out of the completion, and bills it.
    received = max(_count(usage, "completion_tokens", "output_tokens"), _count(usage, "total_tokens") - sent)
    if not sent and not received:
        return None
    read = read or _count(details, "cached_tokens", "cached_input_tokens")
    written = written or _count(details, "cache_write_tokens", "cache_write_input_tokens")
    return Tokens(sent, received, read, written, _count(usage.get("server_tool_use"), "web_search_requests"))


def _count(holder: object, *names: str) -> int:
    if isinstance(holder, dict):
        for name in names:
            if isinstance(number := holder.get(name), int | float) and number > 0:
                return int(number)
    return 0
