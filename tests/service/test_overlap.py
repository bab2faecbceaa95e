"""`overlap` between separate `headway run` processes, as under system cron."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.shell import ask, headway, pipeline, start, wait_for_file
from tests.service.serving import eventually, lines_of, until_file

HOLD = f"a: {{run: 'echo $HEADWAY_RUN_ID >> began; {until_file('go')}'}}"


@pytest.fixture
def run():
    with ExitStack() as processes:

        def begin(*arguments):
            process = processes.enter_context(start("run", *arguments))
            processes.callback(process.kill)
            return process

        yield begin


def statuses():
    return [record["status"] for record in reversed(ask("runs"))]


def test_allow_is_the_default(run):
    file = pipeline(HOLD)
    both = [run(file), run(file)]
    eventually(lambda: len(lines_of("began")) == 2)
    Path("go").touch()
    assert [process.wait() for process in both] == [0, 0]


def test_of_starts_that_race_a_schedule_lets_one_through(run):
    file = pipeline(HOLD, 'deadline: 90s\nschedule: "0 6 * * *"')
    racers = [run(file) for _ in range(4)]
    eventually(lambda: sum(process.poll() == 75 for process in racers) == 3)
    Path("go").touch()
    assert sorted(process.wait() for process in racers) == [0, 75, 75, 75]
    assert len(lines_of("began")) == 1


def test_a_dead_owner_never_blocks_forbid_and_its_run_waits_its_turn(run):
    file = pipeline(HOLD, "deadline: 90s\noverlap: forbid")
    first = run(file)
    orphan = wait_for_file("began").strip()
    first.kill()
    first.wait()
    second = run(file)
    eventually(lambda: len(lines_of("began")) == 2)
    assert "may not overlap" in headway("resume", orphan, code=2).stderr
    assert statuses() == ["INTERRUPTED", "RUNNING"]
    Path("go").touch()
    assert second.wait() == 0
    assert ask("resume", orphan)["status"] == "SUCCEEDED"


def replacing(compensate):
    Path("stubborn.py").write_text(
        "import os, signal, time\nos.setsid()\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "print(os.getpid(), file=open('stubborn', 'w'), flush=True)\ntime.sleep(90)\n"
    )
    return pipeline(
        f"""
        look:
          run: '[ -e stubborn ] && kill -0 $(cat stubborn) && echo alive >> log; echo start >> log'
        book:
          run: echo book >> log
          compensate: '{compensate}'
          retry: {{attempts: 1}}
        work:
          run: '[ -e stubborn ] || {{ python stubborn.py & wait; }}'
        """,
        "deadline: 90s\ngrace: 1s\noverlap: replace",
    )


def test_replace_starts_once_the_old_run_is_dead_and_put_right(run):
    file = replacing("sleep 0.5; echo unbook >> log")
    old = run(file)
    wait_for_file("stubborn")
    headway("run", file)
    assert old.wait() == 130
    assert lines_of("log") == ["start", "book", "unbook", "start", "book"]
    assert statuses() == ["CANCELLED", "SUCCEEDED"]


def test_replace_does_not_start_if_the_old_run_cannot_be_put_right(run):
    file = replacing("exit 65")
    old = run(file)
    wait_for_file("stubborn")
    headway("run", file, code=75)
    assert old.wait() == 4
    assert lines_of("log") == ["start", "book"]
    assert statuses() == ["NEEDS_ATTENTION", "SKIPPED_OVERLAP"]


def test_of_starts_that_race_to_replace_no_two_run_together(run):
    file = pipeline(HOLD, "deadline: 90s\noverlap: replace")
    racers = [run(file) for _ in range(4)]
    eventually(lambda: sum(process.poll() == 130 for process in racers) == 3)
    Path("go").touch()
    assert sorted(process.wait() for process in racers) == [0, 130, 130, 130]
    spans = sorted((record["started_at"], record["finished_at"]) for record in ask("runs"))
    instants = [instant for span in spans for instant in span]
    assert instants == sorted(instants)
