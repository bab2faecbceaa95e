"""Builds the web application from its table of routes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from headway.core.errors import ArtifactError, HeadwayError, UsageError
from headway.service.dashboard import actions, api, budgets, events, metrics, pages, run_pages, versions
from headway.service.dashboard.guard import Guard
from headway.service.dashboard.rendering import compile_templates, error_response
from headway.service.unattended import Service
from headway.store.letters import LetterStatus

MAX_BODY_BYTES = 10**6
_STATUS_CODES = {UsageError: 409, ArtifactError: 500, HeadwayError: 503, ClientDisconnect: 400}


def _change(path: str, read_version: versions.VersionReader, handler: versions.Handler) -> Route:
    return Route(path, versions.if_unchanged(read_version, handler), methods=["POST"])


def _move_letter(verb: str, status: LetterStatus) -> Route:
    handler = partial(actions.move_letter, status=status)
    return _change(f"/api/dead-letters/{{id}}/{verb}", versions.current_letter, handler)


ROUTES = [
    Route("/", pages.home),
    Route("/pipelines", pages.pipelines),
    Route("/runs", pages.runs),
    Route("/runs/{id}", run_pages.run),
    Route("/runs/{id}/stages/{stage:path}", run_pages.stage),
    Route("/dead-letters", pages.letters),
    Route("/breakers", pages.breakers),
    Route("/budgets", budgets.budgets),
    Route("/events", events.stream),
    Route("/metrics", metrics.metrics),
    Route("/healthz", metrics.health),
    Route("/api/pipelines", api.pipelines),
    Route("/api/runs", api.runs),
    Route("/api/runs", actions.start, methods=["POST"]),
    Route("/api/runs/{id}", api.run),
    Route("/api/runs/{id}/logs", api.logs),
    Route("/api/runs/{id}/artifact", api.artifact),
    _change("/api/runs/{id}/approve", versions.current_review, partial(actions.decide, approved=True)),
    _change("/api/runs/{id}/reject", versions.current_review, partial(actions.decide, approved=False)),
    Route("/api/runs/{id}/answer", actions.answer, methods=["POST"]),
    _change("/api/runs/{id}/cancel", versions.current_run, actions.cancel),
    _change("/api/runs/{id}/resume", versions.current_run, actions.resume),
    _change("/api/runs/{id}/retry", versions.current_run, actions.retry),
    _change("/api/runs/{id}/reconcile", versions.current_doubt, actions.reconcile),
    Route("/api/dead-letters", api.letters),
    Route("/api/dead-letters/{id}", api.letter),
    _change("/api/dead-letters/{id}/retry", versions.current_letter, actions.retry_letter),
    _move_letter("investigate", LetterStatus.INVESTIGATING),
    _move_letter("resolve", LetterStatus.RESOLVED),
    _move_letter("discard", LetterStatus.DISCARDED),
    Route("/api/breakers", api.breakers),
    _change("/api/breakers/reset", versions.current_breaker, actions.reset_breaker),
    Route("/api/report", budgets.report),
    Route("/api/advice", budgets.advice),
    Mount("/static", StaticFiles(packages=[(__package__, "static")])),
]


def build_app(service: Service, token: str, hosts: Iterable[str]) -> ASGIApp:
    compile_templates()
    handlers = dict.fromkeys([HTTPException, *_STATUS_CODES], _on_error)
    app = Starlette(routes=ROUTES, exception_handlers=handlers, max_body_size=MAX_BODY_BYTES)
    app.state.service = service
    return Guard(app, token, hosts)


def _on_error(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        code = next(code for kind, code in _STATUS_CODES.items() if isinstance(error, kind))
        error = HTTPException(code, str(error))
    return error_response(request, error)
