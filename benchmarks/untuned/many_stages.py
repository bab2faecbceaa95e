"""Pipelines of many stages, which do nothing or wait a second."""

from benchmarks.untuned.workspace import HEADWAY, PYTHON, Workspace, heading, row

IDLE = {
    "commands": {"run": "echo x"},
    "functions": {"call": "steps:nothing"},
    "tasks": {"call": "steps:nothing_async", "isolation": "task"},
}
WAITING = {
    "commands": {"run": "sleep 1"},
    "functions": {"call": "steps:wait"},
    "async functions": {"call": "steps:wait_async"},
    "tasks": {"call": "steps:wait_async", "isolation": "task"},
}
SHAPES = {"chain": {}, "wide": {"needs": []}}
BARE = (
    "import subprocess, sys\n"
    "for _ in range(int(sys.argv[1])): subprocess.run(['sh', '-c', 'echo x'], capture_output=True)"
)


def from_file(options, count, verb="run"):
    with Workspace() as space:
        return space.cost(HEADWAY, verb, space.pipeline({f"s{n}": options for n in range(count)}))


def from_python(*arguments):
    with Workspace() as space:
        return space.cost(PYTHON, *map(str, arguments))


def main():
    counts = (100, 1000)
    heading("Stages that do nothing", *(f"{count:,} stages" for count in counts))
    row("headway check", *(from_file(IDLE["commands"], count, "check") for count in counts))
    bare = [from_python("-c", BARE, count) for count in counts]
    row("bare `sh -c`, in a Python loop", *bare)
    costs = {}
    for kind, options in IDLE.items():
        for shape, needs in SHAPES.items():
            costs[kind, shape] = [from_file(options | needs, count) for count in counts]
            row(f"YAML, {kind}, {shape}", *costs[kind, shape])
    for shape in SHAPES:
        row(f"Python API, functions, {shape}", *(from_python("steps.py", shape, count) for count in counts))
    ours, theirs = (
        (many.seconds - few.seconds) / (counts[1] - counts[0])
        for few, many in (costs["commands", "chain"], bare)
    )
    print(f"  One more command stage: {ours * 1000:.2f} ms, {ours / theirs:.1f} times a bare `sh -c`")

    counts = (20, 200)
    heading("Stages that each wait a second, side by side", *(f"{count} stages" for count in counts))
    for kind, options in WAITING.items():
        row(kind, *(from_file(options | SHAPES["wide"], count) for count in counts))
