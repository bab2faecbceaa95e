"""Whatever arrives, classification answers with something that can be stored and shown."""

import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.classify import classify, classify_exit, classify_response, wordings
from headway.core.classify.verdict import MESSAGE_CHARS
from headway.core.quantities import MAX_SECONDS

PIECES = [
    *'.1h \n\r{[}"\ud800\0٣²_',
    *("try again in ", "retry-after: ", "resets_at:", "99999999999", "ms", "\x1b[", "HTTP 4", "status", "Ab"),
    *("Traceback (most recent call last):\n", '  File "a", line 1\n', "CalledProcessError", "  | "),
    *("regain access on 0000-99-99 at 99:99 utc", "Fri, 15 Jan 2027 ", "25:61:00 +9999"),
    *('{"type":"result"}', '{"type":"turn.failed"}', "data:", "<title>"),
    *("resets 3pm (Asia/", "resets Feb 31, 99:99 UTC", "--a ", "error: model ", "flagged_input': '", "is "),
]
KEYS = [
    "error",
    "code",
    "message",
    "status",
    "type",
    "Error",
    "ResponseMetadata",
    "HTTPStatusCode",
    "HTTPHeaders",
]
HEADERS = ["retry-after", "retry-after-ms", "date", "x-ratelimit-reset", "x-ratelimit-remaining"]

texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)
values = st.recursive(
    texts | st.integers() | st.floats() | st.none() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def check(failure):
    msgspec.json.encode(failure)
    assert 0 < len(failure.message) <= MESSAGE_CHARS and not re.search("[\0\x1b\r]", failure.message)
    assert failure.retry_after is None or 0 <= failure.retry_after <= MAX_SECONDS


@seeded
@given(st.none() | st.integers(0, 700), st.dictionaries(st.sampled_from(HEADERS), texts), values)
def test_any_response(status, headers, body):
    check(classify_response(status, headers, body, now=0))


@seeded
@given(st.integers(-70, 255), texts, texts)
def test_any_output(code, stdout, stderr):
    check(classify_exit(code, stdout, stderr, now=0))


@seeded
@given(texts, st.dictionaries(st.sampled_from(["response", "body", "status", "headers", "request"]), values))
def test_any_exception(text, attributes):
    error = Exception(text)
    vars(error).update(attributes)
    check(classify(error, now=0))


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_megabytes_of_one_piece(piece):
    """Anything worse than linear would not end."""
    text = piece * (2_000_000 // len(piece))
    check(classify_exit(1, text, text))
    check(classify_response(429, {"retry-after": text}, text))
    check(classify(RuntimeError(text)))


def test_every_gap_in_the_vocabulary_is_bounded():
    rows = [wording.patterns + wording.unless for wording in wordings.WORDINGS]
    for patterns in (wordings.STATUS_MENTIONS, *rows, *wordings.HINTS.values(), *wordings.TERMS.values()):
        assert not re.search(r"(?<!\\)[*+]|,\}", patterns)
