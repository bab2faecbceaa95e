"""One attempt while it is under way: its job and clock, its log and its scratch space."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from msgspec import field

from headway.core.artifacts import Artifact
from headway.core.spec import Call, Command
from headway.execution.channel.endpoint import Endpoint
from headway.execution.environment import environment_of
from headway.execution.job import Job
from headway.execution.logs import Log
from headway.execution.scratch import remove, scratch_of
from headway.execution.timekeeper import Timekeeper
from headway.runtime.process_tags import unit_tag

if TYPE_CHECKING:
    from headway.models.gateway.session import Session
    from headway.runtime.gateway_variables import Upstreams

AsInWorker = Callable[[Mapping[str, str], str], AbstractContextManager[None]]
"""Gives a plain function that a test calls in its own process the stage's variables and folder."""


class Scope(Timekeeper, kw_only=True):
    job: Job
    as_in_worker: AsInWorker | None
    handed: dict[str, Artifact] = field(default_factory=dict)
    """The ancestors' artifacts that its code has been given."""
    endpoint: Endpoint | None = None
    """It takes the requests of the attempt's steps."""
    gateway: Session | None = None
    """It is set if the model requests of its processes go through the gateway."""
    _paths: list[str] = field(default_factory=list)
    _log: Log | None = None
    _closed: bool = False

    @property
    def in_process(self) -> bool:
        return self.as_in_worker is not None

    def process_tag(self) -> int:
        job = self.job
        return unit_tag(job.store.owners.process_tag(job.run), *job.attempt.identity)

    def write_log(self, data: bytes) -> None:
        self.note_progress()
        if self._log is None and data and not self._closed:
            self._log = Log(self.job)
        if self._log is not None:
            self._log.write(data)

    def gateway_variables(
        self, action: Command | Call | None, worker: str | None = None
    ) -> AbstractContextManager[dict[str, str]]:
        """Within the block, these lead a process to the attempt's gateway. A `worker` keeps its address."""
        if self.gateway is None or action is None:
            return nullcontext({})
        return self.gateway.serving(self.upstreams_of(action), worker)

    def upstreams_of(self, action: object) -> Upstreams:
        from headway.execution.program_files import upstreams_of

        job = self.job
        occasion = f"{job.run.run_id} {job.run.times_retried} {job.stage.name}"
        return upstreams_of(job.program, environment_of(job), action, occasion)

    def scratch_path(self) -> str:
        """Returns an unused path. Whatever is put there is removed when the attempt ends."""
        path = scratch_of(self.job.store).new_path()
        self._paths.append(path)
        return path

    def scratch_folder(self) -> str:
        path = self.scratch_path()
        os.mkdir(path, 0o700)
        return path

    def close(self) -> None:
        super().close()
        self._closed = True
        for path in self._paths:
            remove(path)
        if self._log is not None:
            self._log.close()
