"""Sends what a task prints to its own log, while all else in the process prints as it did."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, TextIO

from msgspec import Struct

from headway.execution.scope import Scope

_printing: ContextVar[Printing | None] = ContextVar("headway_printing", default=None)
_guard = threading.Lock()
_running: set[Printing] = set()


class _Switch:
    """Stands in for `sys.stdout` or `sys.stderr`."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        printing = _printing.get()
        if printing is None or printing.scope is None:
            return self.stream.write(text)
        # A warning about the log itself must not come back to it.
        token = _printing.set(None)
        try:
            printing.scope.write_log(text.encode(errors="backslashreplace"))
        finally:
            _printing.reset(token)
        return self.stream.write(text) if printing.echo else len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


# They are kept for good, since `print` in another thread holds no reference of its own to its stream.
_out, _err = _Switch(sys.stdout), _Switch(sys.stderr)


class Printing(Struct, eq=False):
    """Use it inside the task. The streams are stood in for only while some task is running."""

    scope: Scope | None
    echo: bool

    def __enter__(self) -> None:
        _printing.set(self)
        with _guard:
            _running.add(self)
            if len(_running) == 1:
                if sys.stdout is not _out and sys.stdout is not None:
                    _out.stream, sys.stdout = sys.stdout, _out
                if sys.stderr is not _err and sys.stderr is not None:
                    _err.stream, sys.stderr = sys.stderr, _err

    def __exit__(self, *_: object) -> None:
        """It may be called early, and again, for a task that is left behind."""
        self.scope = None
        with _guard:
            _running.discard(self)
            if not _running:
                if sys.stdout is _out:
                    sys.stdout = _out.stream
                if sys.stderr is _err:
                    sys.stderr = _err.stream
