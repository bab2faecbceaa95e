import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from headway.authoring.command import command_program
from tests.cli.shell import HEADWAY, ask, headway, pipeline, read_until, start, wait_for_file


def test_the_starter_runs_as_it_is_and_is_never_overwritten():
    headway("init")
    ended = headway("run", "pipeline.yaml", "--input", "topic=밀물과 썰물")
    assert ended.stdout.startswith("# Notes on 밀물과 썰물\n")
    assert "planner succeeded" in ended.stderr
    Path("pipeline.yaml").write_text("mine")
    assert "exists" in headway("init", code=2).stderr
    assert Path("pipeline.yaml").read_text() == "mine"


def test_stdout_is_the_output_byte_for_byte():
    file = pipeline(r"only: {run: 'printf ''\377\033[31m\r''; echo noise >&2'}")
    ended = headway("run", file, "--quiet", text=False)
    assert (ended.stdout, ended.stderr) == (b"\xff\x1b[31m\r", b"")
    assert headway("artifact", "last", text=False).stdout == ended.stdout


def test_what_a_script_prints_stays_out_of_stdout():
    Path("flow.py").write_text(
        "from headway import Pipeline\n"
        "print('importing')\n"
        "flow = Pipeline('flow', deadline='60s')\n"
        "@flow.stage(isolation='task')\n"
        "async def answer() -> int:\n"
        "    print('working')\n"
        "    return 42\n"
    )
    assert headway("run", "flow.py").stdout == "42"


@pytest.mark.parametrize(
    ("stages", "code", "status"),
    [
        ("only: {run: 'echo half; exit 64'}", 1, "FAILED"),
        ("only: {run: 'echo half; sleep 60', budget: 500ms}", 124, "TIMED_OUT"),
        (
            "review: {run: 'echo {}', gate: {json: true}}\nonly: {run: date, approved_by: review}",
            3,
            "REJECTED",
        ),
        ("only: {run: 'sleep 60', budget: 2s, effect: true}", 4, "NEEDS_ATTENTION"),
    ],
)
def test_a_run_that_does_not_succeed_prints_no_output(stages, code, status):
    ended = headway("run", pipeline(stages), code=code)
    assert ended.stdout == ""
    assert f"job {status}" in ended.stderr


def test_a_key_gives_the_first_run_again():
    file = pipeline("only: {run: 'echo x >> count; echo done'}")
    assert ask("run", file, "--key", "k")["run_id"] == ask("run", file, "--key", "k")["run_id"]
    assert Path("count").read_text() == "x\n"
    assert "empty" in headway("run", file, "--key", "", code=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_and_cleanup_still_runs(number):
    file = pipeline("""
        slow: {run: 'echo $$ > pid; exec sleep 60'}
        tidy: {run: 'echo yes > tidied', always: true}
    """)
    with start("run", file, "--json") as runner:
        pid = int(wait_for_file("pid"))
        runner.send_signal(number)
        record = json.loads(runner.communicate()[0])
    assert (runner.returncode, record["status"]) == (130, "CANCELLED")
    assert not psutil.pid_exists(pid)
    assert record["stages"]["tidy"]["status"] == "SUCCEEDED"
    assert ask("show", "last") == record


def test_a_second_signal_stops_cleanup_too():
    file = pipeline("""
        slow: {run: 'echo $$ > pid; exec sleep 60'}
        tidy: {run: 'echo $$ > tidying; exec sleep 60', always: true}
    """)
    with start("run", file) as runner:
        wait_for_file("pid")
        runner.send_signal(signal.SIGINT)
        pid = int(wait_for_file("tidying"))
        time.sleep(0.2)
        runner.send_signal(signal.SIGINT)
        runner.communicate()
    assert runner.returncode == 130
    assert not psutil.pid_exists(pid)
    assert ask("show", "last")["stages"]["tidy"]["status"] == "CANCELLED"


def test_cancel_from_another_process():
    with start("run", pipeline("slow: {run: 'echo $$ > pid; exec sleep 60'}")) as runner:
        wait_for_file("pid")
        assert ask("cancel", "last")["status"] == "CANCELLED"
        runner.communicate()
    assert runner.returncode == 130


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "| true", "2>&1 | true"])
def test_closed_streams_change_nothing_about_the_run(redirection):
    file = pipeline("only: {run: 'seq 200000'}")
    script = f'set -o pipefail; "$@" {redirection}'
    ended = subprocess.run(["bash", "-c", script, "-", *HEADWAY, "run", file], capture_output=True, text=True)
    assert ended.returncode == 0
    assert "Error" not in ended.stderr
    assert headway("artifact", "last").stdout.endswith("\n200000\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_is_an_error_and_stays_stored():
    with open("/dev/full", "w") as full:
        command = [*HEADWAY, "run", pipeline("only: {run: echo kept}")]
        ended = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ended.returncode == 1
    assert "No space left" in ended.stderr and "Traceback" not in ended.stderr
    assert headway("artifact", "last").stdout == "kept\n"


def test_exec_passes_both_streams_on_and_adds_nothing():
    ended = headway("exec", "--deadline", "60s", "--", "sh", "-c", "echo out; echo err >&2")
    assert (ended.stdout, ended.stderr) == ("out\n", "err\n")


def test_exec_passes_on_what_a_command_printed_before_its_deadline():
    ended = headway("exec", "--deadline", "3s", "sh", "-c", "echo out; echo err >&2; sleep 60", code=124)
    assert ended.stdout == "out\n"
    assert ended.stderr.startswith("err\n") and "timed out" in ended.stderr


def test_exec_does_not_succeed_on_input_that_it_dropped():
    Path("dump.sql").write_text("select 1;")
    with open("dump.sql") as dump:
        assert "CMD < FILE" in headway("exec", "--deadline", "60s", "cat", stdin=dump, code=2).stderr
    assert "CMD < FILE" in headway("exec", "--deadline", "60s", "cat", input="select 1;", code=2).stderr


def shell(script):
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=120)


def test_exec_fails_if_input_came_while_it_ran():
    feed = "until [ -e begun ]; do sleep 0.02; done; echo rows; touch fed"
    command = "touch begun; until [ -e fed ]; do sleep 0.02; done; wc -l"
    ended = shell(f"({feed}) | headway exec --deadline 60s -- sh -c '{command}'")
    assert (ended.returncode, ended.stdout) == (1, "") and "went without it" in ended.stderr


@pytest.mark.parametrize(
    "feed",
    [
        "echo hi | sh w.sh",
        "{ read -r x; sh w.sh; } < w.sh",
        "bash -e < w.sh",
        "cat w.sh | bash -e",
    ],
)
def test_exec_refuses_input_that_it_shares_with_its_caller(feed):
    Path("w.sh").write_text("headway exec --deadline 60s -- sh -c 'cat > saved.txt' || exit\ntrue\n")
    ended = shell(feed)
    assert ended.returncode == 2 and "add </dev/null" in ended.stderr
    assert not Path("saved.txt").exists()


def test_exec_leaves_a_loop_its_input():
    loop = "printf 'a\\nb\\n' | while read -r x; do headway exec --deadline 60s -- echo $x </dev/null; done"
    assert shell(loop).stdout == "a\nb\n"


def test_exec_says_why_it_left_attempts_unused():
    ended = headway("exec", "--deadline", "60s", "--attempts", "5", "sh", "-c", "exit 1", code=1)
    assert "stopped after 2 of 5 attempts: the same error came twice running" in ended.stderr


def test_the_attempts_of_exec_are_not_capped_by_the_quota():
    assert command_program(["true"], name="job", deadline=60, attempts=100).graph.retry_quota >= 99


def test_exec_tries_once_unless_asked():
    command = ["sh", "-c", "echo x >> count; exit 75"]
    headway("exec", "--deadline", "60s", *command, code=1)
    headway("exec", "--deadline", "60s", "--attempts", "2", *command, code=1)
    assert Path("count").read_text() == "x\n" * 3


def test_exec_overlap_concerns_only_the_same_job():
    options = ["exec", "--deadline", "60s", "--overlap", "forbid", "--"]
    job = ["sh", "-c", "echo begun >&2; until [ -e go ]; do sleep 0.05; done"]
    with start(*options, *job) as first:
        read_until(first.stderr, "begun")
        headway(*options, *job, code=75)
        headway(*options, "sh", "-c", "touch go")
        first.communicate()
    assert first.returncode == 0


def test_exec_goes_on_passing_stderr_after_the_log_is_full():
    script = "seq 1400000 >&2; until [ -e go ]; do sleep 0.05; done; seq 1400001 1500000 >&2"
    with start("exec", "--deadline", "90s", "sh", "-c", script) as runner:
        read_until(runner.stderr, "1400000")
        Path("go").touch()
        assert runner.stderr.read().split() == [str(number) for number in range(1400001, 1500001)]
