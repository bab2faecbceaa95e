"""Bad requests and bad surroundings: a message with the cause, no traceback, and nothing lost."""

import os
import resource
from pathlib import Path

import pytest

from tests.cli.shell import ask, headway, pipeline


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "jbo.yaml"], 'Did you mean "job.yaml"'),
        (["run", "job.yaml"], 'needs the input "topic"'),
        (["run", "job.yaml", "--input", "topic"], "NAME=VALUE"),
        (["run", "job.yaml", "--input", b"topic=\xff"], "not UTF-8"),
        (["run", "job.yaml", "--input-file", "absent.json"], "does not exist"),
        (["check", "bad.yaml"], "bad.yaml:5"),
        (["exec", "--deadline", "soon", "true"], "is not a duration"),
        (["show", "last"], "no runs yet"),
        (["resume", "abc"], 'no run "abc"'),
        (["dlq", "show", "abc"], 'no dead letter "abc"'),
        (["init", "absent/pipeline.yaml"], "No such file or directory"),
        (["rnu"], 'Did you mean "run"'),
    ],
)
def test_a_refusal_names_its_cause_and_runs_nothing(arguments, cause, home):
    pipeline("only: {run: touch ran}", top="deadline: 60s\ninputs: {topic: }")
    pipeline("only: {run: touch ran, bugdet: 1s}", name="bad")
    ended = headway(*arguments, code=2)
    assert cause in ended.stderr and ended.stdout == ""
    assert not Path("ran").exists()


def test_a_home_that_cannot_be_made(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("HEADWAY_HOME", "file/home")
    assert "file/home" in headway("run", pipeline("only: {run: touch ran}"), code=2).stderr
    assert not Path("ran").exists()


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
def test_a_home_that_cannot_be_written(home):
    (home.parent / "locked").mkdir(mode=0o500)
    environment = {**os.environ, "HEADWAY_HOME": str(home.parent / "locked" / "home")}
    assert "Permission denied" in headway("runs", code=2, env=environment).stderr


def test_a_damaged_store_is_left_as_it_is(home):
    home.mkdir()
    (home / "headway.db").write_bytes(b"not a database" * 100)
    assert "damaged" in headway("runs", code=2).stderr
    assert (home / "headway.db").read_bytes() == b"not a database" * 100


def test_a_store_that_fills_up_under_a_run_loses_nothing():
    stages = "\n".join(f"s{n}: {{run: 'echo x >> count; seq {n} 11000'}}" for n in range(30))

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    ended = headway("run", pipeline(stages), code=1, preexec_fn=little_room)
    assert "disk" in ended.stderr and "headway resume" in ended.stderr
    assert ask("resume", "last")["status"] == "SUCCEEDED"
    assert Path("count").read_text().count("x") <= 31


@pytest.mark.parametrize("command", ["report", "simulate", "advise"])
def test_a_page_is_not_saved_over_the_script_that_names_its_pipeline(command):
    source = "import headway\njob = headway.Pipeline('job', deadline=9)\njob.add('a', run='true')\n"
    Path("job.py").write_text(source)
    assert "in use" in headway(command, "job.py:job", "--html", "job.py", code=2).stderr
    assert Path("job.py").read_text() == source
