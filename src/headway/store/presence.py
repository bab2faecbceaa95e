"""Processes that share a home see each other die at once, and need not wait for a lease to expire."""

from __future__ import annotations

import fcntl
import os
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from headway.store.database import disk_errors

_FORGET_SECONDS = 3600.0


class Presence:
    """Each process locks a file that bears its name. A file that is not locked belongs to a dead process."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "holders"
        self._name: str | None = None
        self._guard = threading.Lock()

    def announce(self) -> str:
        """Returns this process's name, after making and locking its file if it has none yet."""
        with self._guard:
            if self._name is None:
                path = self._folder / os.urandom(12).hex()
                with disk_errors(self._folder):
                    self._folder.mkdir(mode=0o700, exist_ok=True)
                    self._remove_old_files()
                    lock = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
                    fcntl.flock(lock, fcntl.LOCK_EX)
                weakref.finalize(self, _leave, path, lock, os.getpid())
                self._name = path.name
            return self._name

    def announce_until(self, instant: float) -> str:
        """Does what `announce` does, and keeps any record of this process's death until `instant`."""
        path = self._folder / self.announce()
        with self._guard, suppress(FileNotFoundError):
            if path.stat().st_mtime < instant:
                os.utime(path, (instant, instant))
        return path.name

    def has_died(self, name: str) -> bool:
        """Returns False for a process of another home, since nothing is known about it."""
        if name == self._name:
            return False
        try:
            with (self._folder / name).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def _remove_old_files(self) -> None:
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _FORGET_SECONDS and self.has_died(path.name):
                    path.unlink()


def _leave(path: Path, lock: int, pid: int) -> None:
    if os.getpid() == pid:
        path.unlink(missing_ok=True)
    os.close(lock)
