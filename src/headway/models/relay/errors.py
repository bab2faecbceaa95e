"""This module writes an error in the form that a provider's own clients can read."""

from __future__ import annotations

import msgspec

from headway.core.classify import classify_response
from headway.core.failures import Failure, FailureKind
from headway.models.providers import Sdk
from headway.models.relay.messages import Response

_STATUSES = {
    FailureKind.INVALID_REQUEST: 400,
    FailureKind.CONTEXT_LENGTH: 400,
    FailureKind.CONTENT_POLICY: 400,
    FailureKind.AUTH: 401,
    FailureKind.SPEND: 402,
    FailureKind.NOT_FOUND: 404,
    FailureKind.RATE_LIMIT: 429,
    FailureKind.QUOTA: 429,
    FailureKind.OVERLOADED: 503,
    FailureKind.TIMEOUT: 504,
}
_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def error_response(sdk: Sdk, status: int, message: str, error: BaseException | None = None) -> Response:
    """Return an error that tells the client not to retry."""
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Response(status, headers, msgspec.json.encode(error_body(sdk, status, message)), error=error)


def error_body(sdk: Sdk, status: int, message: str) -> dict[str, object]:
    if sdk == "anthropic":
        kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    return {"error": openai_error(status, message)}


def openai_error(status: int, message: str) -> dict[str, object]:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {402: "insufficient_quota", 429: "rate_limit_exceeded"}.get(status)
    return {"message": message, "type": code or kind, "param": None, "code": code or kind}


def status_of(failure: Failure) -> int:
    """Return the status by which a client, and `classify` after it, knows the kind of a failure."""
    return _STATUSES.get(failure.kind, 502)


def message_of(response: Response) -> str:
    """Return what an error response says."""
    if response.error is not None:
        return str(msgspec.json.decode(response.body)["error"]["message"])
    return classify_response(response.status, response.headers, response.body).message
