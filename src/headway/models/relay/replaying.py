"""This module gives a program the response that an earlier attempt got for the same request."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from headway.core.classify import classify_response
from headway.core.errors import DeadlineExceeded, PermanentError
from headway.core.failures import Failure
from headway.core.log import Entry
from headway.models.relay.json_body import BadRequest
from headway.models.relay.messages import Request, Response
from headway.models.relay.program_caller import ProgramRequest
from headway.policies.call_replay import CallReplay, request_digest
from headway.policies.classify import classify
from headway.policies.stage import off_the_loop
from headway.policies.transcripts import Transcript

_AGENT_CLIENTS = ("claude-cli", "codex")
"""An agent CLI's requests are never replayed, since it would then run its tools again."""


def may_replay(asked: ProgramRequest) -> bool:
    if (stage := asked.context.stage_context) is None or not stage.replays_calls:
        return False
    clients = (value for name, value in asked.request.headers.items() if name.lower() == "user-agent")
    return not next(clients, "").lower().startswith(_AGENT_CLIENTS)


async def replayed_or(
    answer: Callable[[CallReplay], Awaitable[Response]],
    asked: ProgramRequest,
    *,
    raises: bool,
    on_kept_error: Callable[[Request, Response, Failure], object],
) -> Response:
    """Return the kept response, or else that of `answer`. With `raises`, the program sees its `error`."""
    store, stage = asked.context.store, asked.context.stage_context
    assert stage is not None
    digest = request_digest(asked.body)

    def look_up() -> tuple[CallReplay, tuple[Entry, bytes] | None]:
        replay = CallReplay(stage, asked.request.url, digest)
        if (kept := replay.find()) is not None:
            replay.note(kept[0])
        return replay, kept

    try:
        replay, kept = await off_the_loop(store, look_up)
    except PermanentError as too_many:
        raise BadRequest(str(too_many)) from None
    if kept is not None:
        response = _response_from(*kept)
        if kept[0].failure is not None:
            on_kept_error(asked.request, response, kept[0].failure)
        return response
    try:
        response = await answer(replay)
        # Other exceptions could not be raised again as they were.
        can_be_kept = not raises or isinstance(response.error, DeadlineExceeded | None)
        if not replay.has_outcome and can_be_kept:
            await off_the_loop(store, partial(_keep_error, replay, asked, response))
        return response
    finally:
        if not replay.has_outcome:
            await off_the_loop(store, replay.give_up)


def _keep_error(replay: CallReplay, asked: ProgramRequest, response: Response) -> None:
    request = asked.request
    said = request.without_keys(response.body.decode(errors="replace"))
    error = response.error
    failure = classify(error) if error else classify_response(response.status, response.headers, said)
    transcript = Transcript(
        request=request.body,
        reply=response.body,
        http_status=response.status,
        streamed=response.headers.get("content-type", "").startswith("text/event-stream"),
        keys=tuple(request.credentials()),
    )
    replay.keep_error(f"{request.sdk}/{asked.body.get('model')}", error, failure, transcript)


def _response_from(entry: Entry, reply: bytes) -> Response:
    headers = {"content-type": "text/event-stream" if entry.streamed else "application/json"}
    if entry.failure is None:
        return Response(entry.http_status or 200, headers, reply)
    error = DeadlineExceeded(entry.failure.message) if entry.types == DeadlineExceeded.__name__ else None
    return Response(entry.http_status or 502, {**headers, "x-should-retry": "false"}, reply, error=error)
