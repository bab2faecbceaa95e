import contextlib

import headway
from tests.steps.conftest import outage_until


def steps_in(events):
    return [(e.name, e.status, e.replayed) for e in events if e.kind == "step"]


def test_an_effects_event_comes_when_it_ends_and_says_how(pipeline):
    refund = headway.step(name="refund", approved_by="human")(lambda order: order)

    @headway.step(effect=True)
    def charge(error):
        raise headway.PermanentError("Declined.") if error == "declined" else ValueError("Half done.")

    @pipeline.stage
    async def agent():
        refund(1)
        with contextlib.suppress(headway.Rejected):
            refund(2)
        with contextlib.suppress(headway.PermanentError):
            charge("declined")
        charge("broken")

    run, seen, verdicts = pipeline.start(), [], [pipeline.approve, pipeline.reject]
    for event in pipeline.events(run):
        seen.append(event)
        if event.kind == "wait":
            assert len(steps_in(seen)) == 2 - len(verdicts)
            verdicts.pop(0)(run)

    for events in (seen, list(pipeline.events(run))):
        ran = [(name, status) for name, status, replayed in steps_in(events) if not replayed]
        assert ran == [("refund", "SUCCEEDED"), ("refund", "REJECTED"), *[("charge", "FAILED")] * 2]
        assert [step[1] for step in steps_in(events) if step[2]] == ["SUCCEEDED", "REJECTED"]


def test_the_effects_of_items_have_events_too(pipeline):
    pay = headway.step(name="pay", effect=True)(lambda: "paid")

    @pipeline.stage(for_each=[0, 1])
    async def agent(item):
        pay(), pay()
        outage_until(2)

    steps = steps_in(pipeline.events(pipeline.run()))
    assert sorted(steps) == [("pay", "SUCCEEDED", False)] * 4 + [("pay", "SUCCEEDED", True)] * 4
