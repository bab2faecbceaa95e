"""Blocking calls share a loop. No interruption is lost, and nothing of one call wakes up in the next."""

import asyncio
import gc
import os
import signal
import sys
import time
from contextlib import suppress
from itertools import count

import pytest

from headway import Pipeline, Rejected, RunFailed, current
from tests.hardening.programs import wait_until


@pytest.fixture
def job():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield Pipeline("job", deadline="1m", grace="100ms", isolation="task")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("presses", "says_no", "status"),
    [(1, False, "SUCCEEDED"), (1, True, "REJECTED"), (2, False, "CANCELLED")],
)
def test_ctrl_c_is_raised_however_the_run_ends(job, presses, says_no, status):
    @job.stage
    async def only() -> None:
        for _ in range(presses):
            ctrl_c()
        if says_no:
            raise Rejected("no")

    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert job.record().status == status


@pytest.mark.parametrize("means", ["ctrl-c", "cancel"])
def test_no_effect_starts_after_a_cancel_that_came_while_a_stage_held_the_loop(job, means):
    paid = []

    @job.stage
    async def prepare() -> None:
        ctrl_c() if means == "ctrl-c" else job.cancel(current().run_id, wait=False)
        time.sleep(0.15)

    @job.stage(effect=True)
    async def pay() -> None:
        paid.append(1)

    with pytest.raises(KeyboardInterrupt if means == "ctrl-c" else RunFailed):
        job.run()
    assert (job.record().status, paid) == ("CANCELLED", [])


@pytest.mark.parametrize("is_stubborn", [False, True])
def test_the_request_of_an_effect_that_was_cut_off_is_not_sent_in_a_later_call(job, is_stubborn):
    sent, stdout = [], sys.stdout

    async def request(attempt):
        while not sent and attempt == 1:
            with suppress(*[asyncio.CancelledError] * is_stubborn):
                await asyncio.sleep(0.01)
        sent.append(attempt)

    @job.stage(effect=True, attempt_timeout="500ms")
    async def send() -> None:
        await asyncio.shield(request(current().attempt))

    @job.stage
    async def after() -> None:
        await asyncio.sleep(0.05)

    with pytest.raises(RunFailed, match="may or may not"):
        job.run()
    job.reconcile("last", "send", happened=False)
    assert sent == [2] and sys.stdout is stdout


def test_a_run_ends_though_its_cleanup_is_interrupted_again(job):
    @job.stage
    async def work() -> None:
        ctrl_c()
        ctrl_c()

    @job.stage(always=True)
    async def tidy() -> None:
        asyncio.get_running_loop().call_soon(ctrl_c)
        await asyncio.sleep(0.05)

    with pytest.raises(KeyboardInterrupt):
        job.run()
    wait_until(lambda: job.record().status == "CANCELLED")
    assert job.record().stages["tidy"].status == "SUCCEEDED"


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_exception_at_any_call_spoils_no_later_run(job):
    kept, own_code = [], f"{os.sep}headway{os.sep}"

    @job.stage(effect=True)
    async def only() -> int:
        return 1

    def interrupt(frame, event, _):
        if event == "call" and own_code in frame.f_code.co_filename and next(calls) == fatal:
            raise KeyboardInterrupt

    job.run()
    for fatal in count():
        calls = count()
        try:
            sys.setprofile(interrupt)
            job.run()
        except KeyboardInterrupt as error:
            kept.append(error)
        finally:
            sys.setprofile(None)
        if next(calls) <= fatal:
            break
        assert job.run().output == 1
    assert len(kept) > 200
    kept.clear()
    gc.collect()  # Their warnings belong to this test.
