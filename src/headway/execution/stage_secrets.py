"""The secrets that an attempt's own processes may have, to mask in its log, its error and a failed output."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from headway.core.errors import UsageError
from headway.core.spec import Command
from headway.execution.environment import environment_of, own_variables, runner_environment
from headway.execution.job import Job
from headway.runtime.env_files import env_files_near, spellings_in_files
from headway.runtime.masking import Secrets, known_secrets, remember, spellings_in

_PATH = re.compile(r"[\w.~/-]+")
_LOADED = re.compile(r"(?:(?:^|[\s;&|(])(?:source|\.)\s+|--env-file[= ])[\"']?([\w.~/-]+)")
_MOST_WORDS = 300


class StageSecrets:
    def __init__(self, job: Job) -> None:
        folder = cwd = job.program.spec.folder_of(job.stage)
        with suppress(UsageError):
            cwd = environment_of(job).cwd
        lines = [" ".join(action.argv) for action in job.stage.actions if isinstance(action, Command)]
        self._files = _env_files(job.run.run_id, folder, cwd, "\n".join(lines))
        remember(spellings_in(own_variables(job.stage, runner_environment(job))))

    def now(self) -> Secrets:
        """The files are looked at each time, since a stage may write one and then load it."""
        remember(spellings_in_files(self._files))
        return known_secrets()


@lru_cache(maxsize=256)
def _env_files(run_id: str, folder: str, cwd: str, commands: str) -> tuple[str, ...]:
    """Folders are listed once for each run, not for each item, since a stage may fill them with files."""
    loaded = [os.path.join(cwd, os.path.expanduser(path)) for path in _LOADED.findall(commands)]
    folders = {folder, cwd, *_folders_named(commands, cwd)}
    return tuple({*loaded, *(path for each in folders for path in env_files_near(each))})


def _folders_named(commands: str, cwd: str) -> Iterator[str]:
    """Yields the folder of each script that the commands name, and each folder that they may change to."""
    for word in islice(dict.fromkeys(_PATH.findall(commands)), _MOST_WORDS):
        path = os.path.normpath(os.path.join(cwd, os.path.expanduser(word)))
        if os.path.exists(path):
            yield path if os.path.isdir(path) else os.path.dirname(path)
