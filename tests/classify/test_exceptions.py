import ssl

import pytest

import headway
from headway import AllModelsFailed, LogicalError, PermanentError, Rejected, TransientError, classify


def caused(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "failure_class", "kind"),
    [
        (TransientError("HTTP 404"), "transient", "unknown"),
        (TransientError(kind="no such kind", retry_after=float("nan")), "transient", "unknown"),
        (PermanentError("timed out", kind="quota"), "permanent", "quota"),
        (LogicalError(), "logical", "gate"),
        (headway.DeadlineExceeded(), "transient", "timeout"),
        (KeyError("rate limit exceeded"), "transient", "unknown"),
        (ValueError("order 14041 has 404 lines"), "transient", "unknown"),
        (RuntimeError("429 Too Many Requests"), "transient", "rate_limit"),
        (caused(RuntimeError("invalid api key?"), ConnectionResetError()), "transient", "network"),
        (caused(KeyError("k"), ConnectionResetError()), "transient", "unknown"),
        (caused(ConnectionError(), ssl.SSLCertVerificationError()), "permanent", "auth"),
        (ExceptionGroup("", [TimeoutError(), PermanentError()]), "permanent", "invalid_request"),
        (AllModelsFailed("", [("a", PermanentError()), ("b", TimeoutError())]), "transient", "timeout"),
    ],
)
def test_class_and_kind(error, failure_class, kind):
    failure = classify(error)
    assert (failure.failure_class, failure.kind, failure.retry_after) == (failure_class, kind, None)


def test_only_the_error_itself_can_say_that_nothing_was_done():
    assert classify(Rejected()).harmless and classify(Rejected()).rejected
    assert not classify(caused(RuntimeError(), TransientError())).harmless
    assert not classify(ExceptionGroup("", [TransientError()])).harmless


def test_a_message_tells_the_error_and_its_cause():
    error = caused(RuntimeError("search failed"), ConnectionResetError("by peer"))
    assert classify(error).message == "RuntimeError: search failed (ConnectionResetError: by peer)"


def test_errors_that_misbehave_are_still_classified():
    class Awkward(Exception):
        response = property(lambda self: 1 / 0)

        def __str__(self):
            raise RuntimeError

    error = Awkward()
    assert classify(caused(error, caused(Awkward(), error))).message == "Awkward"


@pytest.mark.parametrize("offset", range(0, 40, 7))
def test_shortening_a_message_never_leaves_part_of_a_secret(offset):
    secret = "sk-" + "Z" * 40
    message = classify(RuntimeError("x" * offset + f" {secret}" * 500)).message
    assert "Z" not in message.replace(secret, "")
