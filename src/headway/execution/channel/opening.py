"""Gives an attempt its channel for as long as it runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from headway.core.spec import Call, Prompt
from headway.core.status import Role
from headway.execution.channel.endpoint import Endpoint
from headway.execution.scope import Scope


async def with_channel(scope: Scope, work: Callable[[Scope], Awaitable[None]]) -> None:
    job, action = scope.job, scope.job.stage.action
    if job.attempt.role is not Role.MAIN or isinstance(action, Prompt):
        return await work(scope)
    endpoint = scope.endpoint = Endpoint(job)
    job.context.channel = endpoint.token
    try:
        if isinstance(action, Call) and (scope.in_process or job.stage.isolation == "task"):
            return await work(scope)
        from headway.execution.channel.listener import listener_of

        with listener_of(endpoint.loop) as listener:
            job.context.channel += listener.name
            await work(scope)
    finally:
        try:
            if endpoint.has_running_steps and not scope.abandoned:
                scope.outcome.confirmed_dead &= await endpoint.steps_have_ended(job.run.grace)
        finally:
            endpoint.close()
