import asyncio
import threading
from functools import partial

import pytest

import headway
from headway import DeadlineExceeded, UsageError, gather
from headway.policies.gather import QuorumNotMet
from tests.policies.scripted import Scripted


@pytest.fixture
def cut_off():
    return []


@pytest.fixture
def after(cut_off):
    async def later(seconds, step):
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            cut_off.append(step)
            raise
        return Scripted(step)()

    return lambda seconds, step: partial(later, seconds, step)


def test_results_keep_the_order_given(clock, after):
    gathered = clock.run(gather([after(3, "a"), after(1, "b")(), after(2, "c")]))
    assert (gathered.results, gathered.failures, gathered.partial, clock.now) == (list("abc"), [], False, 3)


def test_fail_fast_raises_the_first_error_and_stops_the_rest(clock, after, cut_off):
    with pytest.raises(KeyError):
        clock.run(gather([after(9, "a"), after(1, KeyError), after(0, "unstarted")], concurrency=2))
    assert (clock.now, cut_off) == (1, ["a"])


def test_a_quorum_does_not_wait_for_a_hung_call(clock, after, cut_off):
    gathered = clock.run(
        gather([after(999, "hung"), after(1, KeyError), after(2, "a"), after(3, "b")], "quorum", 2)
    )
    assert (gathered.outputs, list(gathered.errors), gathered.partial) == ({2: "a", 3: "b"}, [1], True)
    assert (clock.now, cut_off) == (3, ["hung"])


def test_a_quorum_out_of_reach_fails_at_once(clock, after):
    with pytest.raises(QuorumNotMet, match="0 of 3") as raised:
        clock.run(gather([after(999, "a"), after(1, TimeoutError), after(2, TimeoutError)], "quorum", 2))
    assert (clock.now, len(raised.value.exceptions), headway.classify(raised.value).kind) == (2, 2, "timeout")


@pytest.mark.parametrize("limit", ["within", "deadline"])
def test_best_effort_keeps_what_it_has_when_time_runs_out(clock, after, limit):
    calls = [after(1, "a"), after(2, KeyError), after(999, "hung")]
    run = partial(gather, within=10) if limit == "within" else headway.deadline(10)(gather)
    gathered = clock.run(run(calls, "best_effort"))
    assert (gathered.results, [*map(type, gathered.failures)]) == (["a"], [KeyError, DeadlineExceeded])
    assert 9 <= clock.now <= 10


def test_best_effort_still_needs_one_success(clock, after):
    with pytest.raises(QuorumNotMet):
        clock.run(gather([after(1, KeyError)], "best_effort"))


def test_concurrency_is_kept(clock, after):
    assert len(clock.run(gather([after(1, "a")] * 100, concurrency=10)).results) == 100
    assert clock.now == 10


def test_cancelling_the_caller_cancels_the_calls(clock, after, cut_off):
    with pytest.raises(TimeoutError):
        clock.run(asyncio.wait_for(gather([after(9, "a")]), 1))
    assert cut_off == ["a"]


def test_in_an_effect_running_calls_finish(clock, after, cut_off, enter_stage):
    enter_stage(effect=True)
    gathered = clock.run(gather([after(1, "a"), after(5, "b"), after(1, "c")], "quorum", concurrency=2))
    assert (gathered.results, cut_off) == (["a", "b"], [])


def test_blocking_calls_run_side_by_side_and_a_hung_one_is_left():
    together, release = threading.Barrier(2), threading.Event()
    calls = [release.wait, together.wait, together.wait, lambda: asyncio.sleep(0, 2)]
    assert sorted(asyncio.run(gather(calls, "quorum", 3)).results) == [0, 1, 2]
    release.set()


def test_nothing_to_do_succeeds(clock):
    assert clock.run(gather([], "quorum", 2)).results == []


@pytest.mark.parametrize(
    "arguments", [([int], "fastest"), ([int], "quorum", 2), ([int], "quorum", 0), ([3],)]
)
def test_bad_arguments_are_refused(clock, arguments):
    with pytest.raises(UsageError):
        clock.run(gather(*arguments))
