"""One stage over many items, straight through and with a kill halfway."""

import json
import time
from collections import Counter

from benchmarks.untuned.workspace import HEADWAY, Workspace, heading, row

COUNTS = (1000, 10_000, 100_000)
CONCURRENCY = 8
KINDS = {
    "commands": {"run": "echo $((HEADWAY_ITEM * 2))"},
    "functions": {"call": "steps:double"},
    "tasks": {"call": "steps:double_async", "isolation": "task"},
}


def _file(space, options, count):
    (space.folder / "items.json").write_text(json.dumps(list(range(count))))
    return space.pipeline({"items": {"run": "cat items.json"}, "each": {"for_each": "items", **options}})


def _check(space, count):
    outputs = [int(result["output"]) for result in json.loads(space.output.read_bytes())["results"]]
    assert outputs == [item * 2 for item in range(count)]


def straight(options, count):
    with Workspace() as space:
        cost = space.cost(HEADWAY, "run", _file(space, options, count))
        _check(space, count)
        return cost


def killed_halfway(count):
    with Workspace() as space:
        tally = space.folder / "tally"
        tally.touch()
        half = sum(len(f"{item}\n") for item in range(count // 2))
        with space.start(HEADWAY, "run", _file(space, {"call": "steps:tally"}, count)) as runner:
            while tally.stat().st_size < half and runner.poll() is None:
                time.sleep(0.005)
            runner.kill()
        cost = space.cost(HEADWAY, "resume", "last")
        _check(space, count)
        repeated = sum(times > 1 for times in Counter(tally.read_text().split()).values())
        assert repeated <= CONCURRENCY, f"{repeated} items ran twice: more than were running at the kill"
        return {
            "functions, resumed after kill -9 halfway": cost,
            "  items run twice (running at the kill)": repeated,
            "headway show": space.cost(HEADWAY, "show", "last"),
            "headway show --json": space.cost(HEADWAY, "show", "last", "--json"),
        }


def main():
    heading(f"Fan-outs, {CONCURRENCY} at a time", *(f"{count:,} items" for count in COUNTS))
    for kind, options in KINDS.items():
        # Starting 100,000 shells takes minutes, whoever starts them.
        row(kind, *(straight(options, count) for count in COUNTS[: 2 if kind == "commands" else None]))
    columns = [killed_halfway(count) for count in COUNTS]
    for name in columns[0]:
        row(name, *(column[name] for column in columns))
