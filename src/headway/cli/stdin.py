"""The stdin of `exec`. Its command's is empty, so with input meant for it, it could succeed on nothing."""

from __future__ import annotations

import fcntl
import os
import termios

from headway.cli.output import note
from headway.errors import HeadwayError, UsageError

_ADVICE = "Pipe or redirect inside the command (sh -c 'CMD < FILE'), or add </dev/null."


def check_before() -> None:
    if _has_input():
        if _is_for_command():
            raise UsageError(f"exec does not pass its stdin on, so the command would get no input. {_ADVICE}")
        note(f"exec does not pass its stdin on. {_ADVICE}")


def check_after(run_id: str) -> None:
    """What feeds a pipe may be slow to begin."""
    if _has_input() and _is_for_command():
        raise HeadwayError(f"exec does not pass its stdin on, so run {run_id} went without it. {_ADVICE}")


def _has_input() -> bool:
    try:
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def _is_for_command() -> bool:
    """A file that is partly read, or a pipe that our caller has too, may only be feeding the caller."""
    if os.path.isfile("/dev/stdin"):
        return os.lseek(0, 0, os.SEEK_CUR) == 0
    try:
        return not os.path.samestat(os.fstat(0), os.stat(f"/proc/{os.getppid()}/fd/0"))
    except OSError:  # Only Linux tells.
        return True
