"""Writes a model call to its attempt's log, with its request and reply and without their secrets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from headway.core.failures import Failure, class_of
from headway.core.log import MAX_CONTENT_BYTES, Entry
from headway.core.state import CallRecord
from headway.policies.attempt_log import log_of
from headway.runtime.context import StageContext
from headway.runtime.event_streams import compacted
from headway.runtime.masking import Secrets, known_secrets, spellings_in
from headway.runtime.stored_secrets import mask_stored

if TYPE_CHECKING:
    from headway.policies.call_replay import CallReplay

_MAX_MESSAGE_CHARS = 2000


class Transcript(Struct, kw_only=True):
    request: bytes
    """This is the body as the program sent it, before Headway's edits."""
    reply: bytes = b""
    protocol: str | None = None
    http_status: int | None = None
    streamed: bool = False
    """The reply is a stream of server-sent events."""
    was_published: bool = False
    failure: Failure | None = None
    hedged: bool = False
    keys: tuple[str, ...] = ()
    """These are the credentials that the request carried. A provider's error may quote one."""
    raised: str | None = None
    """This names the class of the exception that the program was given."""
    replay: CallReplay | None = None
    """With this, a later attempt can replay the reply."""

    def __repr__(self) -> str:
        return "Transcript(...)"


def log_call(
    stage: StageContext, call: CallRecord, transcript: Transcript | None = None, *, is_outcome: bool = False
) -> None:
    """Commits the call. With a store across the network, this waits on the network."""
    started_at, kind = call.started_at or 0.0, call.failure_kind
    entry = Entry(
        "call",
        call.model or "",
        started_at,
        call.finished_at or started_at,
        call.status,
        Failure(class_of(kind), kind) if kind else None,
        cost_usd=call.cost_usd,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        repeat=call.repeat,
        is_outcome=is_outcome,
        within=stage.within[-1] if stage.within else None,
    )
    content = None
    if transcript is not None:
        entry.protocol, entry.http_status = transcript.protocol, transcript.http_status
        entry.streamed, entry.hedged = transcript.streamed, transcript.hedged
        entry.was_published = transcript.was_published
        if stage.transcripts:
            content = _masked_content(entry, transcript)
    log_of(stage).append(entry, content)
    if transcript is not None and transcript.replay is not None:
        transcript.replay.has_outcome = True


def _masked_content(entry: Entry, transcript: Transcript) -> tuple[bytes, bytes] | None:
    """Returns what to store, and notes in `entry` what a replay needs. A part that is too large is empty."""
    known = known_secrets()
    keys = {text: name for key in transcript.keys for text, name in spellings_in({"API_KEY": key}).items()}
    secrets = known if keys.keys() <= known.variables.keys() else Secrets({**keys, **known.variables})
    if (failure := transcript.failure) is not None:
        message = secrets.mask(failure.message)[:_MAX_MESSAGE_CHARS].encode(errors="replace").decode()
        entry.failure = replace(failure, message=message)
    request = secrets.mask_bytes(transcript.request)
    reply = compacted(transcript.reply) if transcript.streamed else transcript.reply
    is_exact = True
    if secrets.mask_bytes(reply) != reply:
        try:
            reply, entry.output_secrets = mask_stored(reply, secrets)
        except ValueError:
            is_exact = False
        # A secret outside the strings of JSON cannot be put back.
        masked = secrets.mask_bytes(reply)
        reply, is_exact = masked, is_exact and masked == reply
    if len(reply) > MAX_CONTENT_BYTES:
        reply, is_exact = b"", False
    if is_exact and transcript.replay is not None:
        entry.identity, entry.has_twin = transcript.replay.identity, transcript.replay.has_twin
        entry.types = transcript.raised
    return request if len(request) <= MAX_CONTENT_BYTES else b"", reply
