"""An entry of a unit's log: a model call or step that has ended. Its fields are in the stored format."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from headway.core.artifacts import SecretRef
from headway.core.failures import Failure
from headway.core.status import Role

MAX_CONTENT_BYTES = 32 * 2**20
"""This limits an entry's input, and also its output."""
MAX_ENTRIES = 100_000
"""An attempt makes at most this many steps and calls."""
NOT_SHAPING_FIELDS = frozenset(
    {"prompt_cache_key", "prompt_cache_retention", "user", "safety_identifier", "metadata", "service_tier"}
)
"""These fields of a model request do not shape its answer, so they are no part of its identity."""

EntryKind = Literal["call", "step", "effect", "wait"]


_STORED_NAMES = {
    "started_at": "from",
    "finished_at": "to",
    "identity": "id",
    "cost_usd": "usd",
    "protocol": "api",
    "input_tokens": "in",
    "output_tokens": "out",
    "http_status": "http",
    "streamed": "sse",
}
"""The usual fields are stored under short names, which would otherwise outweigh a short reply."""


class Entry(Struct, omit_defaults=True, gc=False, rename=_STORED_NAMES):
    """Its content is stored beside it: a call's request and reply, or a step's arguments and result."""

    kind: EntryKind
    name: str
    """This is the step's name, or the model that was asked."""
    started_at: float
    finished_at: float
    status: Literal["SUCCEEDED", "FAILED"] = "SUCCEEDED"
    failure: Failure | None = None
    identity: str | None = None
    """A later attempt looks the entry up by this digest. One that has none is never replayed."""
    within: str | None = None
    """This is the identity of the enclosing step."""
    cost_usd: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    repeat: bool = False
    """The call repeats an earlier request of its attempt: it is a retry, a fallback or a hedge."""
    hedged: bool = False
    is_outcome: bool = False
    """It is no request, but the error that a program was given once all tries of its request had failed."""
    has_twin: bool = False
    """The attempt had made the same request more than once."""
    overlapped: bool = False
    """The step ran beside another."""
    protocol: str | None = None
    http_status: int | None = None
    streamed: bool = False
    """The reply is stored as server-sent events."""
    types: str | None = None
    """This says how its output is read back as a Python value, or as an exception."""
    was_published: bool = False
    """Its text was stored as it came, for someone who followed the run."""
    output_secrets: tuple[SecretRef, ...] = ()
    """These are the secrets that were masked in the stored output."""
    secrets_at: tuple[tuple[int, int], ...] = ()
    """A step's result is stored exactly. These are the offsets of its secrets, for any reader to mask."""

    # The store sets the rest.
    number: int = 0
    """Numbers rise in the order in which a run's entries were committed."""
    path: str = ""
    role: Role = Role.MAIN
    attempt: int = 0
    """This is the `number` of the attempt that made it."""
    replay_of: int | None = None
    """If it was replayed, this is the number of the entry that holds its content and its cost."""
    sizes: tuple[int, int] | None = None
    """These are the lengths of its input and output, or None if no content was kept."""
    packed: tuple[int, int] | None = None
    """If its content is compressed, these are the id of the compressed stream and its position there."""

    @property
    def replayed(self) -> bool:
        return self.replay_of is not None

    @property
    def was_sent(self) -> bool:
        return self.replay_of is None and not self.is_outcome
