"""`python -m benchmarks.contestants SYSTEM VARIANT MODE COUNT FOLDER` prints one figure, in seconds."""

import os
import sys
import time
from importlib import import_module

from benchmarks.contestants.workload import expected, text_for

WARM_UP_RUNS = 20


def one_after_another(run, count):
    """The mean, so that checkpoints and other occasional costs count."""
    for number in range(count + WARM_UP_RUNS):
        if number == WARM_UP_RUNS:
            began = time.perf_counter()
        assert run(text_for(number)) == expected(text_for(number))
    return (time.perf_counter() - began) / count


async def each_awaited(make, count):
    run = await make
    for number in range(count + WARM_UP_RUNS):
        if number == WARM_UP_RUNS:
            began = time.perf_counter()
        assert await run(text_for(number)) == expected(text_for(number))
    report((time.perf_counter() - began) / count)


async def all_at_once(make, count):
    import asyncio

    run = await make
    await run(text_for(count))
    texts = [text_for(number) for number in range(count)]
    began = time.perf_counter()
    results = await asyncio.gather(*map(run, texts))
    seconds = time.perf_counter() - began
    assert results == [expected(text) for text in texts]
    report(seconds)


def report(seconds):
    print(seconds, flush=True)
    os._exit(0)  # Shutting down is not timed, and some systems take seconds over it.


if __name__ == "__main__":
    system, variant, mode, count, folder = sys.argv[1:]
    contestant = import_module(f"benchmarks.contestants.with_{system}")
    if mode == "cold":
        assert contestant.blocking(folder, variant)(text_for(int(count))) == expected(text_for(int(count)))
        report(0)
    elif mode == "one":
        report(one_after_another(contestant.blocking(folder, variant), int(count)))
    else:
        import asyncio

        play = each_awaited if mode == "awaited" else all_at_once
        asyncio.run(play(contestant.concurrent(folder, variant), int(count)))
