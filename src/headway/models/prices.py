"""This module prices a call, by the entry's own price or else by the list inside genai-prices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from headway.core.spec import ModelEntry, Price
from headway.models.price_list import STANDARD, TIER_FIELDS, Listing, listing_of
from headway.models.providers import split_model

if TYPE_CHECKING:
    from headway.store import Store

_MILLION = 1_000_000
_SEARCHES_USD = 10.0
"""OpenAI and Anthropic both charge this for a thousand searches. It applies where no fee is listed."""
_ORDINARY_TIERS = ("auto", "default", "standard", "standard_only")
_TOKEN_UNITS = frozenset({"input_mtok", "output_mtok", "requests_kcount"})


class Tokens(Struct, frozen=True):
    input: int
    """This counts the whole prompt, including its cached and audio parts."""
    output: int
    cache_read: int = 0
    cache_write: int = 0
    searches: int = 0
    """This counts the provider's web searches, each of which is charged."""
    cache_write_1h: int = 0
    """This is the part of `cache_write` that is kept for an hour."""
    audio_input: int = 0
    audio_output: int = 0
    tier: str | None = None
    """This is the tier that served the call, if the reply names one."""
    stated_cost: float | None = None
    """This is what the provider says that it charged, in USD."""
    parts: tuple[tuple[str | None, Tokens], ...] = ()
    """If the provider ran several models or passes, this has the model and tokens of each."""


class Tariff(Struct, frozen=True):
    """A tariff charges a model by its own `price`, or else by its `listing`."""

    price: Price | None = None
    listing: Listing = Listing("")
    tier: str = STANDARD
    """This is the tier that the request asked for. The one that the reply names overrules it."""

    def for_request(self, body: Mapping[str, Any]) -> Tariff:
        tier = tier_in(body)
        return replace(self, tier=tier) if tier else self

    def cost(self, tokens: Tokens) -> float:
        """Return the cost of tokens that one pass of this model used."""
        if self.price is not None:
            for_tokens = tokens.input * self.price.input + tokens.output * self.price.output
            return for_tokens / _MILLION + tokens.searches * _SEARCHES_USD / 1000
        tiers = self.listing.tiers
        rates = tiers.get(self.tier if tokens.tier is None else tokens.tier, tiers[STANDARD])
        sent = max(tokens.input, tokens.cache_read + tokens.cache_write)

        def rate(unit: str, otherwise: float) -> float:
            for start, price in reversed(rates.get(unit, ())):
                if sent > start:
                    return price
            return otherwise

        # Each kind of token is counted within a wider kind, so it adds only the difference in price.
        plain, written = rate("input_mtok", 0.0), rate("output_mtok", 0.0)
        cached = rate("cache_write_mtok", plain)
        for_tokens = (
            sent * plain
            + tokens.output * written
            + tokens.cache_read * (rate("cache_read_mtok", plain) - plain)
            + tokens.cache_write * (cached - plain)
            + tokens.cache_write_1h * (rate("cache_write_1h_mtok", cached) - cached)
            + tokens.audio_input * (rate("input_audio_mtok", plain) - plain)
            + tokens.audio_output * (rate("output_audio_mtok", written) - written)
        )
        fees = tokens.searches * rate("web_searches_kcount", _SEARCHES_USD) + rate("requests_kcount", 0.0)
        return for_tokens / _MILLION + fees / 1000


def cost_of(tokens: Tokens, tariff: Tariff | None) -> float | None:
    """Return the cost of a call that reported these tokens, or None if a model's price is not known."""
    if tariff is None or (tariff.price is None and tokens.stated_cost is not None):
        return tokens.stated_cost
    if not tokens.parts:
        return max(tariff.cost(tokens), tokens.stated_cost or 0.0)
    total = tariff.cost(Tokens(0, 0, searches=tokens.searches))
    for model, used in tokens.parts:
        is_own = model is None or tariff.price is not None
        theirs = tariff if is_own else listed_tariff(str(model), tariff.listing.provider, None)
        if theirs is None:
            return None
        total += replace(theirs, tier=tariff.tier).cost(replace(used, tier=tokens.tier))
    return total


def tier_in(fields: Mapping[str, Any]) -> str | None:
    """Return the tier that a request or a usage names: `STANDARD` for an ordinary one, and None for none."""
    named = [fields[field] for field in TIER_FIELDS if fields.get(field)]
    return next((str(tier) for tier in named if tier not in _ORDINARY_TIERS), STANDARD if named else None)


def is_priced(entry: ModelEntry) -> bool:
    """Tell whether the entry's cost can be known, as a spend cap requires. An agent's is, as it runs."""
    return entry.agent is not None or tariff_of(entry, entry.base_url) is not None


def tariff_of(entry: ModelEntry, url: str | None, store: Store | None = None) -> Tariff | None:
    if entry.price is not None:
        return Tariff(entry.price)
    if entry.model is None:
        return None
    provider, name = split_model(entry.model)
    return listed_tariff(name, provider.price_list, url, store) if provider.price_list else None


def listed_tariff(model: str, price_list: str, url: str | None, store: Store | None = None) -> Tariff | None:
    """Return a model's listed tariff. The first call for a model is slow, unless `store` has seen it."""
    listing = listing_of(model, price_list, url, store)
    rates = listing.tiers.get(STANDARD)
    # A model with no rates at all is free, but one that is priced by the hour or the page is not.
    return (
        Tariff(listing=listing) if rates is not None and (not rates or rates.keys() & _TOKEN_UNITS) else None
    )
