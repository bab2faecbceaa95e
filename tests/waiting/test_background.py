"""Runs that go on while their caller does something else, or after it has gone."""

import asyncio
import signal
import subprocess
import sys

import pytest

import headway
from tests.cli.shell import wait_past_deadline
from tests.cluster.servers import until
from tests.waiting.conftest import everywhere, on_both_stores

SLOW = "first: {run: stage first}\nslow: {run: stage slow go}"


def python(site, code, **options):
    head = "import headway, time\njob = headway.Pipeline.load('pipeline.yaml')\n"
    return subprocess.Popen([sys.executable, "-c", head + code], cwd=site.folder, **options)


@everywhere
def test_start_returns_at_once_and_wait_gives_the_end(site):
    site.pipeline(SLOW)
    job = site.load()
    run = job.start(run_key="k")
    assert run.status == "RUNNING"
    assert job.start(run_key="k").run_id == run.run_id
    with pytest.raises(headway.DeadlineExceeded, match="has not been cancelled"):
        job.wait(run, timeout="50ms")
    site.touch("go")
    assert job.wait(run).status == "SUCCEEDED"
    assert site.labels.count("first") == 1


def test_a_run_outlives_the_loop_that_started_it(site):
    site.pipeline(SLOW)
    job = site.load()
    run = asyncio.run(job.astart())
    site.touch("go")
    assert asyncio.run(job.await_(run.run_id)).status == "SUCCEEDED"


def test_start_refuses_a_bad_input_and_wait_raises_for_a_failure(site):
    site.pipeline("bad: {run: exit 1, retry: {attempts: 1}}", "deadline: 1m\ninputs: [topic]")
    job = site.load()
    with pytest.raises(headway.UsageError, match="topic"):
        job.start()
    with pytest.raises(headway.RunFailed, match="bad failed"):
        job.wait(job.start(topic="x"))


@everywhere
def test_events_tell_the_whole_run_to_another_process(site):
    site.pipeline(SLOW)
    job = site.load()
    run_id = site.headway("run", "pipeline.yaml", "--detach").printed.strip()

    async def follow():
        seen = []
        async for event in job.events(run_id):
            seen.append((event.kind, event.stage, event.status))
            if seen[-1] == ("stage", "slow", "RUNNING"):
                site.touch("go")
        return seen

    seen = asyncio.run(follow())
    stages = [("stage", name, status) for name in ("first", "slow") for status in ("RUNNING", "SUCCEEDED")]
    assert seen == [*stages, ("run", None, "SUCCEEDED")]
    assert [(event.kind, event.stage, event.status) for event in job.events(run_id)] == seen


def test_detach_lets_go_of_its_output_and_reports_refusals(site):
    site.pipeline(SLOW, "deadline: 1m\noverlap: forbid")
    command = ["headway", "run", "pipeline.yaml", "--detach"]
    run_id = subprocess.check_output(command, cwd=site.folder, text=True, timeout=50).strip()
    assert site.record(run_id).status == "RUNNING"
    assert "SKIPPED_OVERLAP" in site.headway(*command[1:], code=75).said
    assert "topic" in site.headway(*command[1:], "-i", "topic=x", code=2).said
    site.touch("go")
    site.reaches("SUCCEEDED", run_id)


@on_both_stores
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_run_for_one_of_those_that_recover(site, number):
    site.pipeline(SLOW)
    with python(site, "job.start(); time.sleep(100)", stderr=subprocess.DEVNULL) as program:
        until(lambda: "slow" in site.labels)
        program.send_signal(number)
    site.reaches("INTERRUPTED")
    with python(site, "job.recover(); job.wait('last')") as other:
        job = site.load()
        job.recover()
        until(lambda: site.labels.count("slow") == 2)
        site.touch("go")
    assert other.returncode == 0
    assert (site.labels.count("first"), site.labels.count("slow")) == (1, 2)


def test_recover_also_takes_on_a_run_whose_owner_dies_later(site):
    site.pipeline(SLOW)
    old = site.start("run", "pipeline.yaml")
    until(lambda: "slow" in site.labels)
    assert site.load().recover() == []
    old.send(signal.SIGKILL)
    until(lambda: site.labels.count("slow") == 2)
    site.touch("go")
    site.reaches("SUCCEEDED")


@on_both_stores
def test_an_exit_lets_a_running_effect_finish_and_starts_no_other(site):
    site.pipeline("pay: {run: stage pay go, effect: true}\nship: {run: stage ship, effect: true}")
    code = "import os\njob.start()\nwhile not os.path.exists('trace'): time.sleep(0.01)\n"
    with python(site, code + "print(flush=True)", stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            program.wait(1)
        site.touch("go")
    record = site.record()
    assert [record.status, *(s.status for s in record.stages.values())] == [
        "INTERRUPTED",
        "SUCCEEDED",
        "PENDING",
    ]


def test_start_is_refused_inside_a_stage():
    inner, outer = headway.Pipeline("inner", deadline="1m"), headway.Pipeline("outer", deadline="1m")
    inner.add("a", run="true")

    @outer.stage(isolation="task", retry={"attempts": 1})
    async def parent():
        await inner.astart()

    with pytest.raises(headway.RunFailed, match="cannot be called inside a stage"):
        outer.run()


def test_recover_puts_right_a_run_that_is_past_its_deadline(site):
    site.pipeline("pay: {run: stage pay, compensate: stage undo}\nslow: {run: stage slow go}", "deadline: 4s")
    owner = site.start("run", "pipeline.yaml")
    until(lambda: "slow" in site.labels)
    owner.send(signal.SIGKILL)
    wait_past_deadline(site.record().to_dict())
    site.load().recover()
    site.reaches("TIMED_OUT")
    assert site.labels == ["pay", "slow", "undo"]
