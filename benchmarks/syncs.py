"""How often each system of the five-stage table syncs its disk, as strace sees it."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ENTRANTS = [
    ("langgraph", "sqlite"),
    ("dbos", "sqlite-wal"),
    ("headway", "process"),
    ("headway", "task"),
    ("headway", "process-effects"),
]
FEW, MANY = 10, 110


def syncs(system, variant, runs):
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        strace = ["strace", "--follow-forks", "--seccomp-bpf", "--trace=fsync,fdatasync", "--output", trace]
        contestant = [
            sys.executable,
            "-m",
            "benchmarks.contestants",
            system,
            variant,
            "one",
            str(runs),
            folder,
        ]
        subprocess.run([*strace, *contestant], check=True, stdout=subprocess.DEVNULL)
        return trace.read_text().count("sync(")


def main() -> None:
    if not shutil.which("strace"):
        sys.exit("Counting syncs needs strace, on Linux.")
    print("fsync and fdatasync calls in one run of five stages")
    for system, variant in ENTRANTS:
        # The difference leaves out what it takes to create the store.
        each = (syncs(system, variant, MANY) - syncs(system, variant, FEW)) / (MANY - FEW)
        print(f"  {system:10} {variant:16} {each:5.1f}", flush=True)


if __name__ == "__main__":
    main()
