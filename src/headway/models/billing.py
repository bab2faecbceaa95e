"""What a failed HTTP request may have cost or done."""

from __future__ import annotations

from headway.core.classify.marks import chain
from headway.core.classify.vocabulary import NEVER_SENT
from headway.core.failures import LEAVES_DOUBT, Failure, FailureKind

# In the SDKs' HTTP library, these too come before any request.
_NEVER_SENT = NEVER_SENT | {"ProxyError", "UnsupportedProtocol"}


def is_unbilled(error: BaseException, failure: Failure) -> bool:
    """Behind a gateway's timeout the model may still be writing, and billing."""
    return _was_never_sent(error) or (_was_turned_away(error) and failure.kind is not FailureKind.TIMEOUT)


def did_nothing(error: BaseException, failure: Failure) -> bool:
    return _was_never_sent(error) or (_was_turned_away(error) and failure.kind not in LEAVES_DOUBT)


def _was_never_sent(error: BaseException) -> bool:
    return any(type(link).__name__ in _NEVER_SENT for link in chain(error))


def _was_turned_away(error: BaseException) -> bool:
    status: int = getattr(error, "status_code", 200)
    return status >= 300
