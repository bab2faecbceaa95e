import asyncio
import json
import textwrap
from pathlib import Path

import pytest

import headway
from headway import testing
from tests.cli import shell
from tests.steps.conftest import outage_until, waiting_step


def child_with_input(trace, **options):
    child = headway.Pipeline("child", deadline="1m", inputs={"n": 0})
    child.add("work", run=f'echo "work $HEADWAY_INPUT_N" | tee -a {trace.path}', **options)
    return child


def test_a_child_run_is_joined_after_an_outage_and_run_afresh_after_an_error(pipeline, trace):
    child = child_with_input(trace)

    @pipeline.stage
    async def agent():
        outputs = [child.run(n=1).output, (await child.arun(n=1)).output]
        outage_until(2)
        if headway.current().attempt == 2:
            raise ValueError("a bad result")
        return outputs

    assert pipeline.run().output == ["work 1\n"] * 2
    assert len(trace.lines) == 4


def test_a_child_with_an_effect_is_held_when_its_input_strays(pipeline, trace):
    child = child_with_input(trace, effect=True)

    @pipeline.stage
    async def agent():
        output = (await child.arun(n=headway.current().attempt)).output
        outage_until(2)
        return output

    step = waiting_step(pipeline, run := pipeline.start())
    assert 'run-child(input={"n":2}' in step.question
    pipeline.approve(run, use="earlier")
    assert (pipeline.wait(run).output, trace.lines) == ("work 1\n", ["work 1"])


def test_an_async_step_works_in_a_tested_stage_that_runs_its_own_loop():
    pipeline = headway.Pipeline("agent", deadline="1h")

    @headway.step(effect=True)
    async def send(text: str):
        return text.upper()

    @pipeline.stage
    def agent():
        return asyncio.run(send("hi"))

    assert testing.run(pipeline).output == "HI"


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="p.yaml", **keys):
        stages = {"agent": {"run": textwrap.dedent(text), **keys}}
        (tmp_path / name).write_text(json.dumps({"deadline": "2m", "retry": {"base": 0}, "stages": stages}))
        return name

    return write


def test_the_step_command_replays_stdout_and_exit_codes(script, trace):
    file = script(f"""
        a=$(headway step roll -- sh -c 'echo roll >> {trace.path}; echo $$')
        b=$(headway step roll -- sh -c 'echo roll >> {trace.path}; echo $$')
        headway step look -- sh -c 'echo look >> {trace.path}; exit 7' || code=$?
        for text in one two; do
          headway step pay --effect --key order-1 -- sh -c "echo pay $text >> {trace.path}"
        done
        echo "$a $b $code" >> seen
        test $HEADWAY_ATTEMPT = 2 || kill -9 $$
    """)
    assert shell.ask("run", file)["status"] == "SUCCEEDED"
    assert trace.lines == ["roll", "roll", "look", "pay one"]
    first, second = Path("seen").read_text().splitlines()
    assert first == second and len(set(first.split())) == 3 and first.endswith(" 7")


def test_a_failed_effect_command_stops_a_script_that_would_try_again(script, trace):
    file = script(
        f"until headway step pay --effect -- sh -c 'echo pay >> {trace.path}; kill -9 $$'; do :; done"
    )
    record = shell.ask("run", file, code=4)
    assert trace.lines == ["pay"] and record["steps_to_decide"][0]["path"] == "agent/@pay-1"
    assert "Did this happen? pay(command=" in shell.headway("show", "last").stdout
    assert shell.ask("reconcile", "last", "agent/@pay-1", "--happened")["status"] == "SUCCEEDED"
    assert trace.lines == ["pay"]


@pytest.mark.parametrize(("ending", "is_retried"), [("./busy", False), ("exit 75", True)])
def test_only_a_steps_own_exit_75_says_that_nothing_was_done(script, trace, ending, is_retried):
    Path("busy").write_text("#!/bin/sh\nexit 75\n")
    Path("busy").chmod(0o755)
    Path("pay.sh").write_text(f"echo pay >> {trace.path}\ntest $(wc -l < {trace.path}) = 2 || {ending}\n")
    shell.headway("run", script("headway step pay --effect -- sh pay.sh"), code=0 if is_retried else 1)
    assert trace.lines == ["pay"] * (1 + is_retried)


def test_a_command_step_that_fails_after_an_effect_inside_it_is_not_tried_again(script, trace):
    Path("check-out").write_text(f"headway step pay --effect -- sh -c 'echo pay >> {trace.path}'; exit 64")
    file = script("headway step out -- sh check-out || headway step out -- sh check-out")
    assert shell.ask("run", file, code=1)["status"] == "FAILED"
    assert trace.lines == ["pay"]


def test_a_command_step_is_approved_from_the_command_line_and_compensated(script, trace):
    file = script(f"""
        headway step book --approved-by human --compensate 'cat "$HEADWAY_IN/book" >> {trace.path}' -- echo b7
        exit 64
    """)
    with shell.start("run", file) as runner:
        told = next(line for line in runner.stderr if "May this run?" in line)
        shell.headway("approve", "last", "agent/@book-1")
        runner.communicate(timeout=60)
    assert '["echo","b7"]' in told and (runner.returncode, trace.lines) == (1, ["b7"])


def test_a_child_that_has_effect_steps_is_not_started_twice(script, trace):
    child = script(f"headway step pay --effect -- sh -c 'echo pay >> {trace.path}'", "child.yaml")
    shell.headway("run", script(f"headway run {child}; test $HEADWAY_ATTEMPT = 2 || exit 75"))
    assert trace.lines == ["pay"]


def test_outside_a_stage_the_step_command_only_runs_its_command():
    assert shell.headway("step", "greet", "--", "sh", "-c", "echo hi; exit 5", code=5).stdout == "hi\n"
