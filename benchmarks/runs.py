"""Five durable stages passing 1 kB, beside LangGraph and DBOS: one run, 1,000 at once, and a cold start.

Each figure comes from a fresh process and a fresh store. Systems take turns, and the median round counts.
"""

import compileall
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

PEERS = [("langgraph", "sqlite"), ("dbos", "sqlite-wal")]
OURS = [("headway", "process"), ("headway", "task")]
AT_ONCE = 1000


def measure(system, variant, mode, count):
    """Seconds, and the peak MB of the whole process tree (shared pages counted once)."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.contestants", system, variant, mode, str(count), folder]
        if mode == "cold":  # The store exists already, as it does for a job that cron starts.
            subprocess.run([*command[:-2], "0", folder], check=True, stdout=subprocess.DEVNULL)
        began, peak = time.perf_counter(), 0
        with psutil.Popen(command, stdout=subprocess.PIPE) as process:
            while mode == "many" and process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    tree = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(member.memory_full_info().pss for member in tree))
                time.sleep(0.05)
            seconds = float(process.stdout.readline())
            return time.perf_counter() - began if mode == "cold" else seconds, peak / 1e6


def table(title, entrants, mode, count, rounds, show):
    results = {entrant: [] for entrant in entrants}
    for _ in range(rounds):
        for entrant in entrants:
            results[entrant].append(measure(*entrant, mode, count))
    medians = {
        entrant: [median(column) for column in zip(*rows, strict=True)] for entrant, rows in results.items()
    }
    best_peer = min(medians[peer][0] for peer in PEERS)
    print(f"\n{title}")
    for (system, variant), (seconds, megabytes) in medians.items():
        memory = f"{megabytes:5.0f} MB" if megabytes else ""
        ratio = f"{best_peer / seconds:5.1f}x the best peer" if system == "headway" else ""
        print(f"  {system:10} {variant:16} {show(seconds):>12} {memory} {ratio}", flush=True)


def main():
    # pip compiled the peers as it installed them; an editable install is not compiled.
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)
    with_effects = [("headway", "process-effects"), ("headway", "task-effects")]
    table("One run", PEERS + OURS + with_effects, "one", 300, 9, lambda s: f"{s * 1000:.2f} ms")
    table(
        "One run of async stages, awaited",
        PEERS + OURS[1:],
        "awaited",
        300,
        5,
        lambda s: f"{s * 1000:.2f} ms",
    )
    table(
        f"{AT_ONCE:,} runs at once", PEERS + OURS, "many", AT_ONCE, 5, lambda s: f"{AT_ONCE / s:.0f} runs/s"
    )
    table("Cold start to result", PEERS + OURS, "cold", 1, 5, lambda s: f"{s:.3f} s")


if __name__ == "__main__":
    main()
