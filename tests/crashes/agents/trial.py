"""One run of an agent whose worker, runner or both get `kill -9` again and again, until it succeeds."""

import json
import os
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from headway.store import open_store
from headway.views.records import RunRecord
from tests.crashes.agents.agent import TURNS
from tests.crashes.kill_trial import kill_together
from tests.effects.services import Counting, counting_server, serving

VICTIMS = (["worker"], ["worker"], ["runner"], ["runner", "worker"])
LANDING_SECONDS = 0.015


class WithModel(Counting):
    def do_POST(self):
        if not self.path.endswith("/chat/completions"):
            return super().do_POST()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.trace.open("a") as trace:
            trace.write(f"begin model {request['user']}\n")
        choice = {"message": {"role": "assistant", "content": os.urandom(4).hex()}, "finish_reason": "stop"}
        self._reply(200, {"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})


def kill_agent(folder, random, most_kills):
    """Returns a count of the kills by victim, and of the doubts that a person had to settle."""
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    store, tally, server = open_store(folder / "home", ""), Counter(), counting_server(LANDING_SECONDS)
    server.RequestHandlerClass, server.trace = WithModel, folder / "trace"
    server.trace.touch()
    with serving(server):
        places = {
            "HEADWAY_HOME": str(store.home),
            "SERVICE": server.url,
            "OPENAI_BASE_URL": f"{server.url}/v1",
        }
        words, kills = ["run", "agent.py"], 0
        while words:
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            with psutil.Popen(["headway", *words], cwd=folder, env=os.environ | places, **quiet) as runner:
                while kills < most_kills and (worker := _next_worker_to_progress(server.trace, runner)):
                    time.sleep(random.random() * 0.05)
                    if (
                        _lines(server.trace)[-1] == ["end", "look_up", str(TURNS - 1)]
                        or not worker.is_running()
                    ):
                        continue
                    victims = random.choice(VICTIMS)
                    kill_together([{"worker": worker, "runner": runner}[name] for name in victims])
                    tally[" and ".join(victims)] += 1
                    kills += 1
                    if "runner" in victims:
                        break
                runner.wait(200)
            words = _what_a_person_types(RunRecord.load(store, "last"), server, tally)
    _check(_lines(server.trace), [path.split("/")[1:] for path, _ in server.posts])
    return tally


def _lines(trace):
    return [line.split() for line in trace.read_text().splitlines()]


def _next_worker_to_progress(trace, runner):
    """Waits until a model call is really made, so that the kill does not fall in a start or a replay."""
    seen = len(_lines(trace))
    while runner.poll() is None:
        lines = _lines(trace)
        if any(line[:2] == ["begin", "model"] for line in lines[seen:]):
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(int([line[1] for line in lines if line[0] == "worker"][-1]))
            seen = len(lines)
        time.sleep(0.004)
    return None


def _what_a_person_types(record, server, tally):
    if record.status == "INTERRUPTED":
        return ["resume", "last"]
    if record.status == "SUCCEEDED":
        return None
    assert record.status == "NEEDS_ATTENTION", record.error
    [step] = record.steps_to_decide
    assert step.name == "mail", f"{step.path} should have needed nobody: {step.error}"
    tally["doubts"] += 1
    time.sleep(1)  # A request that was sent has landed by now.
    happened = any(path.startswith(f"/mail/{step.arguments['turn']}/") for path, _ in server.posts)
    answer = ["--attempt", str(len(step.attempts)), "--happened" if happened else "--not-happened"]
    return ["reconcile", "last", step.path, *answer]


def _check(lines, posts):
    ended = set()
    for word, *what in lines:
        assert word != "begin" or tuple(what) not in ended, f"{what} had finished, and was done again"
        ended |= {tuple(what)} if word == "end" else set()
    # The service counts an idempotent request once for each key.
    effects = [
        *(post for post in posts if post[0] != "upsert"),
        *{tuple(p) for p in posts if p[0] == "upsert"},
    ]
    assert sorted(int(turn) for _, turn, _ in effects) == list(range(TURNS)), posts
