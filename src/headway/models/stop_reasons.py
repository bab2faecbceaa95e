"""This module tells which stop reasons mean that a reply is complete. An unknown reason is a failure."""

from __future__ import annotations

from headway.core.classify import readable
from headway.core.failures import FailureKind
from headway.models.request import ModelError

# OpenAI and Gemini say stop, Anthropic end_turn or stop_sequence, Together eos, Hugging Face's server
# eos_token, and Cohere complete.
FINISHED = frozenset({"stop", "end_turn", "stop_sequence", "eos", "eos_token", "complete"})
CUT_SHORT = frozenset({"length", "max_tokens", "max_output_tokens", "model_length"})
TOOL_USE = frozenset({"tool_calls", "function_call", "tool_use", "pause_turn"})
_FILTERED = (
    *("content_filter", "content_filtered", "refusal", "sensitive", "guardrail_intervened"),
    *("safety", "recitation", "prohibited_content", "blocklist", "spii", "image_safety", "language"),
)
SERVER_FAULTS = {
    "insufficient_system_resource": FailureKind.OVERLOADED,
    **dict.fromkeys(
        ("error", "abort", "network_error", "timeout", "server_timeout", "schema_enforcement_failed"),
        FailureKind.SERVER_ERROR,
    ),
}
ANSWERS = frozenset(
    {*FINISHED, *CUT_SHORT, *TOOL_USE, *_FILTERED, "model_context_window_exceeded", "compaction"}
)
"""A program that wrote its own request is given a reply that ends with any of these."""
FAILURES = {
    **dict.fromkeys(CUT_SHORT, (FailureKind.CONTEXT_LENGTH, "The reply was cut short. Raise max_tokens.")),
    "model_context_window_exceeded": (
        FailureKind.CONTEXT_LENGTH,
        "The reply was cut short: the context is full.",
    ),
    **{reason: (FailureKind.CONTENT_POLICY, f"The model refused ({reason}).") for reason in _FILTERED},
    **dict.fromkeys(
        TOOL_USE, (FailureKind.INVALID_REQUEST, "The model stopped to use a tool. Take tools out of params.")
    ),
    **{
        reason: (kind, f"The server failed partway through the reply ({reason}).")
        for reason, kind in SERVER_FAULTS.items()
    },
}


def normalize(reason: str) -> str:
    """Lower a reason's case and drop any detail after a colon, since Gemini writes capitals and details."""
    return reason.lower().partition(":")[0].strip()


def require_finished(reason: str | None) -> None:
    """Raise `ModelError` unless the normalized `reason` says that the model finished its answer."""
    if reason in FINISHED:
        return
    if reason is None:
        raise ModelError.of_kind(FailureKind.NETWORK, "The reply broke off: it has no stop reason.")
    if reason in FAILURES:
        raise ModelError.of_kind(*FAILURES[reason])
    message = f'The reply ended with the stop reason "{reason}", so it may not be whole.'
    raise ModelError.of_kind(FailureKind.SERVER_ERROR, readable(message))
