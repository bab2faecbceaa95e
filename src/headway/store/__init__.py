"""The store keeps runs, their journals and artifacts, dead letters, and the state that runs share."""

from __future__ import annotations

import os
import threading
from collections import deque
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

from headway.core.errors import UsageError
from headway.store.artifacts import RunFiles
from headway.store.database import Database, disk_errors
from headway.store.inbox import Inbox
from headway.store.letters import DeadLetters
from headway.store.log.rows import LogRows
from headway.store.outbox import Outbox
from headway.store.owners import FileLockOwners, Owners
from headway.store.runs import Runs
from headway.store.shared import SharedState


class Store:
    """A store is safe to use from any thread. Get one from `open_store`."""

    def __init__(self, home: Path, url: str | None, db: Database, owners: Owners, files: RunFiles) -> None:
        self.home = home
        """This local folder holds scratch files and live logs, and with SQLite everything else too."""
        self.url = url
        self.db = db
        self.owners = owners
        self.files = files
        self.runs = Runs(db)
        self.log = LogRows(db)
        self.letters = DeadLetters(db)
        self.inbox = Inbox(db)
        self.outbox = Outbox(db)
        self.shared = SharedState(db)


# A process must have one Store per home: closing a second handle on the lock file would drop its locks.
_open: WeakValueDictionary[tuple[int, int, str | None], Store] = WeakValueDictionary()
_recent: deque[Store] = deque(maxlen=4)
_opening = threading.Lock()


def open_store(home: str | os.PathLike[str] | None = None, url: str | None = None) -> Store:
    """Opens the store at `url`, else at `$HEADWAY_STORE`, else SQLite. An empty `url` means SQLite."""
    try:
        folder = _folder(home or os.environ.get("HEADWAY_HOME") or _default_home())
    except RuntimeError:
        raise UsageError("That user has no home folder. Set HEADWAY_HOME to a full path.") from None
    url = (os.environ.get("HEADWAY_STORE") if url is None else url) or None
    marker = _prepare_home(folder)
    identity = (marker.st_dev, marker.st_ino, url)
    if (store := _open.get(identity)) is not None:
        return store
    with _opening, disk_errors(folder):
        store = _open.get(identity)
        if store is None:
            store = _open[identity] = _connect(folder, url)
            _recent.append(store)
    return store


def _folder(home: str | os.PathLike[str]) -> Path:
    path = _parsed(os.fspath(home))
    return path if path.is_absolute() else path.expanduser().absolute()


_parsed = lru_cache(maxsize=16)(Path)
"""Paths are cached because each run opens its store, and parsing is a fiftieth of a short run."""


def _default_home() -> str:
    from platformdirs import user_state_dir

    return user_state_dir("headway")


def _prepare_home(home: Path) -> os.stat_result:
    """Returns the identity of the lock file, which a home that was deleted and made anew does not share."""
    try:
        return os.stat(f"{home}/{FileLockOwners.FILE_NAME}")
    except OSError:
        return _make_home(home)


def _make_home(home: Path) -> os.stat_result:
    lock_file = home / FileLockOwners.FILE_NAME
    with _opening, disk_errors(home):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that holds other things is not ours to lock up; what we put in it is private anyway.
        if home.stat().st_uid == os.geteuid() and not any(home.iterdir()):
            home.chmod(0o700)
        if not lock_file.exists():  # Opening it again would drop this process's locks.
            lock_file.touch(mode=0o600)
        return lock_file.stat()


def _connect(home: Path, url: str | None) -> Store:
    if url is None:
        from headway.store.sqlite import SqliteDatabase

        return Store(home, None, SqliteDatabase(home / "headway.db"), FileLockOwners(home), RunFiles(home))
    if url.startswith(("postgresql://", "postgres://")):
        from headway.store.postgres import connect

        return connect(home, url)
    raise UsageError("The store's address must start with postgresql://. Check HEADWAY_STORE or store=.")


def _forget_stores() -> None:
    global _opening
    _opening = threading.Lock()
    _open.clear()


os.register_at_fork(after_in_child=_forget_stores)
