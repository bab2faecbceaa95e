"""This module passes on a request that no protocol reads, such as a list of models, a file or an image."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.failures import Failure
from headway.core.spec import ModelEntry
from headway.models import spend
from headway.models.callers import CallContext, until
from headway.models.endpoints import identity_of
from headway.models.relay.exchange import Exchange, HttpError
from headway.models.relay.messages import Request, Response, Transport
from headway.models.relay.outlet import Outlet
from headway.models.request import Usage
from headway.runtime.context import StageContext


class OtherPathCaller:
    """Its request is retried until the reply begins. The reply has no limit on its size, and is not kept."""

    def __init__(
        self, request: Request, context: CallContext, transport: Transport, outlet: Outlet, *, is_free: bool
    ) -> None:
        self.entry = ModelEntry()
        self.identity = identity_of(ModelEntry(model=request.sdk), request.base_url)
        self.providers_error: Response | None = None
        self._request, self._context, self._transport, self._outlet = request, context, transport, outlet
        self._is_free = is_free

    def hold(self, stage_context: StageContext) -> spend.Hold | None:
        if not self._is_free:
            cause = f"The price of a request to {self._request.path} is not known"
            raise spend.unbounded(cause, "Make it in a stage that is under no cap.")
        return spend.Hold("", 0.0, ())

    async def call(self, usage: Usage, ends_at: float) -> Response:
        self._exchange = Exchange(self._transport, self._request, usage)
        usage.tool = f"{self._request.sdk} {self._request.path}"
        async with until(ends_at), self._transport(self._request) as response:
            await self._exchange.body_of(response)
            usage.is_final = True
            return await pass_on(response, self._outlet, self._context)

    def explain(self, error: Exception, failure: Failure, usage: Usage) -> Failure:
        self.providers_error = error.response if isinstance(error, HttpError) else None
        return replace(self._exchange.explain(error, failure), exhausted=usage.is_final)


async def pass_on(response: Response, outlet: Outlet, context: CallContext) -> Response:
    assert response.chunks is not None
    outlet.claim(response, response)
    async for chunk in response.chunks:
        context.supervisor.progress()
        outlet.write(chunk)
        await outlet.drain()
    return Response(200, {})
