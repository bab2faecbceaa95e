"""Imports libraries in a fork server, so that all the workers that it forks share their time and memory."""

from __future__ import annotations

import gc
import marshal
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil

from headway.execution.keepers.keeper import kill_tree
from headway.execution.keepers.tree import Tree, adopt_orphans, die_with_parent, kernel_keeps_track
from headway.execution.python.leftovers import has_children
from headway.execution.python.shared_generators import reseed_new_generators_on_fork
from headway.execution.python.state.process_settings import changed_settings, write_settings
from headway.execution.python.worker import apply_setup, import_conditions
from headway.runtime import gateway_variables
from headway.runtime.env_files import ENV_FILE_NAME
from headway.runtime.loading import only_loading
from headway.runtime.modules import Sources

_MAX_IMPORT_SECONDS = 60
_MAX_WAITING_SECONDS = 1
_AT_WORK = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
_IMPORTED = b"\0"


def preload(orders: socket.socket, setup: bytes, modules: Sequence[str], settings: bytes) -> None:
    """Returns in a child process that has imported those of `modules` that are safe to share.

    An import cannot be undone, so a child that meets an unsafe package is killed, and the next one stops
    short of that package. This process only supervises, and exits when the last child does.
    """
    if kernel_keeps_track():
        adopt_orphans()
    while True:
        progress, report = os.pipe()
        if (child := os.fork()) == 0:
            os.close(progress)
            os.setpgid(0, 0)
            return _import_all(setup, modules, settings, report)
        os.close(report)
        unsafe = next((name for name in modules if not _was_imported(child, progress, orders)), None)
        os.close(progress)
        if unsafe is None:
            orders.close()
            os.waitpid(child, 0)
            os._exit(0)
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        if kernel_keeps_track():
            kill_tree(Tree(), time.sleep)  # The import may have started a process in another group.
        # Those that come later are left to the workers too, since they may depend on what this one does.
        modules = modules[: modules.index(unsafe)]


def _was_imported(child: int, progress: int, orders: socket.socket) -> bool:
    """Returns False if the child's next import is unsafe, prints or hangs, or if the runner has gone."""
    poller = select.poll()
    poller.register(progress, select.POLLIN)
    poller.register(orders, select.POLLHUP)
    process, give_up_at = psutil.Process(child), time.monotonic() + _MAX_IMPORT_SECONDS
    with suppress(psutil.Error):
        while time.monotonic() < give_up_at:
            used = process.cpu_times()
            if ready := dict(poller.poll(_MAX_WAITING_SECONDS * 1000)):
                return progress in ready and os.read(progress, 1) == _IMPORTED
            if process.cpu_times() == used and process.status() not in _AT_WORK:
                break
    return False


def _import_all(setup: bytes, modules: Iterable[str], settings: bytes, report: int) -> None:
    """Writes a byte to `report` for each module that was safe, and exits at the first that is not."""
    if kernel_keeps_track():
        adopt_orphans()
        die_with_parent()
    for descriptor in (1, 2):  # What a package prints belongs in a stage's log, so it is not shared.
        os.dup2(report, descriptor)
    with suppress(OSError):  # A worker reports that the folder is missing.
        os.chdir(apply_setup(setup)[0])
    write_settings(marshal.loads(settings))
    unsafe_events = {"open", "socket.connect", "mmap.__new__", "tempfile.mkdtemp", "tempfile.mkstemp"}

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        # Only a worker can have the secrets in a `.env` file masked.
        if event in unsafe_events and (
            event != "open" or ENV_FILE_NAME.fullmatch(os.path.basename(str(arguments[0])))
        ):
            os._exit(1)

    sources, before = Sources(), _process_state()
    sys.addaudithook(on_event)
    gc.disable()  # Collecting would slow the imports, and leave gaps in the pages that are shared.
    for name in modules:
        gc.freeze()
        with only_loading():
            _import(name)
        if sources.note_imports() and (
            sources.modules
            or _process_state() != before
            or _has_kept_gateway_address()
            or not reseed_new_generators_on_fork()
        ):
            os._exit(1)
        os.write(report, _IMPORTED)
    unsafe_events.clear()
    gc.enable()
    os.close(report)


def _import(name: str) -> None:
    """Imports `name` as `from package import name` would, which may load a submodule or an attribute."""
    package, _, attribute = name.rpartition(".")
    if not package or not hasattr(import_module(package), attribute):
        import_module(name)


def _has_kept_gateway_address() -> bool:
    """Each worker has its own address, so a package that reads it as it is imported cannot be shared."""
    if gateway_variables.VARIABLE not in os.environ:
        return False
    mark = gateway_variables.PLACEHOLDER.rpartition("/")[2]
    held = gc.get_referents(*gc.get_objects())  # These are the new ones, since all others are frozen.
    held += gc.get_referents(*(each for each in held if type(each) is dict and not gc.is_tracked(each)))
    return any(type(each) is str and mark in each for each in held)


def _process_state() -> object:
    """Returns what an import must leave as it was, since a worker would lack it or share it with others."""
    process = psutil.Process()
    if process.num_threads() > 1 and threading.active_count() == 1:
        # Some libraries, such as numpy's OpenBLAS, end their threads for a fork and start them on demand.
        os.waitpid(os.fork() or os._exit(0), 0)
    return (
        process.num_threads(),
        has_children(),
        os.listdir("/dev/fd"),
        list(map(signal.getsignal, signal.valid_signals())),
        signal.getitimer(signal.ITIMER_REAL),
        import_conditions(),
        changed_settings(),
    )
