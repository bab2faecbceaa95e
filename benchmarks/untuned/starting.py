"""From typing a command to its exit."""

from statistics import median

from benchmarks.untuned.workspace import HEADWAY, PYTHON, Workspace, heading, row

ROUNDS = 7


def main():
    heading(f"Starting, median of {ROUNDS}")
    with Workspace() as space:
        commands = space.pipeline({f"s{n}": {"run": "echo x"} for n in range(5)}, "commands")
        functions = space.pipeline({f"s{n}": {"call": "steps:nothing"} for n in range(5)}, "functions")
        cases = {
            "python -c pass": (PYTHON, "-c", "pass"),
            "headway --help": (HEADWAY, "--help"),
            "headway run --help": (HEADWAY, "run", "--help"),
            "headway check, 5 commands": (HEADWAY, "check", commands),
            "headway exec -- true": (HEADWAY, "exec", "--deadline", "1m", "--", "true"),
            "headway run, 5 commands": (HEADWAY, "run", commands),
            "headway run, 5 functions": (HEADWAY, "run", functions),
        }
        rounds = [[space.seconds(*command) for command in cases.values()] for _ in range(ROUNDS)]
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        row(name, f"{median(times) * 1000:.0f} ms")
