"""What a person does after a run has gone wrong, and whether the commands offered for it work."""

import asyncio
import shlex
import subprocess
import time

import pytest

import headway
from tests.cli.shell import wait_past_deadline
from tests.effects.test_never_twice import write


def trace(folder):
    return (folder / "trace").read_text().split()


def offered(run, ending):
    return next(shlex.split(step)[1:] for step in run["next_steps"] if step.endswith(ending))


def test_a_late_answer_with_a_fresh_deadline_undoes_nothing(tmp_path, cli):
    (tmp_path / "p.yaml").write_text("""
deadline: 4s
stages:
  pay: {run: echo pay >> trace, compensate: echo refund >> trace}
  ship: {run: kill -9 $$, effect: true}
  mail: {run: echo mail >> trace}
""")
    _, run = cli("run", "p.yaml")
    wait_past_deadline(run)
    assert cli(*offered(run, " --happened --fresh-deadline"))[0] == 0
    assert trace(tmp_path) == ["pay", "mail"]


def test_a_mended_compensation_is_used(tmp_path, cli):
    for compensate, command, exit_code in [
        ("./refnud", "run p.yaml", 4),
        ("touch refunded", "resume last", 1),
    ]:
        write(tmp_path, pay={"run": "true", "compensate": compensate}, ship={"run": "exit 64"})
        assert cli(*command.split())[0] == exit_code
    assert (tmp_path / "refunded").exists()
    assert cli("show", "last")[1]["stages"]["pay"]["error"] is None


def test_retry_does_not_publish_what_the_edited_gate_would_refuse(tmp_path, cli):
    write(tmp_path, writer={"run": "echo draft"}, publisher={"run": "exit 75", "effect": True})
    cli("run", "p.yaml")
    writer = {"run": "echo the whole post", "gate": {"min_chars": 10}}
    write(tmp_path, writer=writer, publisher={"run": "cat $HEADWAY_IN/writer", "effect": True})
    assert cli("retry", "last")[1]["output"] == "the whole post\n"


def test_a_verdict_on_a_run_whose_owner_died_is_recorded_at_once(tmp_path, cli):
    write(tmp_path, publisher={"run": "echo posted", "approved_by": "human"})
    with subprocess.Popen(["headway", "run", "p.yaml"], cwd=tmp_path) as runner:
        while not cli("runs")[1] or cli("show", "last")[1]["status"] != "WAITING":
            time.sleep(0.05)
        runner.kill()
    cli("approve", "last")
    _, run = cli("show", "last")
    assert [verdict["approved"] for verdict in run["stages"]["publisher"]["verdicts"]] == [True]
    assert cli("resume", "last")[1]["output"] == "posted\n"


def test_the_key_of_a_refunded_payment_is_not_used_again_after_a_prune(tmp_path, cli):
    write(tmp_path, pay={"run": "echo $HEADWAY_KEY >> trace", "compensate": "true"}, ship={"run": "exit 64"})
    for _ in range(3):
        cli("run", "p.yaml", "--key", "order-1")
        cli("dlq", "resolve", "last")
        cli("prune", "--older-than", "0s")
    assert len(set(trace(tmp_path))) == 3


def test_cancelling_a_duplicate_request_leaves_the_first_going():
    pipeline = headway.Pipeline("order", deadline="1m")
    pipeline.add("pay", run="sleep 1")

    async def double_click():
        first = asyncio.create_task(pipeline.arun(run_key="1"))
        second = asyncio.create_task(pipeline.arun(run_key="1"))
        await asyncio.sleep(0.2)
        second.cancel()
        return await first

    assert asyncio.run(double_click()).status == "SUCCEEDED"


def test_one_harmless_failure_in_a_gather_does_not_repeat_its_siblings():
    pipeline, posts = headway.Pipeline("p", deadline="1m", isolation="task", retry={"base": 0}), []

    async def post():
        posts.append(1)

    async def busy():
        raise headway.TransientError("busy")

    @pipeline.stage(effect=True)
    async def publish() -> None:
        await headway.gather([post, busy])

    with pytest.raises(headway.RunFailed, match="half done"):
        pipeline.run()
    assert posts == [1]


def test_an_input_of_the_wrong_type_is_refused_before_any_effect(tmp_path):
    pipeline = headway.Pipeline("p", deadline="1m")
    pipeline.add("pay", run=["touch", tmp_path / "paid"], effect=True)

    @pipeline.stage
    def ship(count: int) -> int:
        return count

    with pytest.raises(headway.UsageError, match="whole number"):
        pipeline.run(count="abc")
    assert not (tmp_path / "paid").exists()
