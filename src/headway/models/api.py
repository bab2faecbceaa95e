"""This module writes a prompt as one request to a model's API, and reads the text of its reply."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from headway.core.failures import Failure, FailureKind
from headway.core.spec import ModelEntry
from headway.models import bodies, spend, truncation, worst_cases
from headway.models.callers import CallContext, until
from headway.models.endpoints import endpoint_of, identity_of
from headway.models.prices import tariff_of
from headway.models.providers import PROVIDERS, apis_of, split_model
from headway.models.relay import upstream
from headway.models.relay.exchange import Exchange
from headway.models.relay.json_body import raw_json
from headway.models.relay.paths import PROTOCOLS
from headway.models.relay.protocols.reply import Reply
from headway.models.request import ModelRequest, Usage
from headway.runtime.context import StageContext


class ApiCaller:
    def __init__(self, entry: ModelEntry, request: ModelRequest, context: CallContext) -> None:
        provider, model = split_model(entry.model or "")
        self.entry = entry
        self._context = context
        self._is_ollama = provider is PROVIDERS["ollama"]
        self._api = apis_of(entry)[0]
        self._endpoint = endpoint_of(entry, context.environment)
        self._body = bodies.body_of(entry, model, self._endpoint, request)
        tariff = tariff_of(entry, self._endpoint.url, context.store)
        self._tariff = tariff and tariff.for_request(self._body)
        self._events_seen = 0
        self.identity = identity_of(entry, self._endpoint.url)

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        if self._tariff is None:
            raise spend.unpriced(self.entry.model or "")
        return spend.hold(
            self._context.store, stage_context, worst_cases.worst_case(self._body, self._tariff)
        )

    async def call(self, usage: Usage, ends_at: float) -> str:
        transport = partial(upstream.send, self._context.environment)
        request = self._endpoint.request(self._api, bytes(raw_json(self._body)))
        self._exchange = Exchange(transport, request, usage)
        ollama = truncation.OllamaContext(transport, request, self._body)
        async with until(ends_at):
            if self._is_ollama:
                usage.at_most = 0.0  # Nothing is billed if the entry fails before its real request.
                await ollama.check_before()
                usage.at_most = None
                self._context.supervisor.progress()
            reply = await self._exchange.read(PROTOCOLS[self._api], self._tariff, self._note_progress)
            reply.note_limit(self._body.get("max_output_tokens"))
            if reply.from_ollama or (self._is_ollama and self._api == "responses"):
                await ollama.check_after(reply.tokens)
        if not ollama.prompt_fits:
            from_ollama = self._is_ollama or reply.from_ollama
            truncation.check_token_count(self._body, reply.tokens, from_ollama=from_ollama)
        return reply.text()

    def _note_progress(self, reply: Reply) -> None:
        if reply.events != self._events_seen:
            self._events_seen = reply.events
            self._context.supervisor.progress()

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        failure = self._exchange.explain(error, failure)
        if self._endpoint.key is None and failure.kind is FailureKind.AUTH and self._exchange.head:
            advice = "No key was sent. Set the provider's key or, for a base_url, name one with api_key_env."
            return replace(failure, message=f"{failure.message.rstrip('. ')}. {advice}")
        return failure
