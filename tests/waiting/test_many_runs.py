"""Many runs wait with no process alive, and each answer carries its run on with the code of that day.

Set WAITING_RUNS=1000 for the full size.
"""

import os
import subprocess
import sys

from headway.store import open_store
from headway.views.queries import list_runs
from tests.cluster.servers import until
from tests.waiting.conftest import everywhere
from tests.waiting.test_wait_stages import processes_in

RUNS = int(os.environ.get("WAITING_RUNS", "12"))
SCRIPT = """
import sys

import headway

job = headway.Pipeline("job", deadline="1h")


@headway.step
def draft(number: int) -> str:
    with open("trace", "a") as trace:
        print("draft", number, file=trace)
    return f"draft {number}"


@job.stage(budget="10m")
def agent(number: int) -> str:
    text = draft(number)
    return f"VERSION: {text}, {headway.wait_for('edit', 'What should change?')}"


if __name__ == "__main__":
    numbers = range(int(sys.argv[2]))
    job.recover()
    runs = [job.start(number=number, run_key=str(number)) for number in numbers]
    if sys.argv[1] == "start":
        for run in runs:
            next(event for event in job.events(run) if (event.kind, event.status) == ("stage", "WAITING"))
    else:
        for run in runs:
            job.answer(run, "edit", f"edit {run.key}")
        for run in runs:
            assert job.wait(run).output == f"new: draft {run.key}, edit {run.key}"
"""


@everywhere
def test_each_answer_carries_its_run_on_after_a_restart_on_new_code(site):
    def deploy(version, task):
        site.write(SCRIPT.replace("VERSION", version), "job.py")
        workers = site.workers(file="job.py") if site.engine == "temporal" else []
        subprocess.run([sys.executable, "job.py", task, str(RUNS)], cwd=site.folder, check=True)
        for worker in workers:
            worker.popen.terminate()
            worker.wait()

    deploy("old", "start")
    until(lambda: not processes_in(site))
    assert [status for _, status in list_runs(open_store())] == ["WAITING"] * RUNS
    deploy("new", "answer")
    assert site.labels == ["draft"] * RUNS
