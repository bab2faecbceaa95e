"""Runs the blog pipeline with a planner that hangs, and checks what Headway did about it.

Arguments are passed on to `headway run`.
"""

import json
import os
import re
import subprocess
import sys
import textwrap
from datetime import datetime
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
HEADWAY = [sys.executable, "-m", "headway"]


def ask(*arguments):
    return subprocess.run([*HEADWAY, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def say(text):
    print(f"\n{text}\n", flush=True)


def confirm(holds, claim):
    print(f"  {'ok' if holds else 'NOT SO'}: {claim}", flush=True)
    return holds


def main():
    # The demo keeps out of your own history.
    home = os.environ.setdefault("HEADWAY_HOME", str(HERE / "out" / "home"))
    pipeline = os.path.relpath(HERE / "pipeline.yaml")

    say("1. Five stages share one deadline. This is the most that each may take:")
    subprocess.run([*HEADWAY, "check", pipeline], check=True)

    say("2. The planner's first attempt prints half a plan, starts a child process, and hangs.")
    command = [*HEADWAY, "run", pipeline, "--input", "hang=true", "--json", *sys.argv[1:]]
    ended = subprocess.run(command, stdout=subprocess.PIPE)
    if ended.returncode:
        sys.exit(ended.returncode)
    run = json.loads(ended.stdout)

    say("3. Where the time went:")
    subprocess.run([*HEADWAY, "show", run["run_id"]], check=True)

    say("4. The half plan was kept for you to read, and no stage saw it:")
    partial = ask("artifact", run["run_id"], "planner", "--partial", "--attempt", "1")
    print(textwrap.indent(partial, "    "))

    say("5. Checks:")
    hung = run["stages"]["planner"]["attempts"][0]
    child = int(re.search(r"child process (\d+)", ask("logs", run["run_id"], "planner"))[1])
    post = Path(run["output"]["published"])
    spare = datetime.fromisoformat(run["global_deadline_at"]) - datetime.fromisoformat(run["finished_at"])
    checks = [
        confirm(
            hung["status"] == "TIMED_OUT", f"the hang was stopped at {hung['attempt_budget_seconds']:g}s"
        ),
        confirm(not psutil.pid_exists(child), f"its child process {child} is dead"),
        confirm(hung["artifact_state"] == "PARTIAL_UNVERIFIED", "its partial output was set aside"),
        confirm(post.read_text() == ask("artifact", run["run_id"], "writer"), f"the post is in {post}"),
        confirm(spare.total_seconds() > 0, f"it was published with {spare.total_seconds():.0f}s to spare"),
    ]
    say(f"Look around: HEADWAY_HOME={home} {Path(sys.executable).with_name('headway')} logs last")
    sys.exit(0 if all(checks) else 1)


if __name__ == "__main__":
    main()
