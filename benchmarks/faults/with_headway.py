"""Headway, with its default isolation. `grace` is shortened in proportion to the one-second limit."""

import headway
from benchmarks.faults import agent, hazards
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


ask_model, report = headway.step(agent.ask_model), headway.step(agent.report)
refund = headway.step(effect=True)(agent.refund)


async def _agent():
    await agent.loop(ask_model, refund, report, lambda: headway.await_for("person", "May I go on?"))


def looping():
    pipeline = _pipeline()
    pipeline.add("agent", call=_agent)
    if agent.waits() and hazards.restarted():
        pipeline.answer("last", "person", agent.ANSWER)
        return pipeline.wait("last")
    run = pipeline.start(run_key="once")
    for event in pipeline.events(run):
        if event.kind == "wait" and agent.waits():
            hazards.note("killable")
        elif event.kind == "wait":
            raise headway.RunFailed(event.text, pipeline.record(run))
    return pipeline.wait(run)
