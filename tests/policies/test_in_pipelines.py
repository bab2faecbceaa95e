"""One retry layer through real stages: in workers, as tasks, and in scripts run as commands."""

import json
import subprocess
import sys

import pytest

STEPS = """
import asyncio, os, headway

def count():
    with open("calls", "a+") as calls:
        calls.write("x")
        return calls.tell()

@headway.retry(attempts=4, base=0)
@headway.retry(attempts=4, base=0)
def down():
    count()
    raise ConnectionError("down")

@headway.retry(attempts=2, base=0)
def lost_then_busy():
    raise TimeoutError() if count() == 1 else headway.TransientError("busy")

@headway.idempotent
def send():
    return count()

def send_then_fail():
    send()
    raise ConnectionError("after sending")

def as_task(function):
    async def task():
        return function()
    return task

down_task, lost_then_busy_task, send_then_fail_task = map(as_task, [down, lost_then_busy, send_then_fail])
"""
ACTIONS = {
    "worker": "call: 'steps:{0}'",
    "task": "call: 'steps:{0}_task', isolation: task",
    "command": "run: [python, -c, 'import steps; steps.{0}()']",
}


@pytest.fixture(params=ACTIONS)
def run(request, tmp_path):
    def run(function, options="", quota=10):
        action = ACTIONS[request.param].format(function)
        steps = STEPS.replace('"calls"', repr(str(tmp_path / "calls")))
        (tmp_path / "steps.py").write_text(steps)
        (tmp_path / "p.yaml").write_text(
            f"name: p\ndeadline: 2m\nretry_quota: {quota}\nretry: {{attempts: 4, base: 0}}\n"
            f"stages:\n  only: {{{action}{options}}}\n"
        )
        argv = [sys.executable, "-m", "headway", "run", "p.yaml", "--json"]
        ended = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert ended.stdout, ended.stderr
        return json.loads(ended.stdout)["stages"]["only"], len((tmp_path / "calls").read_text())

    return run


def test_three_layers_of_four_make_four_calls(run):
    stage, calls = run("down")
    [attempt] = stage["attempts"]
    assert (calls, stage["status"], stage["failure_kind"]) == (4, "FAILED", "network")
    assert sum(call.get("count", 1) for call in attempt["calls"]) == 4


def test_inner_retries_draw_on_the_runs_quota(run):
    assert run("down", quota=2)[1] == 3


def test_inside_an_effect_a_try_that_may_have_landed_is_not_repeated(run):
    stage, calls = run("lost_then_busy", ", effect: true")
    assert (stage["status"], calls) == ("IN_DOUBT", 1)


def test_an_idempotent_effect_repeats_it_and_stays_in_doubt_after_a_clean_failure(run):
    stage, calls = run("lost_then_busy", ", idempotent: true")
    assert (stage["status"], calls) == ("IN_DOUBT", 2)


def test_an_idempotent_tool_runs_once_however_often_its_stage_does(run):
    stage, calls = run("send_then_fail")
    assert (len(stage["attempts"]), calls) == (4, 1)


def test_policies_in_a_script_reach_its_workers(tmp_path):
    (tmp_path / "script.py").write_text("""
import headway

pipeline = headway.Pipeline("script", deadline="2m")
breaker = headway.CircuitBreaker("service")

@headway.retry(within="1m")
@breaker
@headway.idempotent
def tool(x):
    return x + 1

@pipeline.stage
def only() -> int:
    return tool(1)

print(pipeline.run().output)
""")
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True) == "2\n"
