"""How long the commands that choose budgets take, from start to exit.

With the path of a folder of LLMPerf latency files as its argument, it also judges advice on them.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from hashlib import sha256
from itertools import chain
from pathlib import Path

from headway import insight
from headway.authoring import load
from headway.core.artifacts import Artifact, Blob
from headway.insight.evidence import load_evidence
from headway.insight.world import SampledWorld
from headway.store import open_store
from headway.store.runs import RunRows

BLOG = Path(__file__).parent.parent / "examples" / "blog" / "pipeline.yaml"
STORED_RUNS = 100_000
DISTINCT_RUNS = 5_000
TRACES = {"replicate_70b": 120, "together_13b": 60, "groq_70b": 60}
SPLITS = 10
EPOCH = 1798874096.0426972


def five_stages(folder, deadline):
    path = folder / "five.yaml"
    stages = "".join(f"  s{number}: {{run: 'true'}}\n" for number in range(5))
    path.write_text(f"name: five\ndeadline: {deadline}\nstages:\n{stages}")
    return path


def long_tailed(path, scale):
    dice = random.Random(1)
    seconds = (scale * dice.lognormvariate(0, 0.2) * (8 if dice.random() < 0.03 else 1) for _ in range(500))
    path.write_text("seconds\n" + "".join(f"{value:.3f}\n" for value in seconds))
    return path


def fill(home, latencies):
    """Simulated runs of the blog example, given the digests and inputs that real ones would have."""
    program, store = load(BLOG), open_store(home, "")
    store.runs.define(program)
    _, _, evidence = load_evidence(program, latencies=latencies, store=store)
    states = list(SampledWorld(evidence).play(program.graph, DISTINCT_RUNS, 0))
    for state in states:
        handed = ()
        for name in program.graph.nodes:
            unit = state.stages[name]
            unit.artifact = Artifact(Blob(sha256(f"{state.run.run_id}{name}".encode()).hexdigest(), 2000))
            for attempt in state.attempts.get(name, []):
                attempt.inputs, attempt.approval = handed, attempt.approval and handed[-1]
                attempt.artifact = attempt.artifact and unit.artifact
                for field in ("started_at", "limit_at", "finished_at"):
                    setattr(attempt, field, getattr(attempt, field) + EPOCH)
            verdicts = (type(v)(True, v.by, handed[-1], v.at + EPOCH) for v in unit.approval.verdicts)
            unit.approval = unit.approval.updated(verdicts=tuple(verdicts))
            for field in ("started_at", "deadline_at", "finished_at"):
                if getattr(unit, field) is not None:
                    setattr(unit, field, getattr(unit, field) + EPOCH)
            handed += (unit.artifact.fingerprint,)
        for field in ("started_at", "deadline_at", "finished_at"):
            setattr(state.run, field, getattr(state.run, field) + EPOCH)
    for first in range(0, STORED_RUNS, DISTINCT_RUNS):
        with store.db.transaction():
            rows = RunRows()
            for number, state in enumerate(states, first):
                state.run.run_id, state.run.definition = f"{number:012x}", program.digest
                store.runs.create(state.run, b"{}")
                state.last_entry = 0
                rows.add(state, False, state.units(), chain.from_iterable(state.attempts.values()))
            store.runs.save(rows)


def timed(label, target, home, *arguments):
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "headway", *map(str, arguments), "--json"],
            env={**os.environ, "HEADWAY_HOME": str(home), "HEADWAY_STORE": ""},
            capture_output=True,
            check=True,
        )
        seconds.append(time.perf_counter() - began)
    print(f"{label:<42}{min(seconds):6.2f} s  (target {target} s; slowest of three {max(seconds):.2f} s)")
    return json.loads(done.stdout)


def judge_advice(folder, trace, deadline):
    """Fit on half of a trace's rows, and simulate on the other half."""
    header, *rows = trace.read_text().splitlines()
    middle = len(rows) // 2
    splits = {
        "alternate rows": (rows[::2], rows[1::2]),
        "first and second half": (rows[:middle], rows[middle:]),
    }
    for seed in range(SPLITS):
        chosen = set(random.Random(seed).sample(range(len(rows)), middle))
        splits[seed] = tuple(
            [row for i, row in enumerate(rows) if (i in chosen) == side] for side in (True, False)
        )
    bare, advised, results = five_stages(folder, deadline), folder / "advised.yaml", {}
    for name, halves in splits.items():
        for fit, test in (halves, halves[::-1]):
            for path, own in ((folder / "fit.csv", fit), (folder / "test.csv", test)):
                path.write_text("\n".join([header, *own]))
            insight.advise(bare, latencies=folder / "fit.csv", write=advised, home=folder / "empty")
            reports = [
                insight.simulate(
                    file, runs=4000, latencies=folder / "test.csv", in_order=in_order, home=folder / "empty"
                )
                for in_order in (False, True)
                for file in (bare, advised)
            ]
            extra = reports[1].retry_amplification / reports[0].retry_amplification - 1
            missed = [1 - report.end_to_end_completion_ratio for report in reports]
            results.setdefault(name if isinstance(name, str) else "random halves", []).append(
                [*missed, extra]
            )
    for name, own in results.items():
        mean = [sum(column) / len(own) for column in zip(*own, strict=True)]
        halved = sum(after <= before / 2 for before, after, *_ in own)
        worse = sum(after > before + 0.001 for before, after, *_ in own)
        print(
            f"{trace.stem}, {name}: missed {mean[0]:.1%} -> {mean[1]:.1%} (halved or none in {halved} of "
            f"{len(own)}, worse in {worse}); calls {mean[4]:+.1%}; in order {mean[2]:.1%} -> {mean[3]:.1%}"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        five, empty, full = five_stages(folder, 120), folder / "empty", folder / "full"
        source = ("--latencies", f"*={long_tailed(folder / 'slow.csv', 12)}")
        timed("simulate 10,000 five-stage runs", 5, empty, "simulate", five, "--runs", 10_000, *source)
        timed("advise five stages", 20, empty, "advise", five, *source)
        timed("drill the blog example", 20, empty, "drill", BLOG)
        fill(full, long_tailed(folder / "quick.csv", 2))
        found = timed(f"report over {STORED_RUNS:,} five-stage runs", 2, full, "report")
        assert (found["runs"], found["findings"]) == (STORED_RUNS, [])
        for traces in sys.argv[1:]:
            for name, deadline in TRACES.items():
                judge_advice(folder, Path(traces) / f"{name}.csv", deadline)


if __name__ == "__main__":
    main()
