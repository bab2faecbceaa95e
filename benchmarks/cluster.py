"""Five stages passing 1 kB: on PostgreSQL beside DBOS, and on Temporal beside a plain workflow.

Both sides of a table use the same servers, with a fresh database each. They take turns; the median counts.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from statistics import median
from subprocess import DEVNULL

import psutil
import psycopg

from benchmarks.environment import ROOT

WORKER_FILE = """
from benchmarks.contestants.with_headway import _pipeline
bench = _pipeline(None, {variant!r})
"""
ON_POSTGRES = [
    ("dbos_postgres", "default"),
    ("headway", "process"),
    ("headway", "task"),
    ("headway", "task-effects"),
]
ON_TEMPORAL = [("temporal", "plain"), ("headway", "process")]


def sql(statement, url=None):
    with psycopg.connect(url or os.environ["CLUSTER_STORE"], autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@contextmanager
def stand(system, variant, with_worker):
    """A database, and a worker in its own process. Gives a function that plays runs, and the environment."""
    name = f"bench_{os.urandom(6).hex()}"
    sql(f"CREATE DATABASE {name}")
    env = {**os.environ, "HEADWAY_STORE": f"{os.environ['CLUSTER_STORE'].rpartition('/')[0]}/{name}"}
    with ExitStack() as stack:
        stack.callback(sql, f"DROP DATABASE {name} WITH (FORCE)")
        folder, worker = stack.enter_context(tempfile.TemporaryDirectory()), None
        if with_worker:
            env |= {"HEADWAY_TEMPORAL": env["CLUSTER_TEMPORAL"], "HEADWAY_HOME": f"{folder}/worker"}
            with open(f"{folder}/bench.py", "w") as file:
                file.write(WORKER_FILE.format(variant=variant))
            ours = ["headway", "worker", file.name, "--concurrency", "100"]
            command = ours if system == "headway" else ["benchmarks.contestants.with_temporal"]
            worker = psutil.Popen([sys.executable, "-m", *command], env=env, stdout=DEVNULL, stderr=DEVNULL)
            stack.callback(worker.wait)
            stack.callback(worker.terminate)

        def play(mode, count):
            command = ["benchmarks.contestants", system, variant, mode, str(count), f"{folder}/client"]
            return float(subprocess.check_output([sys.executable, "-m", *command], env=env))

        yield play, env["HEADWAY_STORE"], worker


def table(title, entrants, with_worker, rounds, in_a_row, at_once):
    results = {entrant: [] for entrant in entrants}
    for _ in range(rounds):
        for entrant in entrants:
            with stand(*entrant, with_worker) as (play, _, _):
                results[entrant].append((play("one", in_a_row), at_once / play("many", at_once)))
    medians = {entrant: [median(c) for c in zip(*rows, strict=True)] for entrant, rows in results.items()}
    peer_seconds, peer_rate = medians[entrants[0]]
    print(f"\n{title}: one run, and {at_once} at once")
    for (system, variant), (seconds, rate) in medians.items():
        ratios = f"{peer_seconds / seconds:5.1f}x {rate / peer_rate:5.1f}x" if system == "headway" else ""
        print(f"  {system:13} {variant:16} {seconds * 1000:7.1f} ms {rate:7.1f} runs/s {ratios}", flush=True)


def cpu_seconds(process):
    """With its descendants, living and dead."""
    return sum(sum(member.cpu_times()[:4]) for member in [process, *process.children(recursive=True)])


def listener(address):
    port = int(address.rpartition(":")[2].partition("/")[0])
    sockets = psutil.net_connections("tcp")
    return psutil.Process(next(s.pid for s in sockets if s.laddr.port == port and s.status == "LISTEN"))


def costs(runs=100, rounds=2):
    """What sizing starts from. It includes the client's polling of the store."""
    with stand("headway", "process", with_worker=True) as (play, url, worker):
        postgres, temporal = listener(url), listener(os.environ["CLUSTER_TEMPORAL"])

        def meters():
            time.sleep(3)  # A workflow ends a little after its run.
            return {
                "worker CPU, ms": 1000 * cpu_seconds(worker),
                "PostgreSQL CPU, ms": 1000 * cpu_seconds(postgres),
                "Temporal CPU, ms": 1000 * cpu_seconds(temporal),
                "stored, kB": sql("SELECT pg_database_size(current_database())", url) / 1000,
                "write-ahead log, kB": float(sql("SELECT pg_current_wal_lsn() - '0/0'")) / 1000,
            }

        play("many", runs)
        before = meters()
        for _ in range(rounds):
            play("many", runs - 1)  # It plays one more to warm up.
        print("\nEach run on Temporal costs")
        for name, after in meters().items():
            print(f"  {name:22} {(after - before[name]) / (runs * rounds):7.1f}")
        print(f"  {'the worker holds, MB':22} {worker.memory_info().rss / 1e6:7.0f}")


def main() -> None:
    if "CLUSTER_STORE" not in os.environ:
        command = [ROOT / "scripts/cluster", "with", sys.executable, "-m", "benchmarks.cluster"]
        sys.exit(subprocess.run(command).returncode)
    table("On PostgreSQL alone", ON_POSTGRES, False, rounds=5, in_a_row=300, at_once=300)
    table("On Temporal's development server", ON_TEMPORAL, True, rounds=3, in_a_row=15, at_once=100)
    costs()


if __name__ == "__main__":
    main()
