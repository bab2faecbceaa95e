"""Dead letters and their alerts, through apprise to a loopback webhook."""

import json
import subprocess
import time

import pytest

from headway.observability.alerts import deliver_due
from headway.store import open_store


@pytest.fixture
def write(tmp_path, service, monkeypatch):
    monkeypatch.setenv("HOOK_TOKEN", f"json://127.0.0.1:{service.server_port}/hook")

    def write(**stages):
        pipeline = {"deadline": "1m", "alerts": ["${HOOK_TOKEN}"], "retry": {"base": 0}, "stages": stages}
        (tmp_path / "p.yaml").write_text(json.dumps(pipeline))

    return write


def messages(service):
    return [json.loads(body)["message"] for _, body in service.posts]


def test_a_failed_compensation_is_alerted_though_the_webhook_was_down(write, service, cli):
    write(pay={"run": "echo 7", "compensate": "echo no refunds >&2; exit 75"}, ship={"run": "exit 64"})
    service.down = True
    exit_code, run = cli("run", "p.yaml")
    _, [letter] = cli("dlq", "list")
    assert (exit_code, service.posts) == (4, [])
    assert (letter["run_id"], letter["stage"], letter["status"]) == (run["run_id"], "pay", "pending")
    assert [entry["stage"] for entry in letter["error_history"]] == ["ship"] + ["pay"] * 5

    service.down = False
    write(fine={"run": "true"})
    assert cli("run", "p.yaml")[0] == 0
    [message] = messages(service)
    assert "no refunds" in message
    assert f"headway resume {run['run_id']}" in message
    assert open_store().outbox.owed() == {}


def test_a_refusal_alerts_and_leaves_no_dead_letter(write, service, cli):
    write(review={"run": "echo no"}, publish={"run": "true", "approved_by": "review"})
    assert (cli("run", "p.yaml")[0], cli("dlq", "list")[1]) == (3, [])
    assert len(messages(service)) == 1


def test_a_wait_alerts_while_it_lasts_with_the_command_that_ends_it(write, service, cli, tmp_path):
    write(publish={"run": "true", "approved_by": "human"})
    with subprocess.Popen(["headway", "run", "p.yaml"], cwd=tmp_path) as runner:
        while not service.posts and runner.poll() is None:
            time.sleep(0.02)
        [command] = [line for line in messages(service)[0].splitlines() if "headway approve" in line]
        assert cli(*command.split()[1:-1], "0" * 16)[0] == 2
        assert cli(*command.split()[1:])[0] == 0
    assert runner.returncode == 0


def test_an_alert_holds_no_secret_and_its_url_is_not_stored(write, service, cli, monkeypatch, home):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-secret-value")
    write(a={"run": "echo bad key $SHOP_API_KEY >&2; exit 64"})
    cli("run", "p.yaml")
    deliver_due(open_store())
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file() and path.stat().st_size)
    assert "bad key" in messages(service)[0]
    assert "very-secret" not in messages(service)[0]
    assert b"very-secret" not in stored
    assert b"/hook" not in stored


def test_a_wait_alerts_with_its_question_and_the_command_that_answers_it(write, service, cli):
    write(edit={"wait_for": "What should change?", "wait_limit": "3s"})
    run = cli("run", "p.yaml")[1]
    assert "What should change?" in messages(service)[0]
    assert f"headway answer {run['run_id']} edit --asking 1 VALUE" in messages(service)[0]
