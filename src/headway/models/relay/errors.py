"""This module writes an error in the form that a provider's own clients can read."""

from __future__ import annotations

import msgspec

from headway.models.providers import Sdk
from headway.models.relay.messages import Response

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def error_response(sdk: Sdk, status: int, message: str, error: Exception | None = None) -> Response:
    """Return an error that tells the client not to retry."""
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    return Response(status, headers, msgspec.json.encode(error_body(sdk, status, message)), error=error)


def error_body(sdk: Sdk, status: int, message: str) -> dict[str, object]:
    if sdk == "anthropic":
        kind = _ANTHROPIC_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}
    kind = "server_error" if status >= 500 else "invalid_request_error"
    code = {402: "insufficient_quota", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": code or kind, "param": None, "code": code}}
