"""The versions and hardware that the figures belong to."""

import os
import platform
import sqlite3
import tempfile
import textwrap
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from benchmarks.environment import PEERS


def _processor():
    table = Path("/proc/cpuinfo")
    lines = table.read_text().splitlines() if table.exists() else []
    return next((line.partition(": ")[2] for line in lines if "model name" in line), platform.machine())


def _sync_seconds():
    """Every durable figure depends on this, and disks differ a hundredfold."""
    times = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            file.write(bytes(4096))
            began = time.perf_counter()
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return median(times)


def main() -> None:
    print(f"{_processor()}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB")
    print(f"fsync of 4 kB: {_sync_seconds() * 1000:.2f} ms; load average: {os.getloadavg()[0]:.1f}")
    print(f"{platform.platform()}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}")
    names = ["headway", *(line.partition("==")[0] for line in PEERS.read_text().split())]
    print(textwrap.fill(", ".join(f"{name}={version(name)}" for name in names), 100, break_on_hyphens=False))


if __name__ == "__main__":
    main()
