"""The variables and working folder that a stage's processes get."""

from __future__ import annotations

import marshal
import os
import re
import sys
from contextlib import suppress
from functools import cached_property

from headway.core.errors import UsageError
from headway.core.spec import StageSpec
from headway.execution.job import Job
from headway.runtime.environment import environment_snapshot, expand
from headway.runtime.gateway_variables import PLACEHOLDER, Upstreams, without_gateway
from headway.runtime.masking import remember, spellings_in
from headway.runtime.stage_variables import as_path, encoded

_MAX_KEPT_STAGES = 2000
_OF_ONE_ATTEMPT = re.compile(
    rb"HEADWAY_(?:IN|OUT|INPUT|INPUT_.*|DEADLINE|TIMEOUT|RUN_ID|STAGE|ATTEMPT|KEY|FEEDBACK|USAGE|ITEM|INDEX"
    rb"|ROUND|ARTIFACT|CONTEXT|CHANNEL|KEEPER|HOME|STORE|PARENTS)"
)


class StageEnvironment:
    """A stage's variables, folder and import path."""

    def __init__(self, runner: RunnerEnvironment, folder: str, stage: StageSpec) -> None:
        self.own = {name: expand(value, runner.variables) for name, value in stage.env.items()}
        cwd = expand(stage.cwd or "", runner.variables)
        self.cwd = os.path.join(folder, as_path(os.path.expanduser(cwd))) if cwd else folder
        self.variables = runner.inherited | encoded({"PWD": os.path.normpath(self.cwd), **self.own})
        self._runner_variables = runner.variables
        self.import_path = [folder, *(os.path.abspath(entry) for entry in runner.path)]

    @cached_property
    def worker_setup(self) -> bytes:
        """Encodes all that a worker is set up from. Workers with equal setups can stand in for each other."""
        return marshal.dumps((self.variables, self.cwd, self.import_path), 2)

    @cached_property
    def gateway_worker_setup(self) -> bytes:
        """A worker's clients keep the address that they first read, so these stand in for no others."""
        variables = self.variables | encoded(self.upstreams.pointed_at(PLACEHOLDER))
        return marshal.dumps((variables, self.cwd, self.import_path), 2)

    @cached_property
    def upstreams(self) -> Upstreams:
        return Upstreams.of(self._runner_variables | self.own)


class RunnerEnvironment:
    """The runner's variables and import path, as they were at one moment."""

    def __init__(self) -> None:
        self.raw = environment_snapshot()
        self.path = sys.path.copy()
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in self.raw.items()}
        # A child run relays its own requests, so they must not pass through its parent's gateway too.
        self.variables = dict(without_gateway(decoded))
        raw = self.raw if self.variables == decoded else encoded(self.variables)
        self.inherited = {name: value for name, value in raw.items() if not _OF_ONE_ATTEMPT.fullmatch(name)}
        self._stages: dict[object, StageEnvironment] = {}

    def of(self, folder: str, stage: StageSpec) -> StageEnvironment:
        """Raises `UsageError` for a `${NAME}` that is not set."""
        if (found := self._stages.get(key := (folder, stage.cwd, *stage.env.items()))) is None:
            if len(self._stages) > _MAX_KEPT_STAGES:
                self._stages.clear()
            found = self._stages[key] = StageEnvironment(self, folder, stage)
        return found


_latest: RunnerEnvironment | None = None


def present_environment() -> RunnerEnvironment:
    """Returns the same object for as long as nothing has changed."""
    global _latest
    latest = _latest
    if latest is None or latest.raw != environment_snapshot() or latest.path != sys.path:
        latest = _latest = RunnerEnvironment()
        remember(spellings_in(latest.variables))  # A run may print these after the program has changed them.
    return latest


def runner_environment(job: Job) -> RunnerEnvironment:
    """Returns the one that the run started with, unless its tasks could have changed it since."""
    routes = job.program.routes
    return (routes and routes.environment) or present_environment()


def environment_of(job: Job) -> StageEnvironment:
    return runner_environment(job).of(job.program.spec.folder_of(job.stage), job.stage)


def own_variables(stage: StageSpec, runner: RunnerEnvironment) -> dict[str, str]:
    """Returns as much of the stage's `env` as can be filled in, so that its secrets can be masked."""
    variables = {}
    for name, value in stage.env.items():
        with suppress(UsageError):
            variables[name] = expand(value, runner.variables)
    return variables
