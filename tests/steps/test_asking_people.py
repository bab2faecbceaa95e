import asyncio
import contextlib

import pytest

import headway
from headway import insight
from tests.steps.conftest import failed, outage_until, waiting_step


def test_each_call_is_approved_or_rejected_by_its_path(pipeline, trace):
    @headway.step(approved_by="human")
    async def refund(order: int):
        trace("refund", order)
        return "done"

    @pipeline.stage
    async def agent():
        results = await asyncio.gather(refund(1), refund(2), return_exceptions=True)
        return [str(each) for each in results]

    run, asked = pipeline.start(), []
    for _ in range(2):
        step = waiting_step(pipeline, run, asked)
        asked.append(step.review_digest)
        assert step.question == f"May this run? refund(order={step.arguments['order']})"
        decide = pipeline.approve if step.arguments == {"order": 1} else pipeline.reject
        decide(run, step.path, digest=step.review_digest, by="ann", note="no")
    assert pipeline.wait(run).output == ["done", "ann did not approve: no"]
    assert trace.lines == ["refund 1"]


def straying(pipeline, trace, **options):
    @headway.step
    def think(clock: int):
        return f"wording {clock}"

    @headway.step(effect=True, **options)
    async def refund(order: int, reason: str):
        trace(reason)
        return reason

    @pipeline.stage
    async def agent():
        result = await refund(7, think(min(2, headway.current().attempt)))
        outage_until(2)
        return result

    return pipeline.start()


@pytest.mark.parametrize(
    ("use", "refunds"), [("earlier", ["wording 1"]), ("new", ["wording 1", "wording 2"])]
)
def test_a_straying_replay_is_held_until_a_person_chooses(pipeline, trace, use, refunds):
    step = waiting_step(pipeline, run := straying(pipeline, trace))
    assert step.question.splitlines()[1:] == [
        '  new:     refund(order=7, reason="wording 2")',
        '  earlier: refund(order=7, reason="wording 1") (happened)',
        "The replay first differed at step 1 (think): clock was 1, and is now 2.",
    ]
    with pytest.raises(headway.UsageError, match="--use earlier"):
        pipeline.approve(run)
    pipeline.approve(run, use=use)
    assert (pipeline.wait(run).output, trace.lines) == (refunds[-1], refunds)


def test_a_step_that_strays_when_it_is_tried_again_is_held_too(pipeline, trace):
    charge = headway.step(name="charge", effect=True)(lambda wording: trace("charge"))

    @headway.step(retry={"attempts": 2, "base": 0})
    async def check_out():
        await asyncio.to_thread(charge, len(trace.lines))
        trace("print the receipt")
        if len(trace.lines) == 2:
            raise ConnectionResetError

    @pipeline.stage
    async def agent():
        await check_out()

    waiting_step(pipeline, run := pipeline.start())
    pipeline.approve(run, use="earlier")
    assert pipeline.wait(run).status == "SUCCEEDED" and trace.lines.count("charge") == 1


@pytest.mark.parametrize("then", ["fails", "is replayed"])
def test_an_earlier_call_that_a_person_chose_counts_as_inside_the_new_calls_step(pipeline, trace, then):
    charge = headway.step(name="charge", effect=True)(lambda wording: trace("charge"))

    @headway.step
    async def check_out(wording: int):
        await asyncio.to_thread(charge, wording)
        if then == "fails" and headway.current().attempt == 2:
            raise ConnectionResetError

    @pipeline.stage
    async def agent():
        for _ in range(2):
            with contextlib.suppress(ConnectionResetError):
                await check_out(min(2, headway.current().attempt))
                break
        outage_until(3)

    waiting_step(pipeline, run := pipeline.start())
    pipeline.approve(run, use="earlier")
    assert (pipeline.wait(run).status, trace.lines) == ("SUCCEEDED", ["charge"])


def test_a_person_may_fail_a_straying_replay(pipeline, trace):
    waiting_step(pipeline, run := straying(pipeline, trace))
    pipeline.reject(run, by="ann")
    run = failed(pipeline.wait, run)
    assert (run.status, trace.lines) == ("FAILED", ["wording 1"]) and "ann chose to fail" in run.error


@pytest.mark.parametrize("options", [{}, {"key": lambda order: order}])
def test_an_approved_call_runs_only_with_the_arguments_that_were_approved(trace, options):
    pipeline = headway.Pipeline("agent", deadline="2m", isolation="task")

    @headway.step(approved_by="human", **options)
    def refund(order: int, amount: int):
        trace(amount)
        return amount

    @pipeline.stage
    async def agent():
        return refund(7, 10 if headway.current().attempt == 1 else 1000)

    first = waiting_step(pipeline, run := pipeline.start())
    pipeline.approve(run)
    held = waiting_step(pipeline, run, [first.review_digest])
    assert "refund(order=7, amount=10) (approved, not run)" in held.question and not trace.lines
    pipeline.approve(run, use="earlier")
    assert (pipeline.wait(run).output, trace.lines) == (10, ["10"])
    assert insight.report(pipeline).publisher_safety_violation == 0


def test_a_new_effect_beside_the_earlier_one_needs_nobody(pipeline, trace):
    @headway.step(effect=True)
    async def mail(to: str):
        trace(to)

    @pipeline.stage
    async def agent():
        await asyncio.gather(*map(mail, ["bob", "ann"][-headway.current().attempt :]))
        outage_until(2)

    pipeline.run()
    assert trace.lines == ["ann", "bob"]


@pytest.mark.parametrize("approved", [True, False])
def test_a_stage_that_ends_without_coming_back_to_its_effect_is_held(pipeline, approved):
    charge = headway.step(name="charge", effect=True)(lambda: None)

    @pipeline.stage
    async def agent():
        if headway.current().attempt == 1:
            charge()
        outage_until(2)
        return "nothing was charged"

    step = waiting_step(pipeline, run := pipeline.start())
    assert "ended without coming back" in step.question and "charge() (happened)" in step.question
    (pipeline.approve if approved else pipeline.reject)(run)
    run = pipeline.wait(run) if approved else failed(pipeline.wait, run)
    assert run.output == ("nothing was charged" if approved else None)


def test_an_effect_stage_cannot_wait_inside():
    pipeline = headway.Pipeline("agent", deadline="1m", isolation="task")
    refund = headway.step(name="refund", approved_by="human")(lambda: None)

    @pipeline.stage(effect=True)
    async def agent():
        refund()

    assert "Move that effect into a step" in failed(pipeline.run).error
