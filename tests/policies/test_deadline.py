import asyncio
import math

import pytest

from headway import DeadlineExceeded, UsageError, deadline, remaining, retry
from tests.policies.scripted import Scripted


def test_nested_limits_only_shrink(clock):
    with deadline("10s"):
        with deadline("1h"):
            assert remaining() == 10
        with deadline(2):
            assert remaining() == 2
        clock.sleep(11)
        assert remaining() == 0
    assert remaining() == math.inf


@pytest.mark.parametrize("limit", [0, 0.001, 0.02, 0.021, 30])
def test_an_async_block_is_cancelled_at_its_limit(clock, limit):
    async def main():
        with pytest.raises(DeadlineExceeded):
            async with deadline(limit):
                await asyncio.sleep(60)
        assert asyncio.current_task().cancelling() == 0

    clock.run(main())
    assert clock.now == pytest.approx(limit)


@pytest.mark.parametrize("work", [0, 0.01, 1])
def test_a_block_that_ended_cancels_nothing_later(clock, work):
    async def main():
        async with deadline(2):
            await asyncio.sleep(work)
        return await asyncio.sleep(10, "undisturbed")

    assert clock.run(main()) == "undisturbed"


def test_an_inner_handler_cannot_swallow_the_outer_limit(clock):
    async def main():
        async with deadline(5):
            while clock.now < 100:
                try:
                    async with deadline(2):
                        await asyncio.sleep(60)
                except DeadlineExceeded:
                    continue

    with pytest.raises(DeadlineExceeded):
        clock.run(main())
    assert clock.now == pytest.approx(5)


def test_each_task_is_cut_off_at_its_own_limit(clock):
    async def hang(limit):
        with pytest.raises(DeadlineExceeded):
            await deadline(limit)(asyncio.sleep)(99)
        return clock.now

    async def main():
        return await asyncio.gather(*map(hang, [3, 1, 2]))

    assert clock.run(main()) == pytest.approx([3, 1, 2])


def test_another_cancellation_stays_a_cancellation(clock):
    async def main():
        async with deadline(5):
            asyncio.get_running_loop().call_later(1, asyncio.current_task().cancel)
            await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        clock.run(main())


def test_the_stage_around_it_is_a_limit_too(clock, enter_stage):
    enter_stage(seconds=4)
    assert remaining() == 4
    with pytest.raises(DeadlineExceeded):
        clock.run(deadline("1h")(asyncio.sleep)(60))
    assert clock.now == pytest.approx(4)


def test_a_sync_block_bounds_retries_and_refuses_late_calls(clock):
    script = Scripted(ConnectionError)
    with deadline(4):
        with pytest.raises(ConnectionError):
            retry(jitter=False)(script)()
        clock.sleep(1)
        with pytest.raises(DeadlineExceeded, match="not called"):
            retry(script)()
    assert script.calls == 3


def test_a_deadline_inside_a_retry_limits_each_try(clock):
    waits = [60, 60, 1]

    @retry(base=0)
    @deadline(2)
    async def fetch():
        return await asyncio.sleep(waits.pop(0), "ok")

    assert (clock.run(fetch()), clock.now) == ("ok", pytest.approx(5))


def test_one_object_cannot_serve_two_blocks_at_once():
    with deadline(1) as block, pytest.raises(UsageError), block:
        pass
