"""This module relays the requests that a program wrote itself, for the gateway and for `govern`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from headway.core.errors import AllModelsFailed, DeadlineExceeded
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.quantities import format_size
from headway.core.spec import ModelEntry, Price
from headway.core.state import CallRecord
from headway.models import loading, waiting
from headway.models.attempt import ChainAttempt
from headway.models.callers import CallContext
from headway.models.failure_memory import FailureMemory
from headway.models.relay import fallback, upstream
from headway.models.relay.client_timeouts import HangUps, with_timeouts_of
from headway.models.relay.errors import error_response, status_of
from headway.models.relay.json_body import BadRequest, JsonBody
from headway.models.relay.messages import MAX_BODY_BYTES, Request, Response, Transport
from headway.models.relay.other_paths import OtherPathCaller, pass_on
from headway.models.relay.outlet import Outlet
from headway.models.relay.paths import Route, route_of
from headway.models.relay.program_caller import ProgramCaller, ProgramRequest
from headway.models.relay.repeats import RepeatMemory
from headway.models.relay.replaying import may_replay, replayed_or
from headway.models.relay.targets import Destination, Target, targets_of
from headway.policies.call_replay import CallReplay
from headway.policies.classify import classify
from headway.policies.deadline import cut_off_in_time, remaining
from headway.policies.layers import Layer, draw_retry
from headway.policies.stage import off_the_loop
from headway.runtime.context import active_stage

KEEP_ALIVE_SECONDS = 5.0
_MOST_DESTINATIONS = 256
_ANSWERS_PER_RETRY = 5
_Caller = ProgramCaller | OtherPathCaller


class Relay:
    """A relay serves one attempt, on one event loop.

    Any request may fall back to `models`. Without those, a request for a model in `chain` may fall back to
    the rest of it. `price` and `transport` apply to the program's own address, and never to an entry.
    With `raises`, a stream raises a late error that is not the provider's, and sends no event for it.
    With `earns_retries`, answers earn retries, so that rare errors in many calls leave the run its quota.
    """

    def __init__(
        self,
        context: CallContext,
        *,
        models: Sequence[ModelEntry] = (),
        chain: Sequence[ModelEntry] = (),
        price: Price | None = None,
        live: bool = False,
        keep_alive: float | None = KEEP_ALIVE_SECONDS,
        transport: Transport | None = None,
        raises: bool = False,
        earns_retries: bool = False,
    ) -> None:
        self.refusal: Failure | None = None
        """This is the last refusal by a spend cap that the program was given."""
        self.gave_up: Failure | None = None
        """This is the last failure that the relay gave up retrying."""
        self.cost_usd = 0.0
        """This is the known cost of its requests so far."""
        self.environment = context.environment
        self._context = context
        self._models, self._chain, self._price = models, chain, price
        self._is_live, self._keep_alive, self._raises = live, keep_alive, raises
        self._entries_transport: Transport = partial(upstream.send, context.environment)
        self._transport = transport or self._entries_transport
        self._targets: dict[Destination, list[Target]] = {}
        self._repeats, self._hang_ups = RepeatMemory(), HangUps()
        self._earns_retries, self._unspent_answers = earns_retries, 0

    async def send(self, request: Request) -> Response:
        """Return the response for the program. To hang up, cancel this or close the response's `chunks`."""
        token = active_stage.set(self._context.stage_context)
        try:
            return self._repeats.error_for(request) or await self._route(request)
        except BadRequest as error:
            return error_response(request.sdk, 400, str(error), error)
        finally:
            active_stage.reset(token)

    async def _route(self, request: Request) -> Response:
        if self._transport is self._entries_transport or self._models:
            await loading.load_http_client()
        route = route_of(request.method, request.path)
        if not request.metered:
            outlet = Outlet(None, None)
            return await outlet.response_of(self._pass_unmetered(request, outlet))
        if route.protocol is None:
            outlet = Outlet(None, None, raises=self._raises)
            other = OtherPathCaller(request, self._context, self._transport, outlet, is_free=route.is_free)
            return await outlet.response_of(self._answer(request, [other]))
        if len(request.body) > MAX_BODY_BYTES:
            message = f"The request is over {format_size(MAX_BODY_BYTES)}. Nothing was sent."
            return error_response(request.sdk, 413, message, BadRequest(message))
        body = JsonBody.read(request.body)
        is_stream = body.get("stream") is True
        events = Outlet(route.protocol, self._keep_alive, raises=self._raises) if is_stream else None
        asked = ProgramRequest(request, route, body, self._context, events if self._is_live else None)
        answer = partial(self._answer, request, await self._callers_for(asked), is_stream=is_stream)
        if may_replay(asked):
            work = replayed_or(answer, asked, raises=self._raises, on_kept_error=self._note_last_error)
        else:
            work = answer()
        return await (work if events is None else events.response_of(work))

    async def _callers_for(self, asked: ProgramRequest) -> list[_Caller]:
        own, *others = await self._targets_for(asked.request, asked.route, asked.body)
        transports = [self._transport, self._entries_transport]
        if self._keep_alive is not None and asked.body.get("stream") is True:
            transports = [with_timeouts_of(asked.request, each) for each in transports]
        to_own, to_entries = transports
        callers: list[_Caller] = [ProgramCaller(asked, own, to_own)]
        if asked.route.can_fall_back:
            callers += (
                ProgramCaller(asked, target, to_entries)
                for target in others
                if fallback.can_serve(target, asked.route, asked.body)
            )
        return callers

    async def _targets_for(self, request: Request, route: Route, body: JsonBody) -> list[Target]:
        base_url = request.url.partition("?")[0].rstrip("/").removesuffix(route.suffix)
        # Azure names the model in the address.
        model = body.get("model") or base_url.partition("/deployments/")[2] or "default"
        if not isinstance(model, str):
            raise BadRequest("The request's model must be a name. Nothing was sent.")
        asked = Destination(request.sdk, base_url, model, request.key)
        if asked not in self._targets:
            if len(self._targets) >= _MOST_DESTINATIONS:
                self._targets.clear()
            entries = self._models, self._chain
            find = partial(targets_of, asked, *entries, self._price, self._context)
            self._targets[asked] = await loading.first_in_thread((request.sdk, base_url, model), find)
        return self._targets[asked]

    async def _answer(
        self,
        request: Request,
        callers: list[_Caller],
        replay: CallReplay | None = None,
        *,
        is_stream: bool = False,
    ) -> Response:
        """Ask the callers in passes, until one answers or the retries are used up."""
        context, layer = replace(self._context, replay=replay), Layer(self._draw_retry)
        memory, calls = FailureMemory(context.store, None), list[CallRecord]()
        memory.slow = self._hang_ups.take(request)
        try:
            async with cut_off_in_time():
                while remaining():
                    attempt: ChainAttempt[Response] = ChainAttempt(
                        callers, context, memory, calls, for_program=True, streams=is_stream
                    )
                    try:
                        response = await attempt.run()
                        self._unspent_answers += 1
                        return response
                    except AllModelsFailed as failed:
                        policy = replace(context.policy, attempts=1) if attempt.is_over else context.policy
                        wait = await off_the_loop(context.store, partial(layer.failed, failed, policy))
                        if wait is None:
                            return self._last_error(request, callers[0], failed)
                    await waiting.sleep(wait)
            raise DeadlineExceeded("The deadline had passed, so the model was not asked.")
        except asyncio.CancelledError:
            stalled = [
                each.identity for each in callers if isinstance(each, ProgramCaller) and each.has_stalled
            ]
            if stalled and len(callers) > 1:
                self._hang_ups.remember(
                    request, [*(each for each in memory.slow if each not in stalled), *stalled]
                )
            raise
        except DeadlineExceeded as late:
            return error_response(request.sdk, 504, str(late), late)
        finally:
            self.cost_usd += sum(call.cost_usd or 0.0 for call in calls)

    def _draw_retry(self) -> bool:
        if not self._earns_retries or self._unspent_answers < _ANSWERS_PER_RETRY:
            return draw_retry()
        self._unspent_answers -= _ANSWERS_PER_RETRY
        return True

    def _last_error(self, request: Request, own: _Caller, failed: AllModelsFailed) -> Response:
        """Give the program its own provider's error if there is one, since that is the one that it knows."""
        failure = classify(failed)
        refusals = [error for _, error in failed.errors if classify(error).kind is FailureKind.SPEND]
        if refusals and (failure.kind is FailureKind.SPEND or refusals[0] is failed.errors[0][1]):
            self.refusal = replace(classify(refusals[0]), message=failure.message)
            return error_response(request.sdk, 402, failure.message, refusals[0])
        if (original := own.providers_error) is not None:
            response = replace(original, headers={**original.headers, "x-should-retry": "false"})
            if (
                self._raises
                and original.status < 300
                and "event-stream" not in original.headers.get("content-type", "")
            ):
                response = replace(response, error=failed.errors[0][1])  # An SDK would take it for an answer.
        else:
            error = failed.errors[0][1] if len(failed.errors) == 1 else failed
            response = error_response(request.sdk, status_of(failure), failure.message, error)
        passed_over = fallback.passed_over(self._models, failed, request, self._context.environment)
        message = ".\n".join(line.rstrip(".") for line in (failure.message, *passed_over))
        self._note_last_error(request, response, replace(failure, message=message))
        return response

    def _note_last_error(self, request: Request, response: Response, failure: Failure) -> None:
        if failure.failure_class is FailureClass.TRANSIENT or failure.kind is FailureKind.QUOTA:
            self.gave_up = failure
            self._repeats.remember(request, response)

    async def _pass_unmetered(self, request: Request, outlet: Outlet) -> Response:
        try:
            async with self._transport(request) as response:
                return await pass_on(response, outlet, self._context)
        except Exception as error:
            message = request.without_keys(classify(error).message)
            failed = error_response(request.sdk, 502, message, error)
            return replace(failed, headers={"content-type": "application/json"})  # The client may retry.
