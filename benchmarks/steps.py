"""A loop of durable steps that each return 1 kB, beside DBOS in WAL mode and LangGraph's tasks.

Each figure comes from a fresh process and store, and is timed inside the loop. A replay is the same loop
run again after it failed at its end. Systems take turns, and the best round counts.
"""

import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time

SIZES = {200: 2, 2_000: 1, 20_000: 1}
"""These are the numbers of steps, with how many rounds each gets."""
PEERS = ("dbos", "langgraph")
OURS = ("headway", "headway effects")
_LONGEST_SECONDS = 50


def work(number: int) -> str:
    return f"{number:08}" * int(os.environ.get("BENCH_WORDS", 128))


def timed_loop(step, count, path):
    """Append to `path` what the loop took, and the peak memory of the process that ran it."""
    began = time.perf_counter()
    for number in range(count):
        assert step(number).startswith(f"{number:08}")
    with open(path, "a") as file:
        seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(json.dumps([seconds, peak / 1024]), file=file)
    with open(path) as file:
        return len(file.readlines()) == 1


def with_headway(folder, count, *, effect):
    import headway

    pipeline = headway.Pipeline("steps", deadline="1h", home=folder, retry={"base": 0})
    step = headway.step(effect=effect or None)(work)

    @pipeline.stage
    def agent():
        if timed_loop(step, count, f"{folder}/times"):
            raise headway.TransientError("Run it again.", kind="overloaded")

    pipeline.run()


def with_dbos(folder, count):
    from dbos import DBOS

    step = DBOS.step()(work)

    @DBOS.workflow()
    def agent():
        timed_loop(step, count, f"{folder}/times")
        return DBOS.workflow_id

    sqlite3.connect(f"{folder}/dbos.db").execute("PRAGMA journal_mode = WAL").connection.close()
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{folder}/dbos.db", "log_level": "ERROR"})
    DBOS.launch()
    DBOS.fork_workflow(agent(), count + 1).get_result()
    DBOS.destroy()


def with_langgraph(folder, count):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.func import entrypoint, task

    step = task(work)

    @entrypoint(checkpointer=SqliteSaver(sqlite3.connect(f"{folder}/graph.db", check_same_thread=False)))
    def agent(_):
        if timed_loop(lambda number: step(number).result(), count, f"{folder}/times"):
            raise InterruptedError

    options = {"config": {"configurable": {"thread_id": "1"}}, "durability": "sync"}
    try:
        agent.invoke(1, **options)
    except InterruptedError:
        agent.invoke(None, **options)


def play(system, count, folder):
    if system in OURS:
        with_headway(folder, count, effect=system != "headway")
    else:
        {"dbos": with_dbos, "langgraph": with_langgraph}[system](folder, count)
    with open(f"{folder}/times", "a") as file:
        print(json.dumps([0, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]), file=file)


def measure(system, count, words=128):
    """Return ms a step, ms a replayed step, and the peak MB of any of its processes; None past the limit."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.steps", system, str(count), folder]
        try:
            subprocess.run(
                command, check=True, timeout=_LONGEST_SECONDS, env=os.environ | {"BENCH_WORDS": str(words)}
            )
        except subprocess.TimeoutExpired:
            if system in OURS:
                raise
        with open(f"{folder}/times", "a+") as file:
            file.seek(0)
            rows = [json.loads(line) for line in file]
    times = [seconds * 1000 / count for seconds, _ in rows[:2]]
    return *times, *[None] * (2 - len(times)), max((peak for _, peak in rows), default=None)


def best(figures):
    return min(filter(None, figures), default=None)


def main():
    print(f"{'':24}{'a step':>12}{'':7}{'replayed':>12}{'':7}{'memory':>9}")
    for count, rounds in SIZES.items():
        samples = {system: [] for system in (*PEERS, *OURS)}
        for _ in range(rounds):
            for system, results in samples.items():
                results.append(measure(system, count))
        figures = {
            system: [best(column) for column in zip(*results, strict=True)]
            for system, results in samples.items()
        }
        print(f"{count:,} steps")
        for system, (*times, megabytes) in figures.items():
            row = f"  {system:22}"
            for column, ours in enumerate(times):
                peer = best(figures[each][column] for each in PEERS)
                row += f"{ours:9.3f} ms" if ours else f"{f'over {_LONGEST_SECONDS} s':>12}"
                row += f"{peer / ours:6.1f}x" if system in OURS and peer else " " * 7
            print(row + (f"{megabytes:6.0f} MB" if megabytes else ""), flush=True)
    print("\nMemory at 2,000 steps with results of 1 kB and of 50 kB")
    for system in OURS:
        small, large = (measure(system, 2_000, words)[2] for words in (128, 6400))
        print(f"  {system:22}{small:6.0f} MB{large:6.0f} MB", flush=True)


if __name__ == "__main__":
    play(sys.argv[1], int(sys.argv[2]), sys.argv[3]) if sys.argv[1:] else main()
