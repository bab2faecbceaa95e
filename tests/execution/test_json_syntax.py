import json
import tracemalloc
from itertools import chain, repeat

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.execution.json_syntax import check_syntax

FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
TEXTS = st.text('a1,"\\[]{} \n가😀', max_size=12)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda members: st.lists(members, max_size=4) | st.dictionaries(TEXTS, members, max_size=4),
)
DAMAGE = st.sampled_from([b"", b"\\u", b"\\ud83d", *(bytes([byte]) for byte in b',:"\\[]{}0e- \n\xff')])


def passes(chunks):
    try:
        check_syntax(chunks)
    except FAULTS:
        return False
    return True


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
        (b"", b"[1,", b"", "recursion"),
    ],
)
def test_memory_does_not_grow_with_the_stream(start, again, end, fault):
    chunks = chain([start], repeat(again * (64_000 // len(again)), 100), [end])
    tracemalloc.start()
    try:
        if fault is None:
            check_syntax(chunks)
        else:
            with pytest.raises(FAULTS, match=fault):
                check_syntax(chunks)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
