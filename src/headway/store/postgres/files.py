"""Large artifacts and logs as chunks in the database, where every machine can read them."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headway.core.artifacts import Blob
from headway.core.errors import StoreError
from headway.core.state import Attempt, Run
from headway.store.artifacts import CHUNK_BYTES, RunFiles
from headway.store.database import Unreachable
from headway.store.postgres.database import PostgresDatabase

_SHARE_LOGS_SECONDS = 1.0
_UPLOAD_TRIES = 3
"""The limit is in tries and not in time, since one upload of a large file can outlast the lease."""


class ChunkedFiles(RunFiles):
    """The home holds a file only while it is being written."""

    def __init__(self, home: Path, db: PostgresDatabase) -> None:
        super().__init__(home)
        self._db = db
        self._guard = threading.Lock()
        self._sending_logs = threading.Lock()
        self._live_logs: dict[Path, tuple[Run, int]] = {}
        """Each has its run, and the modification time that it had when it was last uploaded."""
        self._ended_logs: list[tuple[Run, Path]] = []
        self._sharing = False

    def keep_blob(self, run: Run, written: Path, blob: Blob) -> None:
        for _ in range(_UPLOAD_TRIES - 1):
            with suppress(Unreachable):
                return self._upload(run, blob.digest, written, sync=True)
        self._upload(run, blob.digest, written, sync=True)

    def blob_chunks(self, run: Run, blob: Blob, start: int = 0) -> Iterator[bytes]:
        sql = "SELECT data FROM chunks WHERE run = ? AND name = ? AND position = ?"
        for position in range(start, blob.size, CHUNK_BYTES):
            rows = self._db.execute(sql, (run.number, blob.digest, position))
            if not rows:
                raise FileNotFoundError(0, "a part of it is missing from the store")
            yield rows[0][0]

    def log_path(self, run: Run, attempt: Attempt) -> Path:
        """Also starts to upload the log at intervals until `keep_log`, so that other machines see it grow."""
        path = super().log_path(run, attempt)
        with self._guard:
            self._live_logs[path] = (run, 0)
            if not self._sharing:
                self._sharing = True
                threading.Thread(target=self._share_logs, name="headway-logs", daemon=True).start()
        return path

    def keep_log(self, run: Run, attempt: Attempt) -> None:
        path = super().log_path(run, attempt)
        with self._guard:
            self._live_logs.pop(path, None)
            self._ended_logs.append((run, path))

    def save_logs(self) -> None:
        if not self._ended_logs:
            return
        with self._sending_logs:
            ended = self._ended_logs.copy()
            # A log that cannot be stored is tried again later. It never fails its run.
            with suppress(StoreError):
                with self._db.transaction():
                    for run, path in ended:
                        self._upload_log(run, path)
                with self._guard:
                    del self._ended_logs[: len(ended)]
                for _, path in ended:
                    path.unlink(missing_ok=True)

    def read_log(self, run: Run, attempt: Attempt) -> bytes:
        path = super().log_path(run, attempt)
        try:
            return path.read_bytes()
        except FileNotFoundError:
            sql = "SELECT data FROM chunks WHERE run = ? AND name = ? ORDER BY position"
            return b"".join(data for (data,) in self._db.execute(sql, (run.number, path.name)))

    def tidy(self, run: Run) -> None:
        with suppress(OSError):
            self.folder(run).rmdir()

    def _upload(self, run: Run, name: str, path: Path, *, sync: bool = False) -> None:
        with path.open("rb") as file, self._db.transaction(sync=sync, lock=f"chunks:{run.number}:{name}"):
            self._db.execute_many("DELETE FROM chunks WHERE run = ? AND name = ?", [(run.number, name)])
            sql = "INSERT INTO chunks VALUES (?, ?, ?, ?)"
            while data := file.read(CHUNK_BYTES):
                row = run.number, name, file.tell() - len(data), data
                if len(data) < CHUNK_BYTES // 100:
                    self._db.execute_many(sql, [row])  # It waits in memory, to go with the commit.
                else:
                    self._db.execute(sql, row)

    def _upload_log(self, run: Run, path: Path) -> None:
        with suppress(OSError):
            self._upload(run, path.name, path)

    def _share_logs(self) -> None:
        spent = 0.0
        while True:
            time.sleep(_SHARE_LOGS_SECONDS + 20 * spent)  # Large logs are sent less often.
            with self._guard:
                live = self._live_logs.copy()
                if not live and not self._ended_logs:
                    self._sharing = False
                    return
            began = time.monotonic()
            self.save_logs()
            for path, (run, sent) in live.items():
                with self._sending_logs, suppress(OSError, StoreError):
                    if path in self._live_logs and (changed := path.stat().st_mtime_ns) != sent:
                        self._upload_log(run, path)
                        with self._guard:
                            if path in self._live_logs:
                                self._live_logs[path] = (run, changed)
            spent = min(1.0, time.monotonic() - began)
