from tests.cli.shell import pipeline
from tests.service.serving import eventually

SCRIPT = """
agent:
  run: |
    headway step refund --approved-by human -- sh -c 'echo "<b>$0</b>" >> refunds' "try $HEADWAY_ATTEMPT"
    headway step mail --effect -- sh -c 'kill -9 $$'
"""


def test_one_step_is_approved_and_resolved_by_its_path(serve, tmp_path):
    server = serve(pipeline(SCRIPT, "deadline: 5m"))
    api = f"/api/runs/{(run := server.start())}"

    def next_question(path):
        def asked():
            record = server.get(api)
            steps = [step for step in record["steps_to_decide"] if step["path"] == path]
            return steps and record["stages"]["agent"]["status"] != "STOPPING" and steps[0]

        step = eventually(asked)
        for page in ("/", "/runs", f"/runs/{run}", f"/runs/{run}/stages/agent"):
            assert "<b>" not in server.get(page)
        assert "try 1" in server.get(f"/runs/{run}") or step["name"] == "mail"
        return step

    step = next_question("agent/@refund-1")
    eventually(lambda: server.get(api)["stages"]["agent"]["status"] == "WAITING")
    server.post(f"{api}/approve", 200, stage=step["path"], digest=step["review_digest"])
    held = next_question("agent/@refund-2")
    server.post(f"{api}/approve", 200, stage=held["path"], digest=held["review_digest"], use="earlier")
    next_question("agent/@mail-1")
    eventually(lambda: server.get(api)["status"] == "NEEDS_ATTENTION")
    server.post(f"{api}/reconcile", stage="agent/@mail-1", happened=True)
    step = next_question("agent/@refund-3")
    server.post(f"{api}/approve", 200, stage=step["path"], digest=step["review_digest"], use="earlier")
    assert server.wait(run)["status"] == "SUCCEEDED"
    assert (tmp_path / "work" / "refunds").read_text() == "<b>try 1</b>\n"
