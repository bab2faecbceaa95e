"""Headway, with its default isolation. `grace` is shortened in proportion to the one-second limit."""

import headway
from benchmarks.faults import hazards
from benchmarks.faults.hazards import ATTEMPTS, BACKOFF, LIMIT

RETRY = {"attempts": ATTEMPTS, "base": BACKOFF, "cap": BACKOFF}


def _pipeline():
    return headway.Pipeline("faults", deadline="1m", grace=LIMIT / 5, home=hazards.folder() / "home")


def _run(work, **options):
    pipeline = _pipeline()
    pipeline.add("prepare", call=hazards.prepare)  # So that starting a worker is not part of the limit.
    pipeline.add("work", call=work, **options)
    pipeline.run()


def limited(work):
    _run(work, budget=LIMIT)


def budgeted(work):
    _run(work, budget=LIMIT, retry=RETRY)


def nested(work):
    async def two_layers():
        await headway.retry(**RETRY)(headway.retry(**RETRY)(work))()

    _run(two_layers, retry=RETRY)


def recovering():
    pipeline = _pipeline()
    pipeline.add("prepare", call=hazards.prepare)
    pipeline.add("publish", call=hazards.effect, effect=True)
    pipeline.run(run_key="once")
