"""`headway.govern` gives an official SDK's client Headway's retries, time limits and spend caps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from itertools import count
from math import inf
from typing import Any, TypeVar

from msgspec import Struct

from headway.core.errors import DeadlineExceeded, UsageError
from headway.core.quantities import Duration
from headway.core.spec import Price, RetryPolicy
from headway.models import loading, prices, response_hooks, waiting
from headway.models.chain_options import read_chain
from headway.models.metering import Meter
from headway.models.providers import Sdk
from headway.policies.calls import claim_recording
from headway.policies.deadline import cut_off_in_time, remaining
from headway.policies.retry import retry
from headway.runtime.clock import active_clock

_Client = TypeVar("_Client")
_DEFAULT = RetryPolicy()
_WAIT_FOR_OTHERS = 0.02
_NOT_PICKLED = ("_client", "_otel", "_lazy_tracer")


class _Settings(Struct, frozen=True):
    sdk: Sdk
    retry: dict[str, Any]
    """These are the options for `headway.retry`."""
    price: Price | None


def govern(
    client: _Client,
    *,
    attempts: int = _DEFAULT.attempts,
    base: Duration = _DEFAULT.base,
    cap: Duration = _DEFAULT.cap,
    within: Duration | None = None,
    price: Mapping[str, float] | None = None,
) -> _Client:
    """Return a copy of an OpenAI or Anthropic client, sync or async, to use in its place.

    `price` is `{"input": ..., "output": ...}` in USD per million tokens, for a model that is not listed.
    """
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    if not packages & {"openai", "anthropic"} or not hasattr(client, "with_options"):
        raise UsageError(
            "govern takes a client such as openai.OpenAI() or anthropic.AsyncAnthropic(), "
            f"not {type(client).__name__}. Around other calls, use @headway.retry."
        )
    settings = _Settings(
        "openai" if "openai" in packages else "anthropic",
        {"attempts": attempts, "base": base, "cap": cap, "within": within},
        None if price is None else read_chain({"model": "openai/any", "price": dict(price)})[0].price,
    )
    governed: _Client = _governed_copy(client, settings)
    return governed


def _governed_copy(original: Any, settings: _Settings, **options: Any) -> Any:
    """Copy a client and replace its `request` method, through which every call of either SDK goes."""
    client = type(original).copy(original, **{**options, "max_retries": 0})
    is_async = iscoroutinefunction(type(client).request)
    response_hooks.install(client._client, is_async)
    send = _send_async if is_async else _send
    retried, once = retry(**settings.retry)(send), retry(attempts=1, within=settings.retry["within"])(send)

    def request(cast_to: Any, options: Any, **how: Any) -> Any:
        if settings.sdk == "anthropic":
            options = _prepared(options)
        call = _Call(
            client, settings, partial(type(client).request, client, cast_to, **how), options, count()
        )
        return (retried if _can_send_again(options) else once)(call)

    client.request = request
    client.copy = client.with_options = partial(_governed_copy, client, settings)
    client.__reduce_ex__ = lambda _protocol: (_rebuilt, (type(client), _picklable_state(client), settings))
    return client


def _prepared(options: Any) -> Any:
    """Resolve the iterators and omitted fields that Anthropic's SDK leaves in a body until it sends it.
    Otherwise the body would be priced by the wrong size, and a retry would find its iterators used up."""
    from anthropic import _utils

    prepare = getattr(_utils, "prepare_request_data", None)  # Earlier releases have done it by now.
    if prepare is None or not isinstance(options.json_data, Mapping):
        return options
    return options.model_copy(update={"json_data": prepare(options.json_data, location="body")})


def _picklable_state(client: Any) -> dict[str, Any]:
    """Return a client's attributes without its connections, so that it can be pickled for a worker."""
    is_plain = type(client).__name__.removeprefix("Async") in ("OpenAI", "Anthropic")
    if not is_plain or not type(client._client).__name__.endswith("HttpxClientWrapper"):
        raise TypeError(f"cannot pickle a {type(client).__name__} client with a transport of its own")
    return {
        name: value for name, value in vars(type(client).copy(client)).items() if name not in _NOT_PICKLED
    }


def _rebuilt(kind: Any, state: dict[str, Any], settings: _Settings) -> Any:
    client = kind(api_key="replaced")
    vars(client).update(state)
    return _governed_copy(client, settings)


class _Call(Struct, frozen=True):
    client: Any
    settings: _Settings
    request: Callable[[Any], Any]
    options: Any
    tries: Iterator[int]

    def meter(self) -> Meter:
        claim_recording()
        url = str(self.client.base_url)
        return Meter(self.settings.sdk, url, self.settings.price, self.options, repeat=next(self.tries) > 0)

    def send(self, meter: Meter) -> Any:
        changes: dict[str, Any] = {"max_retries": 0} if self.options.max_retries else {}
        if meter.extra_json:
            changes["extra_json"] = {**(self.options.extra_json or {}), **meter.extra_json}
        if (left := remaining()) < inf:
            # Each SDK exports the class of its own HTTP library, which is httpx for openai 2.
            timeout = import_module(self.settings.sdk).Timeout
            is_given = isinstance(self.options.timeout, int | float | timeout | None)
            own = timeout(self.options.timeout if is_given else self.client.timeout).as_dict()
            changes["timeout"] = timeout(**{step: min(limit or inf, left) for step, limit in own.items()})
        return self.request(self.options.model_copy(update=changes) if changes else self.options)


def _send(call: _Call) -> Any:
    meter = call.meter()
    while not meter.hold():
        _refuse_if_late()
        active_clock.get().sleep(_WAIT_FOR_OTHERS)
    try:
        with response_hooks.metered(meter):
            return call.send(meter)
    finally:
        meter.settle()


async def _send_async(call: _Call) -> Any:
    meter = call.meter()
    if meter.needs_price_list:
        await loading.first_in_thread("prices", prices.load_list)
    since = active_clock.get().steady()
    while not await meter.hold_async():
        _refuse_if_late()
        await waiting.pause(since, remaining(), soonest=_WAIT_FOR_OTHERS)
    try:
        with response_hooks.metered(meter):
            async with cut_off_in_time():
                return await call.send(meter)
    finally:
        await meter.settle_async()


_send.__qualname__ = _send.__name__ = _send_async.__qualname__ = _send_async.__name__ = "The governed client"


def _refuse_if_late() -> None:
    if not remaining():
        raise DeadlineExceeded("The deadline passed while the call waited for room under a spend cap.")


def _can_send_again(options: Any) -> bool:
    """Tell whether a request can be retried. An upload from a pipe or a generator can be read only once."""
    files = options.files or ()
    parts = [part for _, part in (files.items() if isinstance(files, Mapping) else files)]
    sources = [part[1] if isinstance(part, tuple) else part for part in parts]
    return isinstance(options.content, bytes | None) and all(
        isinstance(source, bytes | str) or (hasattr(source, "seekable") and source.seekable())
        for source in sources
    )
