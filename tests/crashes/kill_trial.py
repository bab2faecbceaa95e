"""One `kill -9` of a real runner at a random moment, then two racing `resume`s."""

import os
import subprocess
import time
from collections import Counter

import psutil

from headway.records import RunRecord
from headway.store import open_store
from tests.effects.services import counting_server, serving

# Requests land 30 ms after they are sent, so a sender can die first; `settle` allows for a busy machine.
PIPELINE = """
deadline: 2m
retry: {base: 0}
stages:
  plan:
    run: echo "plan $HEADWAY_ATTEMPT" >> started; setsid sleep 600 & sleep 0.03; echo '[1, 2, 3]'
  publish:
    run: &post curl -sS --noproxy '*' -d x "$SERVICE/$HEADWAY_STAGE$HEADWAY_INDEX/$HEADWAY_KEY"; sleep 0.02
    reconcile: &ask curl -sS --noproxy '*' "$SERVICE/$HEADWAY_STAGE$HEADWAY_INDEX/$HEADWAY_KEY"
    settle: 1s
  write: {call: "steps:write"}
  notify: {for_each: plan, concurrency: 2, run: *post, reconcile: *ask, settle: 1s}
"""
STEPS = """
import subprocess, time, headway

def write(publish):
    with open("started", "a") as started:
        print("write", headway.current().attempt, file=started)
    subprocess.Popen("trap '' TERM; sleep 600", shell=True, start_new_session=True).kill()
    time.sleep(0.03)
    return "text"
"""
EFFECTS = Counter(["publish", "notify0", "notify1", "notify2"])


def kill_trial(folder, share, run_seconds):
    """Kills `share` of the way through `run_seconds`. Returns the stage it hit, and how long it ran."""
    (folder / "p.yaml").write_text(PIPELINE)
    (folder / "steps.py").write_text(STEPS)
    store = open_store(folder / "home", "")
    with serving(counting_server(landing_seconds=0.03)) as service:
        env = {**os.environ, "HEADWAY_HOME": str(store.home), "SERVICE": service.url}

        def start(*words):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
            return subprocess.Popen(["headway", *words], cwd=folder, env=env, **quiet)

        with start("run", "p.yaml") as runner:
            while not store.runs.newest() and runner.poll() is None:
                time.sleep(0.002)
            if share is not None:
                time.sleep(share * run_seconds)
                runner.kill()
            runner.wait()
        before = RunRecord.load(store, "last")
        for racer in [start("resume", "last"), start("resume", "last")]:
            _, errors = racer.communicate(timeout=100)
            assert racer.returncode == 0, errors.decode()
        after = RunRecord.load(store, "last")
        _assert_no_orphans(service.url)

    assert Counter(path.split("/")[1] for path, _ in service.posts) == EFFECTS, service.posts
    started = (folder / "started").read_text().splitlines()
    assert len(started) == len(set(started)), started
    for unit in before.state.units():
        key = (unit.stage, unit.item)
        if unit.status == "SUCCEEDED":
            assert after.state.attempts.get(key) == before.state.attempts.get(key), f"{key} was redone"
            assert f"{unit.stage} {len(before.stage(unit.stage).attempts) + 1}" not in started
    hit = next((name for name, stage in before.stages.items() if stage.status != "SUCCEEDED"), None)
    return hit, (after.finished_at - after.started_at).total_seconds()


def _assert_no_orphans(marker):
    """Idle keepers leave a moment after their runner does."""
    for _ in range(200):
        everyone = psutil.process_iter(["environ", "cmdline"])
        left = [p.info["cmdline"] for p in everyone if (p.info["environ"] or {}).get("SERVICE") == marker]
        if not left:
            return
        time.sleep(0.025)
    raise AssertionError(f"orphans: {left}")
