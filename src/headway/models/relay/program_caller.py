"""This module sends a program's own request to one target, and judges the reply by what a program needs."""

from __future__ import annotations

import asyncio
import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from headway.core.failures import Failure, FailureClass, FailureKind
from headway.models import bodies, spend, stop_reasons, truncation
from headway.models.callers import CallContext, until
from headway.models.relay import fallback
from headway.models.relay.caps import MODEST_LIMIT, CappedRequest
from headway.models.relay.exchange import Exchange, HttpError
from headway.models.relay.json_body import JsonBody
from headway.models.relay.messages import Request, Response, Transport
from headway.models.relay.outlet import Outlet
from headway.models.relay.paths import Route
from headway.models.relay.protocols.chat import without_usage_event
from headway.models.relay.protocols.reply import Reply
from headway.models.relay.targets import Target
from headway.models.request import Usage
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext

_ABOUT_THE_REQUEST = (FailureKind.INVALID_REQUEST, FailureKind.CONTENT_POLICY)
_ABOUT_THE_CONTEXT = re.compile(rb"context.(length|window|size)|max_model_len", re.IGNORECASE)
_SHORTEST_STALL = 1.0
"""A client that hangs up within these seconds has changed its mind, and has not timed out."""
_refused_edits: set[tuple[str, str]] = set()
"""This holds the identity of a target and the name of a field, where the target refused our edit of it."""


class ProgramRequest(Struct, frozen=True):
    request: Request
    route: Route
    body: JsonBody
    context: CallContext
    live_outlet: Outlet | None
    """A stream is passed on through this as it comes. Without one, it is held until it is whole."""


class ProgramCaller:
    def __init__(self, asked: ProgramRequest, target: Target, transport: Transport) -> None:
        assert asked.route.protocol is not None
        self.entry, self.identity = target.entry, target.identity
        self.providers_error: Response | None = None
        """This is the provider's own account of the last failure, if the program can be given it."""
        self.has_stalled = False
        """Its last request was closed before the first token, after a long wait."""
        self._asked, self._target, self._transport = asked, target, transport
        self._protocol = asked.route.protocol
        self._body = asked.body
        if target.endpoint is not None:
            self._body = fallback.body_for(target.entry, target.endpoint, self._protocol.api, asked.body)
        self._capped: CappedRequest | None = None
        self._limit_over_context: int | None = None
        """The server has less room than this for the reply, so with a hold for as much it needs no limit."""
        self._hides_usage = False
        self._passed = 0
        """This counts the pieces of the reply that a live outlet has been given."""

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        if self._target.tariff is None:
            raise spend.unpriced(self.entry.model or "")
        if self._capped is None:
            limit_field = self._limit_field() if self._asked.route.writes else None
            self._capped = CappedRequest(self._body, self._target.tariff, self.identity, limit_field)
        return self._capped.hold(self._asked.context.store, stage_context)

    async def call(self, usage: Usage, ends_at: float) -> Response:
        self.providers_error, self.has_stalled, began = None, False, active_clock.get().steady()
        async with until(ends_at) as self._time_limit:
            while True:
                try:
                    reply = await self._send(edits := self._edits(), usage)
                    break
                except asyncio.CancelledError:
                    waited = active_clock.get().steady() - began
                    self.has_stalled = usage.first_token_at is None and waited >= _SHORTEST_STALL
                    raise
                except HttpError as error:
                    if not self._note_refused_edit(edits, error.response):
                        raise
        self._judge(reply, edits)
        if self._asked.live_outlet is not None:
            self._pass_on(self._asked.live_outlet)
        return replace(self._exchange.response, body=self._unpassed())

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        exchange, is_own = self._exchange, self._target.endpoint is None
        is_only_an_error = exchange.reply is not None and not exchange.reply.has_begun
        is_lasting = failure.failure_class is FailureClass.PERMANENT and exchange.reply is not None
        if isinstance(error, HttpError) or (is_lasting and is_only_an_error and not usage.tokens):
            self.providers_error = exchange.response
        # Another model would only hide from the program that its request is wrong.
        usage.is_final |= is_own and self.providers_error is not None and failure.kind in _ABOUT_THE_REQUEST
        return replace(exchange.explain(error, failure), exhausted=failure.exhausted or self._passed > 0)

    def _edits(self) -> dict[str, Any]:
        """Return our own changes: a limit under a cap, and a request for the usage of a stream."""
        edits: dict[str, Any] = {}
        if (capped := self._capped) is not None and (limit := capped.limit) is not None:
            is_too_high = not capped.own_limit and (self.identity, self._limit_field()) in _refused_edits
            if self._limit_over_context is None or limit < self._limit_over_context:
                edits = capped.changes(min(limit, MODEST_LIMIT) if is_too_high else limit)
        if self._protocol.api == "chat" and self._body.get("stream") is True:
            options = self._body.get("stream_options") or {}
            is_refused = (self.identity, "stream_options") in _refused_edits
            if isinstance(options, dict) and not options.get("include_usage") and not is_refused:
                edits["stream_options"] = options | {"include_usage": True}
        return edits

    def _note_refused_edit(self, edits: dict[str, Any], response: Response) -> bool:
        """Tell whether a server refused a field that the program did not send, so that we send it less."""
        if response.status not in (400, 422):
            return False
        for field, value in edits.items():
            can_be_less = not isinstance(value, int) or value > MODEST_LIMIT
            is_named = field.encode() in response.body or str(value).encode() in response.body
            if not is_named or self._body.get(field) is not None:
                continue
            if isinstance(value, int) and _ABOUT_THE_CONTEXT.search(response.body):
                self._limit_over_context = value
                return True
            if can_be_less:
                _refused_edits.add((self.identity, field))
                return self._edits() != edits
        return False

    async def _send(self, edits: dict[str, Any], usage: Usage) -> Reply:
        request, endpoint = self._asked.request, self._target.endpoint
        data = self._body.edited(edits).data
        if endpoint is not None:
            request = endpoint.request(self._protocol.api, data, fallback.shared_headers(request))
        elif edits:
            request = replace(request, body=data)
        self._hides_usage, self._usage = "stream_options" in edits, usage
        self._exchange = Exchange(self._transport, request, usage)
        tariff = self._target.tariff and self._target.tariff.for_request(self._body)
        try:
            return await self._exchange.read(self._protocol, tariff, self._on_bytes)
        finally:
            if (transcript := usage.transcript) is not None:
                transcript.request, transcript.reply = self._asked.request.body, self._shown(transcript.reply)

    def _on_bytes(self, reply: Reply) -> None:
        self._asked.context.supervisor.progress()
        # A failure before the first token can still be retried, and the ending is judged before it is sent.
        if self._asked.live_outlet and reply.is_stream and reply.has_begun and not reply.has_ended:
            self._pass_on(self._asked.live_outlet)
            if self.entry.timeout is None and self._time_limit.when() and not self._time_limit.expired():
                self._time_limit.reschedule(None)  # No later entry can use the time that was kept for it.

    def _pass_on(self, outlet: Outlet) -> None:
        assert self._exchange.head is not None
        if not outlet.claim(self, self._exchange.head):
            raise asyncio.CancelledError  # This request is a hedge that lost, or lost to one.
        self._usage.is_final = True
        outlet.write(self._unpassed())
        self._passed = len(self._exchange.received)

    def _unpassed(self) -> bytes:
        return self._shown(b"".join(self._exchange.received[self._passed :]))

    def _shown(self, data: bytes) -> bytes:
        is_stream = self._exchange.reply is not None and self._exchange.reply.is_stream
        return without_usage_event(data) if self._hides_usage and is_stream else data

    def _judge(self, reply: Reply, edits: dict[str, Any]) -> None:
        # A program that turned on Anthropic's resumption continues a broken reply itself.
        if not (reply.stop and self._body.get("resumption")):
            reply.require_answer()
        tokens = self._usage.tokens
        truncation.check_token_count(self._body, tokens, from_ollama=reply.from_ollama)
        if self._capped is None:
            return
        if tokens is not None:
            self._capped.prompt.remember(tokens, reply.id)
        reply.note_limit(edits.get("max_output_tokens"))
        if reply.stop in stop_reasons.CUT_SHORT:
            self._capped.refuse_if_limited(edits)

    def _limit_field(self) -> str:
        url = self._target.endpoint.url if self._target.endpoint else self._asked.request.base_url
        if self._asked.route.suffix == "/completions":
            return "max_tokens"
        return bodies.reply_limit_field(self._protocol.api, str(self._body.get("model")), url)
