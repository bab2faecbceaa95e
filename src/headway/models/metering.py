"""This module meters one request of a governed client: it reserves, settles and records its cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from headway.core.failures import Failure
from headway.core.spec import ModelEntry, Price
from headway.models import billing, bodies, spend, stop_reasons, truncation, worst_cases
from headway.models.prices import Tariff, listed_tariff
from headway.models.providers import Sdk
from headway.models.replies import Reply, is_stream
from headway.models.request import ModelError, Usage
from headway.policies.calls import announce_call, record_call
from headway.policies.classify import classify
from headway.policies.stage import current_store, off_the_loop, stage_to_charge
from headway.runtime.clock import active_clock

_REPLY_TOKENS = ModelEntry().max_tokens
_WRITING_PATHS = ("/completions", "/responses", "/messages")
_PRICED_PATHS = (*_WRITING_PATHS, "/embeddings")
_FREE_PATHS = ("/count_tokens", "/input_tokens", "/moderations")


class Meter:
    def __init__(self, sdk: Sdk, base_url: str, price: Price | None, options: Any, *, repeat: bool) -> None:
        self.context = stage_to_charge()
        self.extra_json: dict[str, Any] = {}
        """These fields must be added to the request, so that it cannot cost more than was reserved."""
        self._path = str(options.url).partition("?")[0]
        sent = options.json_data if isinstance(options.json_data, Mapping) else {}
        self._body = {**sent, **(options.extra_json or {})}
        self._model = None if self._path.endswith(_FREE_PATHS) else self._body.get("model")
        self._name = f"{sdk}/{self._model}"
        self._sdk, self._base_url, self._price = sdk, base_url, price
        self._repeat = repeat
        is_capped = self._model is not None and self.context is not None and self.context.is_capped
        self._store = current_store() if is_capped else None
        """The store is needed only under a spend cap, and is None otherwise."""
        self._hold: spend.Hold | None = None
        self._charge: float | None = None
        self._started_at = 0.0
        self._closed = False

    @property
    def needs_price_list(self) -> bool:
        return self.context is not None and self._model is not None and self._price is None

    @property
    def counts_tokens(self) -> bool:
        return self._model is not None and self._path.endswith(_PRICED_PATHS)

    def hold(self) -> bool:
        """Reserve the worst case. Return False if calls in flight block it, and raise if a cap refuses."""
        if self._store is None or self.context is None:
            return True
        tariff = self._tariff()
        if tariff is None or not self.counts_tokens:
            raise spend.unpriced(f"{self._model} at {self._path}")
        writes = self._path.endswith(_WRITING_PATHS)
        if writes and worst_cases.reply_limit(self._body) is None:
            field = bodies.reply_limit_field("chat", str(self._model), self._base_url)
            self.extra_json = {
                "max_output_tokens" if self._path.endswith("/responses") else field: _REPLY_TOKENS
            }
        worst_case = worst_cases.worst_case({**self._body, **self.extra_json}, tariff, writes=writes)
        self._hold = spend.hold(self._store, self.context, worst_case)
        return self._hold is not None

    async def hold_async(self) -> bool:
        return self._store is None or await off_the_loop(self._store, self.hold, undo=self._release_unused)

    def _release_unused(self, _: object) -> None:
        self._charge = 0.0
        self.settle()

    def settle(self) -> None:
        """Once the request has ended, exchange its hold for its cost. At any other time it does nothing."""
        if self._hold is not None and self._charge is not None:
            held, self._hold = self._hold, None
            spend.settle(held, self._charge)

    async def settle_async(self) -> None:
        if self._hold is not None and self._charge is not None:
            await off_the_loop(self._store, self.settle)

    def start(self) -> None:
        self._started_at = active_clock.get().wall()
        if self._model is not None:
            announce_call(self._name, self._started_at, repeat=self._repeat)

    def read(self, headers: Mapping[str, str], parts: Iterable[str | bytes], *, shown: bool = False) -> None:
        """Record a reply. Raise if it holds an error, or if our own limit or the server cut it short.

        With `shown`, the SDK has already raised any error in it to its caller.
        """
        reply, usage = Reply(headers), Usage()
        try:
            for part in parts:
                reply.feed(part)
        except ModelError as error:
            self._close(usage, False, classify(error))
            if shown:
                return
            raise
        try:
            if self.context is not None:
                usage.count(reply.tokens, self._tariff() if self.counts_tokens else None)
            if self.extra_json and reply.stop in stop_reasons.CUT_SHORT:
                raise spend.SpendRefused(
                    f"The reply was cut short at {_REPLY_TOKENS} tokens, the limit under a spend cap "
                    f"for a call that sets none. Pass {next(iter(self.extra_json))}."
                )
            # A caller who turned on Anthropic's resumption continues such a reply itself.
            if reply.stop in stop_reasons.SERVER_FAULTS and not self._body.get("resumption"):
                stop_reasons.require_finished(reply.stop)
            truncation.check_token_count(self._body, reply.tokens, from_ollama=reply.from_ollama)
        except (ModelError, spend.SpendRefused) as error:
            self._close(usage, False, classify(error))
            raise
        self._close(usage, True, None)

    def read_whole(self, response: Any) -> None:
        """Check a complete response, since the SDKs return a 200 that is not JSON as a plain string."""
        is_whole = self.counts_tokens and not is_stream(response.headers)
        self.read(response.headers, [response.content] if is_whole else [])

    def read_stream(self, response: Any, received: bytes) -> None:
        import httpx2

        headers = {"content-type": response.headers.get("content-type", "")}
        replayed = httpx2.Response(200, headers=headers, content=received, request=response.request)
        events = httpx2.EventSource(replayed, None)
        parts = (event.data for event in events) if is_stream(response.headers) else [received]
        self.read(response.headers, parts, shown=True)

    def fail(self, error: BaseException) -> None:
        failure = classify(error) if isinstance(error, Exception) else None
        is_free = failure is not None and billing.is_unbilled(error, failure)
        self._close(Usage(at_most=0.0 if is_free else None), False, failure)

    def _close(self, usage: Usage, served: bool, failure: Failure | None) -> None:
        if self._closed or self.context is None:
            return
        self._closed = True
        if self._hold is not None:
            self._charge = usage.charge(self._hold.amount)
        call = usage.as_record(self._name, self._started_at, served, failure, repeat=self._repeat)
        record_call(
            call if self._model is not None else replace(call, model=None, tool=f"{self._sdk} {self._path}")
        )

    def _tariff(self) -> Tariff | None:
        return (
            Tariff(self._price) if self._price else listed_tariff(str(self._model), self._sdk, self._base_url)
        )
