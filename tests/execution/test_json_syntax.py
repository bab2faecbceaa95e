import io
import json
import tracemalloc
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.spec import Gate
from headway.execution.content import complaint_about
from headway.execution.json_syntax import fault_in

TEXTS = st.text('a1,"\\[]{} \n가😀', max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda members: st.lists(members, max_size=4) | st.dictionaries(TEXTS, members, max_size=4),
)
DAMAGE = st.sampled_from([b"", b"\\u", b"\\ud83d", *(bytes([byte]) for byte in b',:"\\[]{}0e- \n\xff')])


def passes(chunks):
    return fault_in(chunks) is None


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(VALUES, st.sampled_from([None, 3]), st.booleans(), st.data())
def test_the_verdict_does_not_depend_on_where_the_stream_is_cut(value, indent, ascii_only, data):
    sound = json.dumps(value, indent=indent, ensure_ascii=ascii_only).encode()
    at = data.draw(st.integers(0, len(sound)))
    damaged = sound[:at] + data.draw(DAMAGE) + sound[at + data.draw(st.integers(0, 2)) :]
    assert passes([sound])
    for text in (sound, damaged):
        for size in (1, 2, 7, 30):
            assert passes(text[at : at + size] for at in range(0, len(text), size)) == passes([text])


@pytest.mark.parametrize(
    ("start", "again", "end", "fault"),
    [
        (b"[", b'{"a": [1, "x,]"]},', b"0]", None),
        (b'{"a": "', b"text, \\n\\ud83d\\ude00 and more of it", b'"}', None),
        (b"[1,", b" ", b"2]", None),
        (b"0.", b"1", b"", None),
        (b"[", b"1,", b"", "truncated"),
        (b"[", b"1,", b"x", "byte 6400001"),
        (b"", b"prose  ", b"", "byte 0"),
        (b'["\t', b"prose  ", b'"]', "byte 2"),
        (b"", b"[1,", b"", "too deeply"),
    ],
)
def test_memory_does_not_grow_with_the_stream(start, again, end, fault):
    chunks = chain([start], repeat(again * (64_000 // len(again)), 100), [end])
    tracemalloc.start()
    try:
        found = fault_in(chunks)
        assert found is None if fault is None else fault in found
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


ENDINGS = [
    (rb'"\ud800"]', r"has \ud800 (byte {1}), which is half"),
    (rb'"\ud83d and more text", 1]', r"has \ud83d (byte {1})"),
    (rb'"\uDC00"]', r"has \uDC00 (byte {1})"),
    (rb'"\ud83d\u0041"]', r"has \ud83d (byte {1})"),
    (rb'"\ud83d\ud', "is not JSON: Input data was truncated"),
    (rb'"\\ud800", "\ud83d\ude00"', "is not JSON: Input data was truncated"),
    (rb'x, "\ud800"]', "invalid character (byte {0})"),
    (b"x" + b" " * 70_000, "invalid character (byte {0})"),
    (b'"\xff"]', "not UTF-8 (byte {1})"),
    (b'"\xea\xb0"]', "not UTF-8 (byte {1})"),
    (b"1e999]", "has a number too large"),
    (b"-1.5E+309, 1]", "has a number too large"),
    (b"9" * 5000 + b"]", "has a number too large"),
    (b"9" * 400 + b".0]", "has a number too large"),
    (b'1e308, 1e-999, "1e999", ' + b"9" * 4300 + b"]", None),
]


@pytest.mark.parametrize(("ending", "fault"), ENDINGS, ids=range(len(ENDINGS)))
@pytest.mark.parametrize("before", [0, 2**19 + 100, 2**19 + 2**15 - 2])
def test_the_gate_names_the_fault_and_its_place_at_any_size(before, ending, fault):
    start = b"[" + b"1," * before
    complaint = complaint_about(io.BytesIO(start + ending), Gate(json=True))
    assert complaint is None if fault is None else fault.format(len(start), len(start) + 1) in complaint
