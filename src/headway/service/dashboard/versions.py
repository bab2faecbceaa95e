"""A page's change is made only if what it acts on is still as the page showed it.

Each form carries the version of its subject, and sends it back in a header. Every change that a page can ask
for gives its subject a new version, so of several requests from one version only the first is carried out.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from headway.core.explain import unit_name
from headway.core.status import Role, StageStatus
from headway.policies.shared_breakers import BreakerRecord, list_breakers
from headway.service.dashboard.excerpt import Excerpt
from headway.service.dashboard.parsing import Number, body_of, refused_as, run_in, service_of
from headway.store import overview
from headway.store.overview import LetterBrief
from headway.views.records import StageRecord

_HEADER = "Headway-Version"
_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


class Current(NamedTuple):
    version: str
    explanation: str
    """This is shown to the user of a page that holds another version."""


class _Subject(msgspec.Struct):
    """The fields of a request's body that say what it acts on."""

    stage: str = ""
    item: Number | None = None
    name: str = ""


VersionReader = Callable[[Request, _Subject], Current]
Handler = Callable[[Request], Awaitable[Response]]


def run_version(excerpt: Excerpt) -> str:
    return f"{excerpt.run.times_retried}/{excerpt.cancels}/{excerpt.run.finished_at}"


def review_version(stage: StageRecord) -> str:
    return f"{stage.row.approval.review_digest}/{len(stage.verdicts)}"


def doubt_version(excerpt: Excerpt, unit: StageRecord) -> str:
    return str(len(excerpt.record.state.attempts.get(unit.row.path, ())))


def letter_version(letter: LetterBrief) -> str:
    return f"{letter.status}/{letter.filed_at}"


def breaker_version(breaker: BreakerRecord) -> str:
    return str(breaker.open_until)


def if_unchanged(read_version: VersionReader, handler: Handler) -> Handler:
    """Wrap `handler` in the version check. A request with no version, as from a program, skips it."""

    async def checked(request: Request) -> Response:
        if (shown := request.headers.get(_HEADER)) is None:
            return await handler(request)
        subject = await body_of(request, _Subject)
        # Two pages that send at the same moment must not both pass the check.
        async with _locks.setdefault(request.path_params.get("id", subject.name), asyncio.Lock()):
            current = await run_in_threadpool(read_version, request, subject)
            if current.version != shown:
                why = f"the page was out of date. {current.explanation}"
                raise HTTPException(409, f"Nothing was done: {why} Look at it again.")
            return await handler(request)

    return checked


def current_run(request: Request, _: _Subject) -> Current:
    excerpt = _excerpt(request)
    if excerpt.run.finished_at is not None:
        news = f"has since ended as {excerpt.run.status}"
    else:
        news = "is already being cancelled" if excerpt.cancels else "has since been started again"
    return Current(run_version(excerpt), f"The run {news}.")


def current_review(request: Request, subject: _Subject) -> Current:
    with refused_as(404):
        stage = _excerpt(request).unit(subject.stage)
    news = "has changed"
    if stage.verdicts:
        last = stage.verdicts[-1]
        news = f"was already {'approved' if last.approved else 'rejected'} by {last.by}"
    again = ", and now waits for a new verdict" if stage.status is StageStatus.WAITING else ""
    return Current(review_version(stage), f'"{stage.path}" {news}{again}.')


def current_doubt(request: Request, subject: _Subject) -> Current:
    excerpt = _excerpt(request)
    with refused_as(404):
        unit = excerpt.unit(subject.stage, subject.item)
    rows = excerpt.record.state.attempts.get(unit.row.path, ())
    news = "has since been tried again"
    if answers := [row.happened for row in rows if row.role is Role.ANSWER]:
        news = f"was already answered: it {'happened' if answers[-1] else 'did not happen, or was undone'}"
    again = " It is now in doubt again." if unit.status is StageStatus.IN_DOUBT else ""
    return Current(doubt_version(excerpt, unit), f'"{unit_name(unit.row)}" {news}.{again}')


def current_letter(request: Request, _: _Subject) -> Current:
    letter = overview.letter_brief(service_of(request).store.db, run_in(request))
    if letter is None:
        raise HTTPException(404, "That run has no dead letter.")
    return Current(letter_version(letter), f"The dead letter has changed, and is now {letter.status}.")


def current_breaker(request: Request, subject: _Subject) -> Current:
    for breaker in list_breakers(service_of(request).store):
        if breaker.name == subject.name:
            news = "is already closed" if breaker.state == "closed" else "has since opened again"
            return Current(breaker_version(breaker), f"The breaker {news}.")
    raise HTTPException(404, f'There is no breaker "{subject.name}".')


def _excerpt(request: Request) -> Excerpt:
    return Excerpt(service_of(request).store, run_in(request))
