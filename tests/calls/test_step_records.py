from opentelemetry.trace import StatusCode

import headway
from headway import insight
from tests.cli import shell
from tests.insight.test_telemetry import spans  # noqa: F401
from tests.steps.conftest import outage_until

SECRET = "hunter2-hunter2"


@headway.step
def look_up(order: int, note: str = ""):
    if order < 0:
        raise ValueError("no such order")
    return {"order": order, "note": note} if note else str(order)


def run_agent():
    shop = headway.Pipeline("shop", deadline="2m", retry={"base": "1ms"}, isolation="task")

    @shop.stage
    async def agent():
        look_up(1)
        outage_until(2)
        try:
            look_up(-1)
        except ValueError:
            look_up(2, SECRET)
        return "done"

    return shop.run()


def test_a_stages_record_has_its_steps_and_no_reader_sees_their_secrets(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", SECRET)
    stage = run_agent().stages["agent"]
    monkeypatch.delenv("SHOP_PASSWORD")

    assert [len(attempt.steps) for attempt in stage.attempts] == [1, 3]
    assert [(step.name, step.output) for step in stage.steps[:2]] == [("look_up", "1"), ("look_up", None)]
    shown = shell.ask("show", "last")["stages"]["agent"]["steps"]
    assert [(s["status"], s["replayed"], s["arguments"], s["output"]) for s in shown] == [
        ("SUCCEEDED", True, {"order": 1, "note": ""}, "1"),
        ("FAILED", False, {"order": -1, "note": ""}, None),
        ("SUCCEEDED", False, {"order": 2, "note": "***"}, {"order": 2, "note": "***"}),
    ]
    assert "no such order" in shown[1]["error"]


def test_reports_and_spans_have_steps(spans):  # noqa: F811
    run_agent()

    summary = insight.report("shop").steps["look_up"]
    assert (summary.count, summary.failed, summary.replayed) == (3, 1, 1)
    assert "look_up 3 1 1" in " ".join(shell.headway("report", "shop").stdout.split())
    steps = [span for span in spans() if span.name == "execute_tool look_up"]
    assert [span.attributes["headway.replayed"] for span in steps] == [False, True, False, False]
    assert [span.status.status_code is StatusCode.ERROR for span in steps] == [False, False, True, False]


def test_an_effect_step_has_its_own_span_and_a_skipped_branch_is_no_error(spans):  # noqa: F811
    shop = headway.Pipeline("shop", deadline="1m", isolation="task")

    @headway.step(effect=True)
    async def refund() -> str:
        return "done"

    @shop.stage
    async def agent() -> str:
        return await refund()

    shop.add("never", run="true", when="1 > 2")
    shop.run()

    named = {span.name: span for span in spans()}
    assert named["execute_tool refund"].attributes["headway.path"] == "agent/@refund-1"
    assert named["stage never"].status.status_code is not StatusCode.ERROR
