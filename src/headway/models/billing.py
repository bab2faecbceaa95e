"""This module tells whether a failed HTTP request may have been billed or acted on."""

from __future__ import annotations

from headway.core.classify.marks import chain
from headway.core.classify.vocabulary import NEVER_SENT
from headway.core.failures import LEAVES_DOUBT, Failure, FailureKind

# aiohttp, and the HTTP library of a governed client, also raise these before they send anything.
_NEVER_SENT = NEVER_SENT | {
    *("ProxyError", "UnsupportedProtocol", "ConnectionTimeoutError", "ClientProxyConnectionError"),
    *("ClientConnectorCertificateError", "ClientConnectorSSLError", "InvalidUrlClientError", "CannotSend"),
}


def is_unbilled(error: BaseException, failure: Failure) -> bool:
    """Tell whether a request was surely free. After a gateway's timeout, the model may still be billing."""
    return _was_not_served(error, in_doubt=failure.kind is FailureKind.TIMEOUT)


def did_nothing(error: BaseException, failure: Failure) -> bool:
    return _was_not_served(error, in_doubt=failure.kind in LEAVES_DOUBT)


def _was_not_served(error: BaseException, *, in_doubt: bool) -> bool:
    never_sent = any(type(link).__name__ in _NEVER_SENT for link in chain(error))
    return never_sent or (getattr(error, "status_code", 200) >= 300 and not in_doubt)
