"""Runs a drill's scaled-down pipelines on the real engine, in a store of their own."""

from __future__ import annotations

import asyncio
import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import psutil

from headway.core.graph import Graph
from headway.core.program import Program
from headway.core.run_state import RunState
from headway.core.status import Role
from headway.engines.engine import Engine
from headway.engines.run_manager import RunManager
from headway.engines.updates import Update
from headway.insight.drills.stand_ins import Fault, Trial, scaled_pipeline
from headway.store import open_store

_AT_ONCE = 40
_CRASH_SETUP_SECONDS = 8.0


class TrialResult:
    """The result of one trial: the run's state, and the files that its stand-ins wrote."""

    state: RunState

    def __init__(self, graph: Graph, trial: Trial, root: Path) -> None:
        self.trial = trial
        self.folder = Path(tempfile.mkdtemp(dir=root))
        self.program = Program(scaled_pipeline(graph, trial, self.folder))
        self.survivors: set[psutil.Process] = set()
        """These processes were still alive when the engine reported their attempt over."""

    @property
    def injected(self) -> bool:
        return (self.folder / "struck").exists()

    def notes(self, name: str) -> str:
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def watch(self, update: Update) -> None:
        self.state = update.record.state
        for attempt in update.attempts:
            is_faulty = attempt.role is Role.MAIN and attempt.stage == self.trial.stage
            if is_faulty and attempt.finished_at is not None:
                index = (self.program.graph.place(attempt.path).item or "").rpartition("/")[2]
                for pid in self.notes(f"pids.{attempt.number}.{index}").split():
                    with suppress(psutil.Error):
                        process = psutil.Process(int(pid))
                        if process.environ().get("HEADWAY_RUN_ID") == update.record.run_id:
                            self.survivors.add(process)


class TrialRunner:
    """Runs trials in one store under one pipeline name, so that any mixing of runs would show."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.engine = scratch_engine(root / "home")
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def play(
        self, graph: Graph, trials: Sequence[Trial], progress: Callable[[int, int], object]
    ) -> list[TrialResult]:
        progress(0, len(trials))
        played = [TrialResult(graph, trial, self.root) for trial in trials]
        crashes, done = [one for one in played if one.trial.fault is Fault.CRASH], count(1)

        async def run(one: TrialResult) -> None:
            """Run a trial to its end. After a crash, the same key resumes the run."""
            async with self._slots:
                record = await self.engine.run(one.program, {}, key=one.folder.name, watch=one.watch)
            one.state = record.state
            progress(next(done), len(trials))

        try:
            for start in range(0, len(crashes), _AT_ONCE):
                await self._crash(crashes[start : start + _AT_ONCE])
                await asyncio.gather(*map(run, crashes[start : start + _AT_ONCE]))
            await asyncio.gather(*(run(one) for one in played if one not in crashes))
        finally:
            for process in (process for one in played for process in one.survivors):
                with suppress(psutil.Error):
                    process.kill()
        return played

    async def _crash(self, crashes: Sequence[TrialResult]) -> None:
        """Start the trials in another process, and kill it once each is inside its faulty stage."""
        runner = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "headway.insight.drills.crash_runner", self.engine.store.home),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,
        )
        try:
            assert runner.stdin is not None
            runner.stdin.write(msgspec.json.encode([played.program.spec for played in crashes]))
            runner.stdin.close()
            with suppress(TimeoutError):
                async with asyncio.timeout(_CRASH_SETUP_SECONDS * crashes[0].trial.slowdown):
                    while runner.returncode is None and not all(played.injected for played in crashes):
                        await asyncio.sleep(0.01)
        finally:
            with suppress(ProcessLookupError):
                runner.kill()
            await runner.wait()


def scratch_engine(home: str | Path) -> Engine:
    return Engine(RunManager(open_store(home, ""), deliver_alerts=False, listen=False))
