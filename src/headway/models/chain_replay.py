"""This module gives a prompt, or `headway.Models`, what an earlier attempt got for the same question."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from headway.core.calls import call_of
from headway.core.errors import AllModelsFailed, DeadlineExceeded, HeadwayError
from headway.core.failures import Failure, FailureKind
from headway.core.log import Entry
from headway.core.spec import ModelEntry
from headway.core.state import CallRecord
from headway.models.callers import CallContext
from headway.models.relay.json_body import decoded, raw_json
from headway.models.relay.paths import PROTOCOLS
from headway.models.request import ModelError, ModelRequest
from headway.policies.call_replay import CallReplay, request_digest
from headway.policies.classify import classify
from headway.policies.transcripts import Transcript


class _KeptError(msgspec.Struct):
    error: str
    entries: list[tuple[str, Failure]]


def kept_answer(
    entries: Sequence[ModelEntry],
    request: ModelRequest,
    context: CallContext,
    check: Callable[[str], object] = lambda _: None,
) -> tuple[str, CallRecord] | None:
    """Return the kept reply with its call, or raise the kept error. This may wait on the store.

    Otherwise `context.replay` is set, so that the answer to come is kept.
    """
    if (stage := context.stage_context) is None or not stage.replays_calls:
        return None
    chain = [(entry.model, entry.base_url, entry.params) for entry in entries]
    digest = request_digest({"chain": chain, "messages": request.messages, "schema": request.schema})
    replay = context.replay = CallReplay(stage, "", digest)
    if (kept := replay.find()) is None:
        return None
    entry, reply = kept
    if entry.failure is not None:
        replay.note(entry)
        raise _error_from(entry, entry.failure, reply)
    try:
        check(text := _text_of(entry, reply))
    except HeadwayError:  # Today's code does not accept it.
        return None
    replay.note(entry)
    return text, call_of(entry)


def note_error(request: ModelRequest, context: CallContext, error: BaseException) -> None:
    """Keep the error that a question ended with, for the code that may catch it."""
    if (replay := context.replay) is None or replay.has_outcome:
        return
    if isinstance(error, AllModelsFailed | DeadlineExceeded):
        failures = [(name, classify(each)) for name, each in getattr(error, "errors", ())]
        if all(failure.kind is not FailureKind.SPEND for _, failure in failures):
            asked, reply = raw_json({"messages": request.messages}), _KeptError(str(error), failures)
            transcript = Transcript(request=bytes(asked), reply=bytes(raw_json(msgspec.to_builtins(reply))))
            replay.keep_error(failures[0][0] if failures else "", error, classify(error), transcript)
    if not replay.has_outcome:
        replay.give_up()


def _text_of(entry: Entry, stored: bytes) -> str:
    if entry.protocol is None:
        return stored.decode()
    protocol = next(each for api, each in PROTOCOLS.items() if api == entry.protocol)
    reply = protocol({"content-type": "text/event-stream"} if entry.streamed else {})
    (reply.feed_events if entry.streamed else reply.feed_body)(stored)
    return reply.text()


def _error_from(entry: Entry, failure: Failure, stored: bytes) -> Exception:
    kept = msgspec.convert(decoded(stored), _KeptError)
    if entry.types == DeadlineExceeded.__name__:
        return DeadlineExceeded(kept.error)
    error = AllModelsFailed(kept.error, [(name, ModelError.of(each)) for name, each in kept.entries])
    vars(error)["failure"] = failure
    return error
