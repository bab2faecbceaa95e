"""The API's POST handlers. One that drives a run answers 202 once it has begun, and the run goes on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import asdict
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from headway.authoring.inputs import parse_input
from headway.core.breaker import BreakerRules
from headway.core.program import Program
from headway.core.state import Run
from headway.engines import dead_letters
from headway.policies.shared_breakers import SharedBreaker, list_breakers
from headway.service.dashboard.api import record_response
from headway.service.dashboard.parsing import Number, body_of, reference_in, refused_as, run_in, service_of
from headway.service.dashboard.rendering import json_response
from headway.store.letters import LetterStatus
from headway.views.records import RunRecord

_CANCEL_WAIT_SECONDS = 1.0
_Method = Callable[..., Coroutine[Any, Any, RunRecord]]
_By = Annotated[str, msgspec.Meta(min_length=1, max_length=100)]


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Start(_Body):
    pipeline: str
    input: dict[str, Any] = {}
    input_text: dict[str, str] = {}
    """These values are still text, as typed into a form or after `--input`."""
    key: str | None = None


class _Verdict(_Body):
    stage: str | None = None
    digest: str | None = None
    note: str = ""
    use: Literal["earlier", "new"] | None = None
    by: _By = "api"


class _Answer(_Body):
    name: str
    value: Any
    asking: Annotated[int, msgspec.Meta(ge=1, le=2**62)] | None = None
    by: _By = "api"


class _Retry(_Body):
    from_stage: str | None = None
    failed_items: bool = False
    repeat_effects: bool = False
    revision: Number | None = None


class _Reconciliation(_Body):
    stage: str
    happened: bool
    item: Number | None = None
    attempt: Number | None = None
    undone: bool = False
    output: str | None = None
    fresh_deadline: bool = False
    allow_timeout: bool = False


class _Named(_Body):
    name: str


async def start(request: Request) -> Response:
    service, body = service_of(request), await body_of(request, _Start)
    with refused_as(404):
        program = await service.catalog.current(service.catalog.named(body.pipeline))
    with refused_as(400):
        typed = parse_input(program.spec, [f"{name}={text}" for name, text in body.input_text.items()])
        run = partial(service.engine.run, program, body.input | typed, key=body.key)
        return await _launch(request, "started", run)


async def decide(request: Request, *, approved: bool) -> Response:
    service, body = service_of(request), await body_of(request, _Verdict)
    run = await run_in_threadpool(run_in, request)
    await service.engine.decide(run.run_id, approved=approved, **asdict(body), **_ways_on(request, run))
    return await run_in_threadpool(record_response, service.store, run)


async def answer(request: Request) -> Response:
    service, body = service_of(request), await body_of(request, _Answer)
    run = await run_in_threadpool(run_in, request)
    await service.engine.answer(run.run_id, **asdict(body), **_ways_on(request, run))
    return await run_in_threadpool(record_response, service.store, run)


async def cancel(request: Request) -> Response:
    service, _ = service_of(request), await body_of(request, _Body)
    run = await run_in_threadpool(run_in, request)
    if run.finished_at is None and not await run_in_threadpool(service.store.owners.is_owned, run):
        # With no owner, its cleanup and compensations run here.
        program = await _program(request, run, "cancel")
        ended = service.launcher.launch(lambda _: service.engine.cancel(run.run_id, program=program))
        for done in (await asyncio.wait([ended], timeout=_CANCEL_WAIT_SECONDS))[0]:
            done.result()
    else:
        await service.engine.cancel(run.run_id, wait=False)
    return await run_in_threadpool(record_response, service.store, run, 202)


async def resume(request: Request) -> Response:
    await body_of(request, _Body)
    run = await run_in_threadpool(run_in, request)
    return await _go_on(request, run, "resume", "resumed", service_of(request).engine.resume)


async def retry(request: Request) -> Response:
    body, run = await body_of(request, _Retry), await run_in_threadpool(run_in, request)
    return await _go_on(request, run, "retry", "retried", service_of(request).engine.retry, **asdict(body))


async def reconcile(request: Request) -> Response:
    body, run = await body_of(request, _Reconciliation), await run_in_threadpool(run_in, request)
    answer = asdict(body) | {"output": None if body.output is None else body.output.encode()}
    return await _go_on(request, run, "reconcile", "goes on", service_of(request).engine.reconcile, **answer)


async def retry_letter(request: Request) -> Response:
    service, body = service_of(request), await body_of(request, _Retry)
    run = await run_in_threadpool(_run_of_letter, request)
    retry = partial(dead_letters.retry, service.engine)
    return await _go_on(request, run, "dlq retry", "retried", retry, **asdict(body))


async def move_letter(request: Request, *, status: LetterStatus) -> Response:
    store, run = service_of(request).store, await run_in_threadpool(_run_of_letter, request)
    return json_response(await run_in_threadpool(dead_letters.move, store, run.run_id, status))


async def reset_breaker(request: Request) -> Response:
    store, name = service_of(request).store, (await body_of(request, _Named)).name
    if all(breaker.name != name for breaker in await run_in_threadpool(list_breakers, store)):
        raise HTTPException(404, f'There is no breaker "{name}". List them at /api/breakers.')
    await run_in_threadpool(SharedBreaker(store, name, BreakerRules()).reset)
    return json_response(await run_in_threadpool(list_breakers, store))


def _run_of_letter(request: Request) -> Run:
    store = service_of(request).store
    with refused_as(404):
        return store.runs.find(store.letters.find(reference_in(request)).run_id)


async def _program(request: Request, run: Run, command: str) -> Program:
    """Return the run's program, or refuse: the server runs only the pipelines that it was given."""
    catalog = service_of(request).catalog
    if (served := catalog.serving(run)) is None:
        raise HTTPException(
            403,
            f"This server was not given that run's pipeline. In a terminal: headway {command} {run.run_id}",
        )
    return await catalog.current(served)


def _ways_on(request: Request, run: Run) -> dict[str, Any]:
    """Return the options with which a verdict or an answer carries the run on here, if it is served."""
    service = service_of(request)
    if (served := service.catalog.serving(run)) is None:
        return {"program": Program(service.store.runs.spec(run))}

    async def carry_on(run: Run) -> None:
        await _go_on(request, run, "resume", "resumed", service.engine.resume)

    return {"program": served.program, "carry_on": carry_on}


async def _go_on(
    request: Request, run: Run, command: str, verb: str, method: _Method, **options: Any
) -> Response:
    program = await _program(request, run, command)
    return await _launch(request, verb, partial(method, run.run_id, program=program, **options))


async def _launch(request: Request, verb: str, method: _Method) -> Response:
    service = service_of(request)
    record = await asyncio.shield(service.launcher.launch(lambda watch: method(watch=watch), verb))
    return await run_in_threadpool(record_response, service.store, record.run_id, 202)
