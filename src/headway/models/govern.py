"""`headway.govern` gives an official SDK's client Headway's retries, fallback, time limits and spend caps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from headway.core.errors import UsageError
from headway.core.quantities import Duration, parse_duration
from headway.core.spec import ModelEntry, RetryPolicy
from headway.models.chain_options import read_chain
from headway.models.governed.client import governed_copy
from headway.models.governed.relaying import Settings
from headway.policies.retry import retry

_Client = TypeVar("_Client")
_Entry = str | Mapping[str, Any] | ModelEntry
_DEFAULT = RetryPolicy()


def govern(
    client: _Client,
    *,
    models: Sequence[_Entry] | _Entry | None = None,
    live: bool | None = None,
    attempts: int = _DEFAULT.attempts,
    base: Duration = _DEFAULT.base,
    cap: Duration = _DEFAULT.cap,
    within: Duration | None = None,
    price: Mapping[str, float] | None = None,
) -> _Client:
    """Return a copy of an OpenAI or Anthropic client, sync or async, to use in its place.

    A request that fails goes on to `models`. Their streams are held until whole, unless `live` is true.
    `price` is `{"input": ..., "output": ...}` in USD per million tokens, for a model that is not listed.
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if not packages & {"openai", "anthropic"} or not hasattr(client, "with_options"):
        raise UsageError(
            "govern takes a client such as openai.OpenAI() or anthropic.AsyncAnthropic(), "
            f"not {type(client).__name__}. Around other calls, use @headway.retry."
        )
    retry(attempts=attempts, base=base, cap=cap, within=within)  # This checks the options.
    entries = () if models is None else read_chain(models)
    if any(entry.agent for entry in entries):
        raise UsageError("govern cannot fall back to an agent, which answers only a prompt. Name a model.")
    settings = Settings(
        sdk="openai" if "openai" in packages else "anthropic",
        policy=RetryPolicy(attempts, parse_duration(base), parse_duration(cap)),
        within=None if within is None else parse_duration(within),
        price=None if price is None else read_chain({"model": "openai/any", "price": dict(price)})[0].price,
        models=entries,
        live=live,
    )
    governed: _Client = governed_copy(client, settings)
    return governed
