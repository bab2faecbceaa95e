import json
import random

import pytest

from headway.runtime.event_streams import assembled, compacted
from tests.calls.replies import shaped
from tests.models.provider import _frame

DIALECTS = ["openai", "anthropic", "responses"]
BODY = {"model": "m", "stream_options": {"include_usage": True}}


def stream_of(events):
    return b"".join(map(_frame, events))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stream_is_assembled_into_the_whole_reply_before_and_after_it_is_compacted(dialect):
    rng = random.Random(dialect)
    for _ in range(100):
        text = "".join(rng.choices(["a", " ", "\n\n", '"', "é", "🙂", "data:", "\\"], k=rng.randint(1, 60)))
        said = rng.choice([text, [("f", {"x": text}), ("f", {"x": text}), ("g", {})]])
        whole, events = shaped(dialect, said, BODY)
        stream = b": keep-alive\n\n" + stream_of(events).replace(b"\n", rng.choice([b"\n", b"\r\n"]))
        short = compacted(stream)
        assert assembled(stream) == assembled(short)
        reply = assembled(short)
        for call in reply.get("choices", [{}])[0].get("message", {}).get("tool_calls", ()):
            del call["index"]
        assert reply == whole
        assert short.count(b"\n\n") <= 12


def chunk(content, **choice):
    return {"choices": [{"index": 0, "delta": {"content": content}, **choice}]}


@pytest.mark.parametrize(
    "events",
    [
        [chunk("a", novel=1), chunk("b", novel=2)],
        [chunk("a", logprobs={"content": [0.0]})] * 2,
        [chunk("a"), chunk("b", index=1), chunk("c")],
        [{"type": "response.audio.delta", "delta": "YQ=="}] * 2,
        [chunk("\ud83d"), chunk("\ude42")],
        [chunk("a"), {"choices": [{"index": 0, "delta": {"content": "b", "reasoning": "c"}}]}],
        [{"choices": 1}, {"choices": [None]}, {"delta": 3}, {"type": "content_block_stop", "index": 9}],
    ],
)
def test_events_that_differ_in_more_than_their_text_are_kept_apart(events):
    short = compacted(stream_of(events))
    assert [json.loads(part.partition(b"data:")[2]) for part in short.split(b"\n\n")[:-1]] == events
    assert isinstance(assembled(short), dict)
