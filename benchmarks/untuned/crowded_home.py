"""Every command that reads or changes a home, when it holds many real runs."""

import asyncio
import json

from benchmarks.untuned.workspace import HEADWAY, Workspace, heading, row
from headway import PermanentError, Pipeline, RunFailed

COUNTS = (10_000, 100_000)
BATCH = 500
ONE_FAILS_IN = 50
COMMANDS = (
    "run bench.yaml",
    "run bench.yaml --key nightly",
    "exec --deadline 1m --overlap forbid -- true",
    "runs",
    "runs bench --status failed",
    "runs --limit 0",
    "show last",
    "logs last",
    "artifact last",
    "resume last",
    "retry last --from command",
    "breakers",
    "dlq list",
    "dlq show {letter}",
    "dlq resolve {letter}",
    "report",
    "simulate bench.yaml --runs 1000",
    "advise bench.yaml",
    "prune --older-than 30d",
)


async def plan(number: int) -> int:
    return number


async def write(plan: int) -> str:
    if plan % ONE_FAILS_IN == 0:
        raise PermanentError("no such topic")
    return f"post {plan}"


async def fill(home, numbers):
    pipeline = Pipeline("bench", deadline="1h", home=home, isolation="task")
    pipeline.stage(plan)
    pipeline.stage(write)
    for start in range(0, len(numbers), BATCH):
        runs = [pipeline.arun(number=number) for number in numbers[start : start + BATCH]]
        for result in await asyncio.gather(*runs, return_exceptions=True):
            if isinstance(result, BaseException) and not isinstance(result, RunFailed):
                raise result


def main():
    heading("A crowded home: headway ...", *(f"{count:,} runs" for count in COUNTS))
    costs = {command: [] for command in COMMANDS}
    with Workspace() as space:
        space.pipeline({"plan": {"run": "echo x"}, "write": {"run": "echo x"}})
        for had, count in zip((0, *COUNTS), COUNTS, strict=False):
            asyncio.run(fill(space.home, range(had, count)))
            space.seconds(HEADWAY, "dlq", "list", "--json")
            letter = json.loads(space.output.read_bytes())[0]["id"]
            for command in COMMANDS:
                costs[command].append(space.cost(HEADWAY, *command.format(letter=letter).split()))
        for command, measured in costs.items():
            row(command.format(letter="ID"), *measured)
        row("prune --older-than 1s (deletes them)", "", space.cost(HEADWAY, "prune", "--older-than", "1s"))
