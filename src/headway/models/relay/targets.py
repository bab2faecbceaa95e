"""This module works out where a program's request may go: its own address, and then its fallback entries."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256

from msgspec import Struct, field

from headway.core.errors import PermanentError, UsageError
from headway.core.spec import ModelEntry, Price
from headway.models.callers import CallContext
from headway.models.endpoints import Endpoint, endpoint_of, identity_of, origin_of
from headway.models.prices import Tariff, listed_tariff, tariff_of
from headway.models.providers import PROVIDERS, Sdk, split_model
from headway.models.relay.json_body import BadRequest
from headway.runtime.clock import active_clock

_LONGEST_NAME = 2048


class Destination(Struct, frozen=True):
    """This is all that the choice of targets depends on."""

    sdk: Sdk
    base_url: str
    model: str
    key: str | None
    minute: float = field(default_factory=lambda: active_clock.get().wall() // 60)
    """Some prices change with the time of day."""

    def __post_init__(self) -> None:
        if not self.model.isprintable() or len(self.model) > _LONGEST_NAME:
            raise BadRequest("The request's model must be a name. Nothing was sent.")

    def __repr__(self) -> str:
        return f"Destination({self.model})"


class Target(Struct, frozen=True):
    entry: ModelEntry
    identity: str
    tariff: Tariff | None
    endpoint: Endpoint | None = None
    """This is None for the program's own address."""
    is_same_provider: bool = True


def targets_of(
    asked: Destination,
    models: Sequence[ModelEntry],
    chain: Sequence[ModelEntry],
    price: Price | None,
    context: CallContext,
) -> list[Target]:
    """Return the program's own target, and then those that it may fall back to."""
    entries = [entry for entry in models or chain if entry.model]
    named = [entry for entry in entries if split_model(entry.model or "")[1] == asked.model]
    others = {id(entry): _target_of(entry, asked, context) for entry in entries if models or named}
    here = [entry for entry in named if (other := others[id(entry)]) and other.is_same_provider]
    own = _own_target(asked, here, named, price, context)
    rest = entries if models else entries[entries.index((here or named)[0]) :] if named else []
    fallbacks = filter(None, (others[id(entry)] for entry in rest))
    return [own, *(each for each in fallbacks if not _is_repeat(each, asked, here))]


def _target_of(entry: ModelEntry, asked: Destination, context: CallContext) -> Target | None:
    """Return None for an entry that lacks its key or address, as one that is meant for other machines."""
    with suppress(PermanentError, UsageError):
        endpoint = endpoint_of(entry, context.environment)
        is_same_provider = origin_of(endpoint.url) == origin_of(asked.base_url)
        tariff = tariff_of(entry, endpoint.url, context.store)
        return Target(entry, identity_of(entry, endpoint.url), tariff, endpoint, is_same_provider)
    return None


def _is_repeat(target: Target, asked: Destination, here: list[ModelEntry]) -> bool:
    """Tell whether an entry is the program's own model and address, without a key of its own to try."""
    assert target.endpoint is not None
    is_there = target.endpoint.url.removesuffix("/v1") == asked.base_url.removesuffix("/v1")
    has_other_key = target.entry.api_key_env is not None and target.endpoint.key != asked.key
    return target.entry in here and is_there and not has_other_key


def _own_target(
    asked: Destination,
    here: list[ModelEntry],
    named: list[ModelEntry],
    price: Price | None,
    context: CallContext,
) -> Target:
    """An entry for the same model at the same server lends its name, `price`, `rate` and `timeout`."""
    origin = origin_of(asked.base_url)
    provider = next((name for name, each in PROVIDERS.items() if origin_of(each.url) == origin), asked.sdk)
    like = here[0] if here else ModelEntry(model=f"{provider}/{asked.model}")
    is_its_key = like.api_key_env and context.environment.get(like.api_key_env, "").strip() == asked.key
    entry = ModelEntry(
        model=like.model,
        api_key_env=like.api_key_env if is_its_key else None,
        timeout=like.timeout,
        rate=like.rate,
    )
    url = asked.base_url.removesuffix("/v1") if asked.sdk == "anthropic" else asked.base_url
    identity = identity_of(entry, url)
    usual_keys = map(context.environment.get, split_model(like.model or "")[0].key_variables)
    if not is_its_key and origin == origin_of(PROVIDERS[provider].url) and asked.key not in usual_keys:
        # One key's quota says nothing of another's.
        identity += f" with key {sha256((asked.key or '').encode(errors='replace')).hexdigest()[:6]}"
    # An entry with no address of its own speaks of the provider's model, wherever the program finds that.
    same = (each.price for each in named if not each.base_url and each.model == like.model)
    if price := price or like.price or next(filter(None, same), None):
        return Target(entry, identity, Tariff(price))
    given = next((Tariff(each.price) for each in named if each.price), None)
    return Target(entry, identity, listed_tariff(asked.model, asked.sdk, url, context.store) or given)
