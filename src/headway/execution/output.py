"""What an action produces, from its first byte until it is stored as an artifact."""

from __future__ import annotations

import asyncio
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import BinaryIO, TypeVar, TypeVarTuple

from msgspec import Struct

from headway.core.artifacts import Artifact, Blob
from headway.core.errors import ArtifactError
from headway.core.quantities import format_size
from headway.core.spec import MAX_ARTIFACT_BYTES
from headway.execution.python.values import TEXT, Format
from headway.execution.scope import Scope
from headway.execution.stage_secrets import StageSecrets
from headway.runtime.masking import Secrets
from headway.runtime.stage_variables import as_path
from headway.store.artifacts import CHUNK_BYTES, INLINE_BYTES

MAX_FILES = 100_000
MAX_PARTIAL_BYTES = 32 * CHUNK_BYTES
"""Storing more of what an attempt left unfinished would take time that belongs to later stages."""
_Args = TypeVarTuple("_Args")
_T = TypeVar("_T")


async def off_loop(work: Callable[[*_Args], _T], *args: *_Args, is_long: bool = True) -> _T:
    """Does long disk work in a thread. It ends even if this is cancelled, so its files can be removed."""
    if not is_long:
        return work(*args)
    running = asyncio.ensure_future(asyncio.to_thread(work, *args))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


class Output(Struct, eq=False):
    """An output is held in memory while it is small, and in a scratch file from then on."""

    _scope: Scope
    logged: bool = False
    """Whether it goes to the log too, as the output of a `reset` or a `compensate` does."""
    format: Format = TEXT
    folder: str | None = None
    """The path of `HEADWAY_OUT`, whose files are stored along with the output."""
    size: int = 0
    _path: str | None = None
    _unwritten: list[bytes] = []
    _written: int = 0

    def write(self, data: bytes) -> None:
        self._scope.note_progress()
        if self.logged:
            self._scope.write_log(data)
        _check_size(self.size + len(data))
        self.size += len(data)
        self._unwritten.append(data)
        if self.size - self._written > CHUNK_BYTES:
            self._path = self._path or self._scope.scratch_path()
            with open(self._path, "ab") as file:
                file.writelines(self._unwritten)
            self._unwritten, self._written = [], self.size

    def write_all(self, source: bytes | BinaryIO) -> None:
        with io.BytesIO(source) if isinstance(source, bytes) else source as file:
            for chunk in iter(partial(file.read, CHUNK_BYTES), b""):
                self.write(chunk)

    def chunks(self) -> Iterator[bytes]:
        if self._path is not None:
            with open(self._path, "rb", buffering=0) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        yield b"".join(self._unwritten)

    def read(self) -> bytes:
        return b"".join(self.chunks() if self._path else self._unwritten)

    async def store(self) -> Artifact:
        if self.size <= INLINE_BYTES and not self._has_files():
            return Artifact(
                self._scope.job.artifacts.put(self.read()), self.format.name, None, self.format.types
            )
        return await off_loop(self._store_whole)

    async def store_partial(self) -> Artifact | None:
        """Store the start of a failed attempt's output. No stage reads it, so it is masked as its log is."""
        if not (self._has_files() or self.size):
            return None
        secrets = StageSecrets(self._scope.job).now()
        is_long = self.size > INLINE_BYTES or self._has_files()
        return await off_loop(self._store_start, secrets, is_long=is_long)

    def _has_files(self) -> bool:
        if self.folder is None:
            return False
        try:
            return bool(os.listdir(self.folder))
        except FileNotFoundError:
            return False
        except OSError:
            return True  # `_files` says what is wrong with it.

    def _store_whole(self) -> Artifact:
        sizes = dict(self._files())
        _check_size(self.size + sum(sizes.values()))
        put, in_time = self._scope.job.artifacts.put_chunks, self._scope.in_time
        body = put(in_time(self.chunks()))
        files = {name: put(in_time(self._read_file(name))) for name in sorted(sizes)}
        return Artifact(body, self.format.name, files or None, self.format.types)

    def _store_start(self, secrets: Secrets) -> Artifact:
        def put(chunks: Iterator[bytes]) -> Blob:
            return self._scope.job.artifacts.put(secrets.mask_bytes(b"".join(chunks)))

        body = put(islice(self.chunks(), MAX_PARTIAL_BYTES // CHUNK_BYTES))
        files, room = {}, MAX_PARTIAL_BYTES - body.size
        try:
            for name, size in islice(self._files(), 1000):
                if size <= room:
                    files[secrets.mask(name)], room = put(self._read_file(name)), room - size
        except ArtifactError:
            pass  # The attempt has a failure of its own to report.
        return Artifact(body, "text", files or None)

    def _read_file(self, name: str) -> Iterator[bytes]:
        try:
            with open(f"{self.folder}/{as_path(name)}", "rb", buffering=0) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except PermissionError as error:
            raise _unstorable(name, f"cannot be read ({error.strerror})") from None

    def _files(self) -> Iterator[tuple[str, int]]:
        """Yields the relative path and size of each file. A link to a file stands for that file."""
        folders, count = [""] if self._has_files() else [], 0
        for folder in folders:
            try:
                entries = list(os.scandir(f"{self.folder}/{as_path(folder)}"))
            except (PermissionError, NotADirectoryError) as error:
                raise _unstorable(folder, f"cannot be read ({error.strerror})") from None
            for entry in entries:
                name, count = folder + os.fsencode(entry.name).decode(errors="surrogateescape"), count + 1
                if count > MAX_FILES:
                    raise _unstorable("", f"holds more than {MAX_FILES:,} files, the limit")
                if name.encode(errors="replace").decode() != name:
                    raise _unstorable(name, "has a name that is not UTF-8")
                if entry.is_dir(follow_symlinks=False):
                    folders.append(name + "/")
                elif os.path.isfile(entry):
                    yield name, entry.stat().st_size
                else:
                    raise _unstorable(name, "is not a file, a folder or a link to a file")


def _unstorable(name: str, what: str) -> ArtifactError:
    return ArtifactError(
        f"$HEADWAY_OUT/{name} {what}, so it cannot be stored. Pack it with tar, or leave it out."
    )


def _check_size(size: int) -> None:
    if size > MAX_ARTIFACT_BYTES:
        raise ArtifactError(
            f"The output is over the limit of 1 GiB ({format_size(size)} so far). "
            "Write it somewhere else, and output its path."
        )
