"""The stdin of `exec`. Its command's is empty, so with input meant for it, it could succeed on nothing."""

from __future__ import annotations

import fcntl
import os
import termios

from headway.errors import HeadwayError, UsageError

_ADVICE = (
    "If the command needs that input, pipe or redirect inside it: sh -c 'CMD < FILE'.\n"
    "If it needs none, as in a `while read` loop or a script that the shell reads from stdin, add </dev/null."
)


def check_before() -> None:
    if _has_input():
        raise UsageError(
            f"Input is waiting on stdin, which exec does not pass on. Nothing was run.\n{_ADVICE}"
        )


def check_after(run_id: str) -> None:
    """What feeds a pipe may be slow to begin."""
    if _has_input():
        raise HeadwayError(f"exec does not pass its stdin on, so run {run_id} went without it.\n{_ADVICE}")


def _has_input() -> bool:
    """It neither waits nor reads, so whatever is there is left for the caller."""
    try:
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
