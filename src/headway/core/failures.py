"""What a failure is. `headway.core.classify` turns errors and output into one."""

from enum import StrEnum

from msgspec import Struct


class FailureClass(StrEnum):
    TRANSIENT = "transient"
    PERMANENT = "permanent"
    LOGICAL = "logical"


class FailureKind(StrEnum):
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    SERVER_ERROR = "server_error"
    NETWORK = "network"
    TIMEOUT = "timeout"
    UNKNOWN = "unknown"
    QUOTA = "quota"
    AUTH = "auth"
    NOT_FOUND = "not_found"
    INVALID_REQUEST = "invalid_request"
    CONTEXT_LENGTH = "context_length"
    CONTENT_POLICY = "content_policy"
    SPEND = "spend"
    GATE = "gate"


# With these the request may have arrived and been acted on, though no answer said so.
LEAVES_DOUBT = frozenset({FailureKind.TIMEOUT, FailureKind.NETWORK, FailureKind.SERVER_ERROR})
_PASSING = LEAVES_DOUBT | {FailureKind.RATE_LIMIT, FailureKind.OVERLOADED, FailureKind.UNKNOWN}


def class_of(kind: FailureKind) -> FailureClass:
    """The class that a kind has unless a user's rule or the server says otherwise."""
    if kind is FailureKind.GATE:
        return FailureClass.LOGICAL
    return FailureClass.TRANSIENT if kind in _PASSING else FailureClass.PERMANENT


class Failure(Struct, frozen=True, omit_defaults=True):
    failure_class: FailureClass
    kind: FailureKind
    message: str = ""
    retry_after: float | None = None
    """Seconds that the server asked us to wait, or until a quota resets."""
    calls: int = 1
    """Requests that this one failure stands for: more when an SDK had repeated it."""
    exhausted: bool = False
    """A nearer retry layer gave up on it, so no outer one may try again."""
    insistent: bool = False
    """A retry was asked for outright (exit 75, `TransientError`): the same-error rule is off."""
    harmless: bool = False
    """The attempt provably did nothing."""
    killed: bool = False
    """The process died without reporting anything."""
    rejected: bool = False
    """An ordinary "no"."""
