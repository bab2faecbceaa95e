"""A file of 1 kB rows through a group of three durable stages, beside LangGraph and DBOS.

Headway's time includes checking and copying the file, and gathering the results. A peer is handed its rows in
memory, and runs a workflow for each. Of its two ways, one after another or all at once, the faster counts.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

from benchmarks import runs
from benchmarks.contestants.payloads.as_dict import make, step

SIZES = (2_000, 20_000)
LARGEST = 100_000
TARGET = 4


def first(item: dict) -> dict:
    return step(item)


def second(first: dict) -> dict:
    return step(first)


def third(second: dict) -> dict:
    return step(second)


async def first_task(item: dict) -> dict:
    return step(item)


async def second_task(first: dict) -> dict:
    return step(first)


async def third_task(second: dict) -> dict:
    return step(second)


def play(isolation, count, folder):
    """Print the seconds that a batch takes, and the runner's peak MB."""
    import headway

    pipeline = headway.Pipeline("batch", deadline="1h", home=folder, isolation=isolation)
    group = pipeline.group("rows", for_each={"file": "input.file"})
    for name in ("first", "second", "third"):
        group.add(name, call=globals()[f"{name}_task" if isolation == "task" else name])
    with open(f"{folder}/rows.jsonl", "w") as file:
        file.writelines(json.dumps(make(number)) + "\n" for number in range(count))
    began = time.perf_counter()
    record = pipeline.run(file=file.name)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    outputs = (row["output"] for row in record.stage("rows").rows())
    assert all(output == make(number, 3) for number, output in zip(range(count), outputs, strict=True))
    print(seconds, peak / (1e6 if sys.platform == "darwin" else 1e3))


def ours(isolation, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.batches", isolation, str(count), folder]
        return [float(figure) for figure in subprocess.check_output(command).split()]


def theirs(peer, mode, count):
    seconds, _ = runs.measure(*peer, "dict", mode, count)
    return seconds * count if mode == "one" else seconds


def main():
    os.environ["BENCH_STAGES"] = "3"
    small, large = SIZES
    seconds = {}
    for peer in runs.PEERS:
        took, mode = min((theirs(peer, mode, small), mode) for mode in ("one", "many"))
        seconds[peer] = [took, theirs(peer, mode, large)]
    best = [min(column) for column in zip(*seconds.values(), strict=True)]
    for entrant in runs.OURS:
        seconds[entrant] = [ours(entrant[1], count)[0] for count in SIZES]
    print(
        f"{f'Three stages a row (target {TARGET}x)':34}"
        + "".join(f"{n:>9,} rows{'':7}" for n in SIZES).rstrip()
    )
    for entrant, row in seconds.items():
        ratios = [f"{peer / own:6.1f}x" * (entrant in runs.OURS) for peer, own in zip(best, row, strict=True)]
        cells = (f"{own:12.2f} s{ratio:7}" for own, ratio in zip(row, ratios, strict=True))
        print(f"  {entrant[0]:10} {entrant[1]:21}{''.join(cells)}".rstrip())
    took, peak = ours("task", LARGEST)
    print(f"\n{LARGEST:,} rows as tasks: {took:.1f} s, and {peak:.0f} MB at the peak (target 400 MB)")


if __name__ == "__main__":
    if sys.argv[1:]:
        play(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        main()
