"""Waiting costs no real time. Every wait here is far longer than the suite's timeout."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import pytest

import headway
from headway import Pipeline, testing
from headway.runtime.threads import unfinished_pool_work


def seconds(record):
    return pytest.approx((record.finished_at - record.started_at).total_seconds(), abs=5)


def only(function, **options):
    pipeline = Pipeline("p", deadline="10h", retry={"attempts": 1})
    pipeline.add("work", call=function, **options)
    return pipeline


def test_a_hung_planner_is_stopped_at_its_budget_and_cleanup_runs():
    blog = Pipeline("blog", deadline="1h")
    blog.add("planner", run="false", budget="15m")
    blog.add("writer", run="false")
    blog.add("cleanup", call=lambda: "tidy", always=True)
    run = testing.run(blog, faults={"planner": "hang"})
    assert [stage.status for stage in run.stages.values()] == ["TIMED_OUT", "SKIPPED_DEPENDENCY", "SUCCEEDED"]
    assert (run.status, seconds(run)) == ("TIMED_OUT", 900)


def test_an_hour_of_backoff():
    pipeline = only(lambda: "ok", retry={"attempts": 3, "base": "1h", "cap": "1h", "jitter": False})
    run = testing.run(
        pipeline, faults={"work": ["overloaded", testing.Fault("rate_limit", retry_after="2h")]}
    )
    assert [attempt.retry_backoff_seconds for attempt in run.stages["work"].attempts] == [0, 3600, 7200]
    assert (run.output, seconds(run)) == ("ok", 3 * 3600)


def test_a_hang_meets_the_idle_timeout():
    run = testing.run(only(lambda: "ok", idle_timeout="20m"), faults={"work": "hang"})
    assert (run.status, seconds(run)) == ("TIMED_OUT", 1200)


def sleeps():
    time.sleep(3600)


async def awaits():
    await asyncio.sleep(3600)


async def blocks_the_loop():
    time.sleep(3600)


async def sleeps_in_a_thread():
    await asyncio.to_thread(time.sleep, 3600)


@pytest.mark.parametrize("function", [sleeps, awaits, blocks_the_loop, sleeps_in_a_thread])
@pytest.mark.parametrize(("budget", "status", "took"), [("2h", "SUCCEEDED", 3600), ("10m", "TIMED_OUT", 600)])
def test_a_stages_own_sleep(function, budget, status, took):
    real_sleep = time.sleep
    run = testing.run(only(function, budget=budget))
    assert (run.status, seconds(run)) == (status, took)
    assert time.sleep is real_sleep


def test_a_sleeper_that_was_cut_off_leaves_no_work_to_hold_up_a_later_effect():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        before = unfinished_pool_work()
        testing.run(only(sleeps_in_a_thread, budget="10m"))
        _, left = wait(set(unfinished_pool_work()) - set(before), timeout=30)
    assert not left


def test_plain_functions_sleep_side_by_side_each_with_its_own_variables():
    def work(item):
        time.sleep(3600 - item)
        return os.environ["HEADWAY_INDEX"]

    run = testing.run(only(work, for_each=range(8), budget="2h"))
    assert [result["output"] for result in run.output["results"]] == list("01234567")
    assert seconds(run) == 3600


def test_gathered_calls_sleep_side_by_side():
    async def work():
        await headway.gather([sleeps, sleeps, awaits])

    assert seconds(testing.run(only(work))) == 3600


def test_sleepers_in_a_pool_of_threads_take_their_turns():
    async def work():
        with ThreadPoolExecutor(2) as pool:
            await asyncio.gather(
                *(asyncio.get_running_loop().run_in_executor(pool, sleeps) for _ in range(4))
            )

    assert seconds(testing.run(only(work))) == 7200


def test_a_task_that_ignores_cancellation_is_left_behind():
    async def stubborn():
        while True:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)

    assert testing.run(only(stubborn, budget="1m")).status == "TIMED_OUT"


def test_a_function_that_is_cut_off_goes_no_further():
    steps = []

    def work():
        try:
            time.sleep(3600)
            steps.append("after")
        finally:
            steps.append("finally")

    assert testing.run(only(work, budget="1m")).status == "TIMED_OUT"
    assert steps == ["finally"]


def test_a_function_that_truly_blocks_is_left_behind():
    release = threading.Event()
    try:
        assert testing.run(only(lambda: release.wait(), budget="100ms")).status == "TIMED_OUT"
    finally:
        release.set()


def test_retry_inside_a_stage_waits_on_the_virtual_clock():
    errors = [headway.TransientError()] * 2

    @headway.retry(attempts=3, base="1h", cap="1h")
    def work():
        if errors:
            raise errors.pop()
        return "ok"

    assert testing.run(only(work)).output == "ok"


def waits_for_a_child():
    subprocess.run([sys.executable, "-c", "pass"], timeout=100, check=True)


async def awaits_a_child():
    await (await asyncio.create_subprocess_exec(sys.executable, "-c", "pass")).wait()


async def awaits_a_thread():
    await asyncio.to_thread(threading.Event().wait, 0.1)


@pytest.mark.parametrize("function", [waits_for_a_child, awaits_a_child, awaits_a_thread])
def test_the_clock_does_not_jump_over_real_work(function):
    assert testing.run(only(function, budget="1m")).status == "SUCCEEDED"


def test_a_real_command_has_its_real_limit():
    pipeline = Pipeline("p", deadline="1h")
    pipeline.add("slow", run="sleep 600", budget="300ms", optional=True)
    pipeline.add("quick", run="sleep 0.1; echo done")
    run = testing.run(pipeline)
    assert (run.stages["slow"].status, run.output) == ("TIMED_OUT", "done\n")


def test_years_pass_too():
    pipeline = Pipeline("p", deadline="3000d")
    pipeline.add("work", run="false")
    assert testing.run(pipeline, faults={"work": "hang"}).status == "TIMED_OUT"


def test_it_can_be_called_from_an_async_test():
    async def test():
        return testing.run(only(sleeps))

    assert asyncio.run(test()).status == "SUCCEEDED"
