"""Headway inside programs that fork, use threads, and end at awkward moments."""

import textwrap
from pathlib import Path

import pytest

from tests.cli.shell import ask, pipeline
from tests.hardening.programs import is_dead, python, wait_until

JOB = """
import asyncio, multiprocessing, os, threading, time, warnings, headway
from concurrent.futures import ThreadPoolExecutor
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
job = headway.Pipeline("job", deadline=100)

@job.stage
def double(number: int) -> int:
    return 2 * number

job.add("show", run="cat $HEADWAY_IN/double")

def twice(number):
    return int(job.run(number=number).output)
"""
HANGS = """
work: {run: "echo $$ > pid.new; mv pid.new pid; exec sleep 600"}
tidy: {run: "echo tidied > tidied", always: true}
"""


def with_job(main):
    return python(JOB + "if __name__ == '__main__':\n" + textwrap.indent(textwrap.dedent(main), "    "))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_runs_in_a_pool_of_processes_before_and_after_the_parents_own(method):
    main = f"""
        first = twice(100)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            results = pool.map(twice, range(12))
        print(first, sum(results), twice(200))
    """
    assert with_job(main) == "200 132 400\n"
    assert [run["status"] for run in ask("runs")] == ["SUCCEEDED"] * 14


def test_a_forked_child_loses_nothing_when_its_parent_ends_first():
    """SQLite's locks are per process, and a child inherits the belief that it holds its parent's."""
    main = """
        twice(1)
        parent = os.getpid()
        if os.fork() == 0:
            twice(2)
            open("begun", "w").close()
            while os.getppid() == parent:
                time.sleep(0.01)
            print(twice(3), flush=True)
            os._exit(0)
        while not os.path.exists("begun"):
            time.sleep(0.01)
    """
    assert with_job(main) == "6\n"
    assert [run["status"] for run in ask("runs")] == ["SUCCEEDED"] * 3


def test_forking_while_other_threads_drive_runs():
    main = """
        twice(0)
        with ThreadPoolExecutor(2) as threads:
            theirs = threads.map(twice, range(150))
            for number in range(10):
                child = multiprocessing.get_context("fork").Process(target=twice, args=(number,))
                child.start()
                child.join(30)
                assert child.exitcode == 0, child.kill()
        print(sum(theirs))
    """
    assert with_job(main) == "22350\n"
    assert len(ask("runs", "--limit", "0", "--status", "succeeded")) == 161


def test_a_stage_may_use_a_pool_of_processes():
    source = """
        import multiprocessing, headway
        job = headway.Pipeline("job", deadline=100)
        def square(number):
            return number * number
        @job.stage
        def total() -> int:
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return sum(pool.map(square, range(4)))
        if __name__ == "__main__":
            print(job.run().output)
    """
    assert python(source) == "14\n"


def test_a_stage_may_run_another_pipeline():
    main = """
        outer = headway.Pipeline("outer", deadline=100)
        outer.add("inner", call=lambda number: headway.Pipeline.load("p.yaml").run().output * number)
        print(outer.run(number=2).output, outer.run(number=1).output)
    """
    pipeline("only: {run: printf x}", name="p")
    assert with_job(main) == "xx x\n"


def test_runs_from_many_threads_leave_no_descriptors_behind():
    main = """
        def batch():
            with ThreadPoolExecutor(32) as threads:
                assert list(threads.map(twice, range(32))) == list(range(0, 64, 2))
        for _ in range(4):
            batch()
        import psutil
        print(len(psutil.Process().open_files()) < 80)  # SQLite keeps those of its busiest moment.
    """
    assert with_job(main) == "True\n"


def test_a_loop_that_ends_with_a_run_in_flight_cancels_it():
    source = f"""
        import asyncio, os, headway
        async def main():
            task = asyncio.create_task(headway.Pipeline.load({pipeline(HANGS)!r}).arun())
            while not os.path.exists("pid"):
                await asyncio.sleep(0.01)
        asyncio.run(main())
    """
    python(source)
    assert is_dead(Path("pid").read_text()) and Path("tidied").exists()
    assert ask("show", "last")["status"] == "CANCELLED"


def test_a_program_that_exits_under_a_daemon_threads_run_leaves_it_interrupted():
    source = f"""
        import os, threading, time, headway
        threading.Thread(target=headway.Pipeline.load({pipeline(HANGS)!r}).run, daemon=True).start()
        while not os.path.exists("pid"):
            time.sleep(0.01)
    """
    python(source)
    wait_until(lambda: is_dead(Path("pid").read_text()))
    assert ask("show", "last")["status"] == "INTERRUPTED"


@pytest.mark.parametrize(
    "habit",
    [
        "import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "os.close(0); os.dup2(1, 9); os.close(1); os.close(2); import sys; sys.stdout = open(9, 'w')",
        "twice(1); import shutil; shutil.rmtree(os.environ['HEADWAY_HOME'])",
        "twice(1); import shutil; shutil.rmtree(os.environ['HEADWAY_HOME'] + '/scratch')",
        "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
        "held = [os.dup(1) for _ in range(1100) if os.sysconf('SC_OPEN_MAX') > 2000]",
    ],
)
def test_habits_of_daemons(habit):
    assert with_job(f"{habit}\nprint(twice(21))") == "42\n"
