import asyncio
import csv
import os
from itertools import cycle
from math import inf
from pathlib import Path
from statistics import median

import pytest

from headway import Models, UsageError
from headway.core.failures import FailureKind
from headway.core.spec import ModelEntry, RetryPolicy
from headway.models.attempt import ChainAttempt
from headway.models.callers import CallContext, Caller
from headway.models.failure_memory import FailureMemory
from headway.models.hedging import History
from headway.models.request import ModelError
from headway.runtime.clock import active_clock
from headway.store import open_store
from headway.testing.virtual_clock import VirtualClock
from headway.testing.virtual_loop import VirtualLoop
from tests.models.pipelines import calls_of, run
from tests.models.provider import hang, refuse, say
from tests.relay.program import (
    PER_TOKEN,
    NoCommands,
    entry_for,
    eventually,
    frames,
    in_stage,
    relay_for,
    request_to,
    send,
    stream,
    whole,
)

TRACES = Path(os.environ.get("FIRST_TOKENS") or Path(__file__).parents[3] / "shared/data/first-tokens")


def test_a_silent_model_is_raced_by_the_next_and_closed_when_that_answers(provider):
    closed = []

    async def silent(request, http):
        try:
            await stream(frames("chat")[0], then="hang")(request, http)
        finally:
            closed.append(True)

    async def once_asked(request, http):
        await eventually(lambda: provider.asked("slow"))
        return await say("Quick")(request, http)

    price = {"input": 1000, "output": 1000}
    chain = [
        provider.entry("openai/slow", silent),
        provider.entry("anthropic/quick", once_asked, price=price),
    ]

    answer = Models(chain, hedge="20ms").ask("Hello")

    assert (answer.text, answer.model, len(answer.calls)) == ("Quick", "anthropic/quick", 2)
    asyncio.run(eventually(lambda: closed))


def test_the_first_model_still_wins_if_its_hedge_fails(provider):
    late = stream(lambda: provider.asked("b"), *frames("chat", "First"))
    chain = [provider.entry("openai/a", late), provider.entry("openai/b", refuse(500))]

    assert Models(chain, hedge="10ms", attempts=1).ask("Hello").text == "First"


@pytest.mark.parametrize("live", [False, True])
def test_a_programs_request_is_hedged_too(provider, other, live):
    provider.on("own", hang)
    relay = relay_for(
        models=[entry_for(other, "messages", stream(*frames("messages")))], hedge=0.02, live=live
    )

    assert send(relay, request_to(provider, "messages", stream=True)).body == b"".join(frames("messages"))


def test_a_pipelines_hedge_covers_its_prompts_but_not_an_effect(provider, tmp_path):
    slow = provider.entry("openai/a", hang, say("Slow", delay=0.2))
    stages = {"plain": {"prompt": "Hi"}, "effect": {"prompt": "Hi", "effect": True}}
    quick = stream(lambda: provider.asked("a"), *frames("chat"))

    record = run(tmp_path, stages, hedge="20ms", models=[slow, provider.entry("openai/b", quick)])

    assert sorted(call.status for call in record.stages["plain"].attempts[0].calls) == ["FAILED", "SUCCEEDED"]
    assert calls_of(record.stages["effect"]) == [[("openai/a", "ok")]]


@pytest.mark.parametrize(("cap", "hedges"), [(1.5, 0), (2.5, 1)])
def test_a_hedge_needs_room_for_its_own_worst_case(provider, other, cap, hedges):
    provider.on("own", hang if hedges else say("Slow", delay=0.2))
    spare = entry_for(other, "chat", price={"input": 1000, "output": 1000})

    async def work(stage):
        return await whole(
            relay_for(stage, models=[spare], price=PER_TOKEN), request_to(provider, max_tokens=900)
        )

    response, _ = in_stage(work, cap, hedge="20ms")

    assert (response.status, len(other.requests)) == (200, hedges)


@pytest.mark.parametrize("value", ["soon", 0, -1])
def test_a_hedge_that_is_not_a_flag_or_a_duration_is_refused(value):
    with pytest.raises(UsageError, match="hedge"):
        Models("openai/m", hedge=value)


@pytest.mark.parametrize(
    ("first_tokens", "delay"), [([1] * 100, 2), ([1] * 90 + [3] * 10, 3), ([1] * 90 + [60] * 10, 4)]
)
def test_the_delay_follows_the_history_and_not_a_burst_of_stalls(first_tokens, delay):
    assert History(first_tokens).delay() == delay


class Recorded(Caller):
    """An entry whose calls take the times in `rows`: the whole seconds, and those to the first token."""

    def __init__(self, name, rows):
        self.entry, self.identity, self.rows = ModelEntry(model=f"openai/{name}"), name, rows

    async def call(self, usage, ends_at):
        seconds, first_token = next(self.rows)
        if first_token is None:
            raise ModelError.of_kind(FailureKind.SERVER_ERROR, "It gave no token.")
        await asyncio.sleep(first_token)
        usage.note_first_token()
        await asyncio.sleep(seconds - first_token)
        return "fine"


def play(home, rows, spare_rows, *, hedge):
    """Ask once for each row, in order, on a virtual clock. Return each call's seconds, and the requests."""
    loop, store, calls, spare = VirtualLoop(), open_store(home), [], Recorded("spare", cycle(spare_rows))
    context = CallContext(
        store=store,
        stage_context=None,
        environment={},
        supervisor=NoCommands(),
        policy=RetryPolicy(),
        is_cut_off=lambda: False,
        time_for_retries=lambda: inf,
        hedge=hedge,
    )

    async def ask(row):
        began = loop.time()
        await ChainAttempt(
            [Recorded("first", iter([row])), spare], context, FailureMemory(store, None), calls
        ).run()
        return loop.time() - began

    async def ask_all():
        active_clock.set(VirtualClock(loop))
        return [await ask(row) for row in rows]

    return loop.play(ask_all()), len(calls)


def test_a_model_that_has_begun_is_not_hedged_however_long_it_writes(tmp_path):
    assert play(tmp_path, [(100, 1)] * 3, [(1, 1)], hedge=True) == (pytest.approx([100] * 3), 3)


@pytest.mark.parametrize(("count", "hedges"), [(30, 10), (500, 50)])
def test_hedges_are_a_tenth_of_calls_after_the_allowance(tmp_path, count, hedges):
    _, requests = play(tmp_path, [(30, 30)] * count, [(1, 1)], hedge=5.0)

    assert hedges - 1 <= requests - count <= hedges


def trace(name):
    with (TRACES / f"{name}.csv").open() as file:
        rows = csv.DictReader(file)
        return [(float(row["seconds"]), float(row["first_token_seconds"] or 0) or None) for row in rows]


@pytest.mark.skipif(not TRACES.is_dir(), reason="FIRST_TOKENS does not name a folder of recorded traces")
def test_on_recorded_traces_hedging_halves_the_missed_deadlines_for_a_tenth_more_calls(tmp_path):
    """A deadline is a multiple of five median calls. Run with -s to see every trace."""
    factors = (1.1, 1.25, 1.5, 2)
    for name in sorted(path.stem for path in TRACES.glob("*.csv")):
        rows, missed, requests = trace(name), [], []
        usual = 5 * median(seconds for seconds, first_token in rows if first_token)
        spare = trace("groq_70b" if name == "anyscale_70b" else "anyscale_70b")
        for hedge in (False, True):
            seconds, count = play(tmp_path / f"{name}-{hedge}", rows, spare, hedge=hedge)
            chains = [sum(seconds[at : at + 5]) for at in range(0, len(seconds) - 4, 5)]
            missed.append({factor: sum(took > factor * usual for took in chains) for factor in factors})
            requests.append(count)
        misses = ", ".join(f"{each}x: {missed[0][each]} -> {missed[1][each]}" for each in factors)
        print(f"{name:16} missed of {len(chains)} at {misses}; requests {requests[0]} -> {requests[1]}")

        assert requests[1] <= 1.1 * requests[0]
        assert all(missed[1][factor] <= missed[0][factor] / 2 for factor in (1.5, 2))
