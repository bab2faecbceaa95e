"""Single attempts, built by hand and run by the real executor, with real processes and a real store."""

import asyncio
import inspect
import time
from itertools import count

import msgspec
import psutil

from headway.core.artifacts import Artifact
from headway.core.program import Program
from headway.core.spec import Call, Command, PipelineSpec, StageSpec
from headway.core.state import Attempt, Run
from headway.core.status import Role
from headway.execution.executor import AttemptExecutor
from headway.execution.job import Job, StopSignal
from headway.runtime.clock import steady
from headway.runtime.context import StageContext
from headway.store import open_store
from headway.store.artifacts import RunArtifacts

_numbers = count(1)


def sh(text):
    return Command(("sh", "-c", text))


class Inputs:
    def __init__(self, artifacts):
        self.artifacts = artifacts
        self.cleanups = []

    def get(self, stage):
        return self.artifacts.get(stage)

    def all(self):
        return {name: artifact for name, artifact in self.artifacts.items() if artifact}

    def on_close(self, cleanup):
        self.cleanups.append(cleanup)

    def close(self):
        while self.cleanups:
            self.cleanups.pop()()


class Rig:
    """One run, whose stage is called "it"."""

    def __init__(self, folder):
        self.folder = folder
        self.store = open_store()
        self.executor = AttemptExecutor()
        number = next(_numbers)
        self.run = Run(f"run{number}", "test", "", time.time(), time.time() + 600, grace=1.0, number=number)
        self.artifacts = RunArtifacts(self.store.db, self.store.files, self.run)
        self.functions = {}
        self.stoppings = 0
        self.last = None
        self._jobs = []

    def artifact(self, data, format="text", files=None):
        files = files and {name: self.artifacts.put(body) for name, body in files.items()}
        return Artifact(self.artifacts.put(data), format, files)

    def action(self, work):
        """Text is a shell command."""
        if isinstance(work, str):
            return sh(work)
        if not callable(work):
            return work
        target = f"f{len(self.functions)}"
        self.functions[target] = work
        return Call(target, inline=True, parameters=tuple(inspect.signature(work).parameters))

    def job(
        self, work, *, limit=60, given=None, input=None, role=Role.MAIN, own=None, context=None, **options
    ):
        given = given or {}
        stage = StageSpec("it", self.action(work), needs=tuple(given), **options)
        stages = (*(StageSpec(name, sh("true")) for name in given), stage)
        program = Program(PipelineSpec("test", 6000, stages, str(self.folder)), self.functions)
        program = self.executor.prepare(program)
        self.last = Job(
            program=program,
            stage=stage,
            run=self.run,
            attempt=Attempt("it", len(self._jobs), 1, time.time(), time.time() + limit, role),
            context=StageContext(
                run_id=self.run.run_id,
                pipeline="test",
                stage="it",
                attempt=1,
                key="the-key",
                ends_at=steady() + limit,
                home=str(self.store.home),
                **(context or {}),
            ),
            input=input or {},
            input_json=msgspec.json.encode(input or {}),
            inputs=Inputs(given),
            own_artifact=own,
            artifacts=self.artifacts,
            store=self.store,
            stop=StopSignal(),
            on_stopping=self._on_stopping,
            requests=None,
        )
        self._jobs.append(self.last)
        return self.last

    def execute(self, job):
        return asyncio.run(self.executor.execute(job))

    def attempt(self, work, **options):
        job = self.job(work, **options)
        try:
            return self.execute(job)
        finally:
            job.inputs.close()

    def once_ready(self, job, then):
        """Run `job`, and call `then(task)` as soon as its code has made the file "ready"."""

        async def main():
            task = asyncio.create_task(self.executor.execute(job))
            while not (self.folder / "ready").exists():
                assert not task.done(), task.result()
                await asyncio.sleep(0.005)
            then(task)
            return await task

        return asyncio.run(main())

    def output(self, work, **options):
        outcome = self.attempt(work, **options)
        assert outcome.ended == "ok", (outcome, self.log)
        return self.text(outcome)

    def text(self, outcome):
        return self.artifacts.read(outcome.artifact.body).decode()

    @property
    def log(self):
        return self.store.files.read_log(self.run, self.last.attempt).decode(errors="replace")

    def pids(self):
        """Of the processes that appended themselves to the file "pids"."""
        return [int(word) for word in (self.folder / "pids").read_text().split()]

    def survivors(self):
        return [pid for pid in self.pids() if is_alive(pid)]

    def close(self):
        for job in self._jobs:
            job.inputs.close()
        self.executor.release(self.artifacts)

    def _on_stopping(self):
        self.stoppings += 1


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def until(condition, seconds=20):
    give_up_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.005)
