import math
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway import UsageError
from headway.core.quantities import MAX_SECONDS, format_duration, parse_duration, parse_rate, parse_size
from headway.core.spec import Rate

seeded = settings(max_examples=500, derandomize=True, deadline=None, database=None)
PIECES = [
    *"0123456789. /-+,e\t\n",
    "ms",
    "s",
    "m",
    "h",
    "d",
    "min",
    "kB",
    "MiB",
    "per ",
    "inf",
    "٣",
    "²",
    "분",
]
anything = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.text(),
    st.floats(),
    st.integers(),
    st.timedeltas(),
    st.sampled_from([None, True, b"1s", [1]]),
)


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("250ms", 0.25),
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("15 min", 900),
        ("15\N{NO-BREAK SPACE}Minutes ", 900),
        ("1.5h", 5400),
        ("2w", 1209600),
        ("45", 45),
        (0.5, 0.5),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "1h30", "1:30", "1,5h", "-1s", "1 month", "11y", math.nan, True, -1])
def test_an_unclear_duration_is_refused(written):
    with pytest.raises(UsageError, match="is not a duration"):
        parse_duration(written)


def test_sizes_and_rates():
    assert [parse_size(size) for size in ("10kB", "1 MiB", "1.5mb", 12)] == [10_000, 2**20, 1_500_000, 12]
    assert parse_rate("50/min") == parse_rate("50 per minute") == Rate(50, 60)
    assert parse_rate("10 / 2s") == Rate(10, 2)


@pytest.mark.parametrize("written", ["0/s", "5/0s", "50", "/min", "5/parsec"])
def test_an_unclear_rate_is_refused(written):
    with pytest.raises(UsageError, match="is not a rate"):
        parse_rate(written)


@seeded
@given(anything)
def test_any_value_gives_a_usable_quantity_or_a_usage_error(value):
    with suppress(UsageError):
        assert 0 <= parse_duration(value) <= MAX_SECONDS
    with suppress(UsageError):
        assert parse_size(value) >= 0
    with suppress(UsageError):
        assert 0 < parse_rate(value).interval < math.inf


@seeded
@given(st.floats(0, 10**7))
def test_a_formatted_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)


@pytest.mark.parametrize("parse", [parse_duration, parse_size, parse_rate])
@pytest.mark.parametrize("piece", ["1", "1s", "1 ", "1/", "1.", "\x1b[2J"])
@pytest.mark.parametrize("repeats", [24, 49, 10**6])
def test_repetitive_text_is_refused_with_a_short_printable_message(parse, piece, repeats):
    with pytest.raises(UsageError) as caught:
        parse(piece * repeats + "!")
    assert len(str(caught.value)) < 400
    assert str(caught.value).isprintable()


@pytest.mark.parametrize("parse", [parse_duration, parse_size, parse_rate])
def test_a_number_too_long_to_print(parse):
    with pytest.raises(UsageError, match="huge number"):
        parse(10**5000)
