"""`HEADWAY_IN`: copies of a stage's inputs, checked before each attempt and mended if they were touched.

A stage that has ended leaves its folder to the next stage of its run. A chain then copies each artifact
once, and not once for every stage after it.
"""

from __future__ import annotations

import asyncio
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from headway.core.artifacts import Artifact, Blob
from headway.execution.job import Inputs
from headway.execution.output import off_loop
from headway.execution.scope import Scope
from headway.execution.scratch import remove, scratch_of
from headway.runtime.stage_variables import as_path
from headway.store.artifacts import CHUNK_BYTES, RunArtifacts

if TYPE_CHECKING:
    from headway.execution.change_watcher import ChangeWatcher

_Stamp = tuple[int, int, int, int]
_LONG_AGO = (10**18, 10**18)
"""Copies get this date, since a write in the same tick of the kernel's clock would not change their time."""
_STATS_BEFORE_WATCHING = 5000
"""So many checks by `stat` take about as long as the kernel needs to close a `ChangeWatcher`."""


class InputFolder:
    """It is removed by `discard`, or once nothing refers to it."""

    def __init__(self, root: str) -> None:
        self.path = f"{root}/in"
        self.input_path = f"{root}/input.json"
        self._filling = asyncio.Lock()
        self._root = root
        self.discard = weakref.finalize(self, _remove_own, root, os.getpid())
        self._artifacts: dict[str, Artifact | None] = {}
        """A copy that was touched has None."""
        self._stamps: dict[str, dict[str, _Stamp]] = {}
        """For each stage, and for "" (the folder itself and the input): its paths as we left them."""
        self._input_json = b""
        """The next stage may have another input, since a used pipeline has its own in each row."""
        self._stat_calls = 0
        self._watcher: ChangeWatcher | None = None

    async def fill(self, scope: Scope, wanted: Mapping[str, Artifact], *, exactly: bool) -> None:
        """Fills the folder. Files that are there already may stay, unless `exactly` is set."""
        async with self._filling:
            if not self._is_intact("") or scope.job.input_json != self._input_json:
                if scope.job.run.input_secrets and "" not in self._stamps:
                    _remove_if_killed(self)
                self._start_afresh(scope.job.input_json)
                self._watcher, self._stat_calls = None, 0  # Its files may have gone along with the folder.
            self._forget_touched()
            held = self._artifacts
            unwanted = held.keys() - wanted.keys() if exactly else set()
            missing = {stage: artifact for stage, artifact in wanted.items() if held.get(stage) != artifact}
            if missing or unwanted:
                await off_loop(self._change, scope, unwanted, missing, is_long=_takes_long(missing.values()))

    def path_of(self, stage: str) -> str:
        return f"{self.path}/{as_path(stage)}"

    def _forget_touched(self) -> None:
        if self._watcher is not None and not self._watcher.saw_change():
            return
        if self._watcher is None and self._stat_calls > _STATS_BEFORE_WATCHING:
            from headway.execution.change_watcher import ChangeWatcher

            self._watcher = ChangeWatcher()
            self._watcher.watch(path for stage in self._artifacts for path in self._stamps[stage])
        for stage in self._artifacts:
            self._look_at(stage)

    def _look_at(self, stage: str) -> None:
        self._stat_calls += len(self._stamps[stage])
        if not self._is_intact(stage):
            self._artifacts[stage] = None

    def _is_intact(self, stage: str) -> bool:
        try:
            return all(_stamp(path) == stamp for path, stamp in self._stamps[stage].items())
        except (KeyError, OSError):
            return False

    def _start_afresh(self, input_json: bytes) -> None:
        """Items that are running go on reading from it, so unchanged copies stay where they are."""
        if os.path.islink(self.path) or not os.path.isdir(self.path):
            remove(self.path)
            os.makedirs(self._root, 0o700, exist_ok=True)
            os.mkdir(self.path)
        os.chmod(self.path, 0o700)
        known = {path for stamps in self._stamps.values() for path in stamps}
        for name in os.listdir(self.path):
            if (path := f"{self.path}/{name}") not in known:
                remove(path)
        with open(f"{self._root}/new", "wb") as file:
            file.write(input_json)
        os.replace(file.name, self.input_path)
        self._input_json = input_json
        self._stamps[""] = {
            self.input_path: _seal(self.input_path, 0o400),
            self.path: _seal(self.path, 0o500),
        }

    def _change(self, scope: Scope, unwanted: set[str], missing: Mapping[str, Artifact]) -> None:
        os.chmod(self.path, 0o700)
        for stage in unwanted | (missing.keys() & self._artifacts.keys()):
            del self._artifacts[stage], self._stamps[stage]
            remove(self.path_of(stage))
            remove(f"{self.path_of(stage)}.files")
        for stage, artifact in missing.items():
            self._stamps[stage] = _write_artifact(scope, artifact, self.path_of(stage))
            self._artifacts[stage] = artifact
            if self._watcher is not None:
                self._watcher.watch(self._stamps[stage])
                self._look_at(stage)  # A running item may have been quicker.
        self._stamps[""][self.path] = _seal(self.path, 0o500)


def _remove_if_killed(folder: InputFolder) -> None:
    """Starts a process that removes the input, with its secrets, if this one dies while it has the folder."""
    import subprocess

    argv = ["/bin/sh", "-c", 'read -r line || rm -f "$0"', folder.input_path]
    remover = subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True)
    weakref.finalize(folder, remover.communicate, b"\n")


def _write_artifact(scope: Scope, artifact: Artifact, path: str) -> dict[str, _Stamp]:
    """Makes a read-only copy as `path` and, if it has files, the folder `path.files`."""
    blobs: dict[str, Blob] = {path: artifact.body}
    folders: set[str] = set()
    for stored_name, blob in (artifact.files or {}).items():
        name = as_path(stored_name)
        blobs[f"{path}.files/{name}"] = blob
        parts = name.split("/")
        folders.update("/".join([f"{path}.files", *parts[:depth]]) for depth in range(len(parts)))
    for folder in sorted(folders):
        os.mkdir(folder, 0o700)
    for file, blob in blobs.items():
        with open(file, "wb") as copy:
            copy.writelines(scope.in_time(scope.job.artifacts.chunks(blob)))
    return {file: _seal(file, 0o400) for file in blobs} | {folder: _seal(folder, 0o500) for folder in folders}


async def scratch_copy(scope: Scope, artifact: Artifact) -> str:
    """Returns the path of a copy that lasts as long as the attempt."""
    path = f"{scope.scratch_folder()}/{as_path(scope.job.stage.short_name)}"
    await off_loop(_write_artifact, scope, artifact, path, is_long=_takes_long([artifact]))
    return path


def _takes_long(artifacts: Iterable[Artifact]) -> bool:
    return (
        sum(artifact.size + 16_384 * (1 + len(artifact.files or ())) for artifact in artifacts) > CHUNK_BYTES
    )


def _seal(path: str, mode: int) -> _Stamp:
    os.chmod(path, mode)
    os.utime(path, ns=_LONG_AGO)
    return _stamp(path)


def _stamp(path: str) -> _Stamp:
    status = os.lstat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _remove_own(root: str, owner: int) -> None:
    if os.getpid() == owner:
        remove(root)


_in_use: dict[Inputs, InputFolder] = {}
_left_over: weakref.WeakKeyDictionary[RunArtifacts, InputFolder] = weakref.WeakKeyDictionary()


def folder_of(scope: Scope, *, alone: bool = False) -> InputFolder:
    """Returns the folder that a stage's attempts and items share, unless this attempt needs one `alone`."""
    job = scope.job
    if alone:
        return InputFolder(scope.scratch_path())
    inputs, artifacts = job.inputs, job.artifacts
    if inputs not in _in_use:
        left_over = _left_over.pop(artifacts, None)
        _in_use[inputs] = left_over or InputFolder(scratch_of(job.store).new_path())
        inputs.on_close(lambda: _leave(inputs, artifacts))
    return _in_use[inputs]


def _leave(inputs: Inputs, artifacts: RunArtifacts) -> None:
    discard_left_over(artifacts)
    _left_over[artifacts] = _in_use.pop(inputs)


def discard_left_over(artifacts: RunArtifacts) -> None:
    if (folder := _left_over.pop(artifacts, None)) is not None:
        folder.discard()
