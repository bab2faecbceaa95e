"""Puts an attempt's commands and workers behind the gateway."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from headway.core.events import Ended
from headway.core.spec import Prompt
from headway.execution.environment import environment_of, runner_environment
from headway.execution.scope import Scope
from headway.execution.timekeeper import Ending
from headway.models.gateway.session import Session
from headway.runtime.context import Fallback
from headway.runtime.supervisor import CommandRequest, CommandResult, Supervisor

if TYPE_CHECKING:
    from headway.models.relay.relay import Relay


@asynccontextmanager
async def behind_gateway(scope: Scope) -> AsyncIterator[None]:
    """Relays the requests of the processes that start within the block, and reports what was refused."""
    job = scope.job
    own = () if isinstance(job.stage.action, Prompt) else job.stage.models
    job.context.fallback = Fallback(own, job.program.spec.models, live=job.stage.gateway == "live")
    session = scope.gateway = Session(scope.job.context, partial(_relay_for, scope))
    try:
        try:
            yield
        finally:
            await session.close()
            scope.outcome.warning = session.warning or scope.outcome.warning
    except Ending as ending:
        if ending.ended is Ended.FAILED and ending.failure is not None:
            scope.outcome.warning = None
            raise Ending(Ended.FAILED, session.amend(ending.failure)) from None
        raise


class _Progress(Supervisor):
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    async def run(self, request: CommandRequest) -> CommandResult:
        raise AssertionError("A program's request never falls back to an agent.")

    def progress(self) -> None:
        self._scope.note_progress()


def _relay_for(scope: Scope) -> Relay:
    from headway.models.callers import CallContext
    from headway.models.relay.relay import Relay

    job, env = scope.job, environment_of(scope.job)
    proxies = scope.upstreams_of(job.stage.action).proxies()
    context = CallContext(
        store=job.store,
        stage_context=job.context,
        environment=proxies | runner_environment(job).variables | env.own,
        supervisor=_Progress(scope),
        policy=job.stage.request_retry or job.stage.retry,
        is_cut_off=lambda: scope.cut is Ended.TIMED_OUT,
        time_for_retries=lambda: job.context.remaining,
    )
    fallback = job.context.fallback
    is_quota_the_users = job.program.spec.retry_quota is not None and job.stage.request_retry is None
    return Relay(
        context,
        models=fallback.models,
        chain=fallback.chain,
        live=fallback.live,
        earns_retries=not is_quota_the_users,
    )
