"""Answers through the API, and the pages of runs that wait."""

from pathlib import Path

from headway.store import open_store
from tests.cli.shell import headway, pipeline
from tests.service.serving import eventually

AGENT = """
import asyncio

import headway

job = headway.Pipeline("job", deadline="1h")


@headway.step(effect=True, approved_by="human")
async def refund(order: int) -> str:
    return "refunded"


@job.stage
async def agent():
    return await asyncio.gather(refund(7), headway.await_for("plan", "Which <b>plan</b>?"))
"""


def test_a_server_shows_what_a_stage_waits_for_and_takes_the_answer_after_a_restart(serve):
    Path("job.py").write_text(AGENT)
    first = serve("job.py")
    run = first.start()
    eventually(lambda: first.get(f"/api/runs/{run}")["stages"]["agent"]["status"] == "WAITING")
    assert first.stop() == 0

    server = serve("job.py")
    assert server.get(f"/api/runs/{run}")["waits"][0]["question"] == "Which <b>plan</b>?"
    assert "is waiting for" in server.get("/")
    page = server.get(f"/runs/{run}")
    assert "Which &lt;b&gt;plan" in page and "refund(order=7)" in page and f"headway answer {run}" in page
    assert "waiting" in server.get(f"/runs/{run}/stages/agent").lower()
    server.post(f"/api/runs/{run}/answer", 400, name="plan")
    server.post(f"/api/runs/{run}/answer", 200, name="plan", value={"plan": "b"})
    assert (
        "already answered by api"
        in server.post(f"/api/runs/{run}/answer", 409, name="plan", value=1)["error"]
    )
    server.post(f"/api/runs/{run}/approve", 200)
    assert server.wait(run)["output"] == ["refunded", {"plan": "b"}]
    assert "waiting for you" not in server.get(f"/runs/{run}")


def test_a_server_stores_an_answer_for_a_pipeline_that_it_was_not_given_and_runs_nothing(serve):
    other = pipeline("edit: {wait_for: Which}\nthen: {run: touch ran}", name="other")
    run = headway("run", other, "--detach").stdout.strip()
    server = serve(pipeline("a: {run: 'true'}"))
    eventually(lambda: not open_store().owners.is_owned(open_store().runs.find(run)))
    assert "Which" in server.get(f"/runs/{run}")
    assert server.post(f"/api/runs/{run}/answer", 200, name="edit", value="this")["status"] == "INTERRUPTED"
    assert not Path("ran").exists()
