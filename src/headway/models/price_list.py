"""This module copies a model's prices out of genai-prices as plain data, which the store keeps.

Importing genai-prices takes longer, and more memory, than the rest of the gateway, so a home does it once
for each model.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from datetime import UTC, datetime, time
from functools import cache, lru_cache
from hashlib import sha256
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headway.runtime.clock import active_clock

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

    from headway.store import Store

Rates = dict[str, tuple[tuple[int, float], ...]]
"""This maps a unit, such as `input_mtok`, to its prices, each after the prompt size that it starts above."""
TIER_FIELDS = ("speed", "service_tier")
"""These fields of a request, and of its usage, choose other rates."""
STANDARD = ""

_KIND = "price"
_PERIOD_SECONDS = 900  # Listed prices change only at midnight, or at the half hours of off-peak times.
_KEPT_SECONDS = 30 * 86400


class Listing(Struct, frozen=True):
    provider: str
    tiers: dict[str, Rates] = {}
    """This holds the `STANDARD` rates and those of each tier. It is empty for a model that is not listed."""


def listing_of(model: str, provider: str, url: str | None, store: Store | None) -> Listing:
    """Look a model up at the provider that `url` belongs to, or at `provider` for an unknown URL."""
    return _listing(model, provider, url, store, active_clock.get().wall() // _PERIOD_SECONDS)


@lru_cache(maxsize=1024)
def _listing(model: str, provider: str, url: str | None, store: Store | None, period: float) -> Listing:
    now = period * _PERIOD_SECONDS
    if store is None or _has_own_prices():
        return _look_up(model, provider, url, now)[0]
    key = sha256(repr((_list_version(), model, provider, url)).encode()).hexdigest()
    if (stored := store.shared.get(_KIND, key, Listing)) is not None:
        return stored
    listing, changes_at = _look_up(model, provider, url, now)
    expires_at = min(changes_at, now + _KEPT_SECONDS)
    return store.shared.update(_KIND, key, Listing, lambda _: (listing, listing), expires_at=expires_at)


def _has_own_prices() -> bool:
    """Tell whether the program has given genai-prices another list than the one that it came with."""
    if "genai_prices" not in sys.modules:
        return False
    from genai_prices.data import providers
    from genai_prices.data_snapshot import get_snapshot

    return get_snapshot().providers is not providers


@cache
def _list_version() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def _look_up(name: str, provider_id: str, url: str | None, now: float) -> tuple[Listing, float]:
    """Return the listing that holds at `now`, and the time at which it may change."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    if url:
        with suppress(LookupError):
            provider_id = snapshot.find_provider(None, None, url).id
    try:
        provider, model = snapshot.find_provider_model(name, None, provider_id, None)
    except LookupError:
        return Listing(provider_id), inf
    moment = datetime.fromtimestamp(now, UTC)
    tiers = {STANDARD: _rates(model.get_prices(moment))}
    # A provider that only resells a model does not offer its maker's tiers.
    if any(model is own for own in provider.models):
        for variant in model.price_variants or ():
            if variant.constraint is None or variant.constraint.active(moment):
                for tier in filter(None, map(variant.when.get, TIER_FIELDS)):
                    tiers[tier] = _rates(model.get_prices(moment, variant.when))
    return Listing(provider_id, tiers), _next_change(model, now)


def _rates(prices: ModelPrice) -> Rates:
    def steps(price: Any) -> tuple[tuple[int, float], ...]:
        above = ((tier.start, float(tier.price)) for tier in getattr(price, "tiers", ()))
        return ((-1, float(getattr(price, "base", price))), *above)

    return {unit: steps(price) for unit, price in vars(prices).items() if price is not None}


def _next_change(model: ModelInfo, now: float) -> float:
    from genai_prices.types import StartDateConstraint

    conditions: list[Any] = [*(model.prices if isinstance(model.prices, list) else ())]
    changes = (
        datetime.combine(constraint.start_date, time(), UTC).timestamp()
        if isinstance(constraint, StartDateConstraint)
        else now + _PERIOD_SECONDS
        for condition in (*conditions, *(model.price_variants or ()))
        if (constraint := condition.constraint) is not None
    )
    return min((at for at in changes if at > now), default=inf)
