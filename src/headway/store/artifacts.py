"""Artifact bytes, by run and digest: small ones in the database, large ones in files."""

from __future__ import annotations

import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from pathlib import Path

from headway.core.artifacts import Blob
from headway.core.errors import ArtifactError
from headway.core.quantities import format_size
from headway.core.run_state import RunState
from headway.core.spec import MAX_ARTIFACT_BYTES
from headway.core.state import Attempt, Run
from headway.store import journal
from headway.store.database import Database, Row, disk_errors, to_json

INLINE_BYTES = 64 * 1024
CHUNK_BYTES = 1024 * 1024
_INCOMING = "incoming-"
_CACHED_BYTES = 256 * 1024
_UNSAVED_BYTES = 4 * 1024 * 1024


class RunFiles:
    """Manages each run's folder in the home, which is made only when a large artifact or a log needs it."""

    def __init__(self, home: Path) -> None:
        self._root = home / "runs"

    def folder(self, run: Run) -> Path:
        return self._root / run.run_id

    def make_folder(self, run: Run) -> Path:
        folder = self.folder(run)
        with disk_errors(folder):
            self._root.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    def keep_blob(self, run: Run, written: Path, blob: Blob) -> None:
        """Moves a synced file to its place in the run's folder. It survives a power cut once this returns."""
        folder = self.folder(run)
        written.chmod(0o400)
        written.replace(folder / blob.digest)
        for parent in (folder, self._root, self._root.parent):
            descriptor = os.open(parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def blob_chunks(self, run: Run, blob: Blob, start: int = 0) -> Iterator[bytes]:
        """`start` is a multiple of `CHUNK_BYTES`."""
        with (self.folder(run) / blob.digest).open("rb") as file:
            file.seek(start)
            yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def log_path(self, run: Run, attempt: Attempt) -> Path:
        """Returns where the attempt's log is written. The writer makes the folder (mode 0700)."""
        stage, index = attempt.identity
        return self.folder(run) / f"{sha256(stage.encode()).hexdigest()[:12]}.{index}.{attempt.sequence}.log"

    def keep_log(self, run: Run, attempt: Attempt) -> None:
        """Notes that an attempt's log is complete, so that a shared store can upload it."""

    def save_logs(self) -> None:
        """Blocks until other machines can read the logs that were kept."""

    def take_over(self, run: Run) -> None:
        """Deletes the half-written files that an earlier owner of the run left when it was killed."""
        with suppress(OSError):
            for path in self.folder(run).glob(f"{_INCOMING}*"):
                path.unlink()

    def tidy(self, run: Run) -> None:
        """Cleans up once this process has no more to write for the run."""

    def read_log(self, run: Run, attempt: Attempt) -> bytes:
        try:
            return self.log_path(run, attempt).read_bytes()
        except FileNotFoundError:
            return b""

    def remove(self, run: Run) -> None:
        shutil.rmtree(self.folder(run), ignore_errors=True)


class RunArtifacts:
    """Stores and reads one run's artifacts, and cannot reach another run's. Any thread may use it."""

    def __init__(self, db: Database, files: RunFiles, run: Run) -> None:
        self.db = db
        self._files = files
        self._run = run
        self._guard = threading.Lock()
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0

    def put(self, data: bytes) -> Blob:
        """Up to `INLINE_BYTES` this does no I/O: the bytes go in with the run's next commit."""
        if len(data) > INLINE_BYTES:
            return self._put_large([data])
        blob = Blob(sha256(data).hexdigest(), len(data))
        with self._guard:
            if blob.digest not in self._unsaved:
                self._unsaved[blob.digest] = data
                self._unsaved_bytes += blob.size
            if self._cached_bytes > _CACHED_BYTES:
                self._cache, self._cached_bytes = {}, 0
            self._cache[blob.digest] = data
            self._cached_bytes += blob.size
        if self._unsaved_bytes > _UNSAVED_BYTES:
            unsaved = self.unsaved()
            with self.db.transaction():
                self.save(unsaved)
            self.mark_saved(unsaved)
        return blob

    def put_chunks(self, chunks: Iterable[bytes]) -> Blob:
        """Stores a stream without holding it in memory. Raises `ArtifactError` past the size limit."""
        rest, head, size = iter(chunks), [], 0
        for chunk in rest:
            head.append(chunk)
            size += len(chunk)
            if size > INLINE_BYTES:
                return self._put_large(chain(head, rest))
        return self.put(b"".join(head))

    def read(self, blob: Blob) -> bytes:
        """Raises `ArtifactError` if the bytes are gone or altered."""
        data = self._cache.get(blob.digest) or self._unsaved.get(blob.digest)
        return b"".join(self.chunks(blob)) if data is None else data

    def chunks(self, blob: Blob) -> Iterator[bytes]:
        """Yields the bytes. `ArtifactError` for altered ones comes at the end, so trust none until then."""
        digest = sha256()
        for chunk in self._stored_chunks(blob):
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != blob.digest:
            raise self._lost(blob, "was changed after it was stored")

    def chunk_at(self, blob: Blob, start: int) -> bytes:
        """Returns the chunk that starts at a multiple of `CHUNK_BYTES`, without checking the digest."""
        return next(self._stored_chunks(blob, start), b"")

    def copy_to(self, blob: Blob, path: str | os.PathLike[str]) -> None:
        with disk_errors(Path(path)), open(path, "wb") as file:
            file.writelines(self.chunks(blob))

    def unsaved(self) -> dict[str, bytes]:
        with self._guard:
            return self._unsaved.copy()

    def save(self, blobs: Mapping[str, bytes]) -> None:
        """Call it inside a transaction. They go in order of digest, so that two writers cannot deadlock."""
        save_blobs(self.db, [(self._run.number, digest, blobs[digest]) for digest in sorted(blobs)])

    def mark_saved(self, digests: Iterable[str]) -> None:
        with self._guard:
            for digest in digests:
                self._unsaved_bytes -= len(self._unsaved.pop(digest, b""))

    def _put_large(self, chunks: Iterable[bytes]) -> Blob:
        folder = self._files.make_folder(self._run)
        path, digest, size = folder / f"{_INCOMING}{os.urandom(8).hex()}", sha256(), 0
        try:
            with disk_errors(folder):
                with path.open("wb") as file:
                    for chunk in chunks:
                        size += len(chunk)
                        _check_size(size)
                        digest.update(chunk)
                        file.write(chunk)
                    file.flush()
                    os.fsync(file.fileno())
                blob = Blob(digest.hexdigest(), size)
                self._files.keep_blob(self._run, path, blob)
        finally:
            path.unlink(missing_ok=True)
        return blob

    def _stored_chunks(self, blob: Blob, start: int = 0) -> Iterator[bytes]:
        if blob.size > INLINE_BYTES:
            try:
                yield from self._files.blob_chunks(self._run, blob, start)
            except OSError as error:
                raise self._lost(blob, f"cannot be read ({error.strerror})") from error
        elif (data := self._cache.get(blob.digest, self._unsaved.get(blob.digest))) is not None:
            yield data
        else:
            yield self._from_database(blob)

    def _from_database(self, blob: Blob) -> bytes:
        sql = "SELECT data FROM blobs WHERE run = ? AND digest = ?"
        rows = self.db.execute(sql, (self._run.number, blob.digest))
        if not rows or _digest_of(rows[0][0]) != blob.digest:
            rows = journal.carried(self.db, self._run, blob.digest) or rows
        if not rows or not isinstance(rows[0][0], bytes):
            raise self._lost(blob, "is missing from the store")
        return rows[0][0]

    def _lost(self, blob: Blob, what: str) -> ArtifactError:
        run_id, state = self._run.run_id, RunState(self._run, b"")
        journal.replay(self.db, state)
        sql = "SELECT parent FROM child_units WHERE run = ? AND body LIKE ? LIMIT 1"
        makers = [name for name, unit in state.stages.items() if blob.digest in to_json(unit)]
        makers += [name for (name,) in self.db.execute(sql, (self._run.number, f"%{blob.digest}%"))]
        return ArtifactError(
            f"Artifact {blob.digest[:12]} of run {run_id} {what}, so it was not used. "
            f"Make it again with: headway retry {run_id} --from {makers[0] if makers else 'STAGE'}"
        )


def save_blobs(db: Database, rows: list[Row]) -> None:
    # Making an artifact again mends a stored copy that was altered.
    sql = "INSERT INTO blobs VALUES (?, ?, ?) ON CONFLICT (run, digest) DO UPDATE SET data = excluded.data"
    db.execute_many(sql, rows)


def _digest_of(data: object) -> str | None:
    return sha256(data).hexdigest() if isinstance(data, bytes) else None


def _check_size(size: int) -> None:
    if size > MAX_ARTIFACT_BYTES:
        raise ArtifactError(
            f"The artifact is over the limit of 1 GiB ({format_size(size)} so far). "
            "Write it somewhere else, and output its path."
        )
