"""Defines what a prompt stage, which runs in the runner's own process, may ask of its attempt."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Protocol

from msgspec import Struct

TAIL_BYTES = 65_536
"""This much of the end of a command's output is read for the cause of its failure."""


class CommandRequest(Struct, frozen=True):
    argv: Sequence[str]
    env: Mapping[str, str] = {}
    """The command gets these variables on top of its stage's."""
    stdin: bytes = b""
    ends_at: float = inf
    """An instant on `Clock.steady` can shorten the attempt's limit, but never lengthen it."""
    on_stdout: Callable[[bytes], object] = lambda _: None
    """The callback gets each piece of output as it is printed."""


class CommandResult(Struct, frozen=True):
    exit_code: int
    """A negative code is the signal that killed it."""
    stdout: bytes
    """A supervisor gives only the last `TAIL_BYTES`."""
    stderr_tail: str
    cut_off: bool = False
    """It was stopped at its own `ends_at`."""


class Supervisor(Protocol):
    """Runs commands for an attempt. When the attempt is cut off, the task that uses this is cancelled."""

    async def run(self, request: CommandRequest) -> CommandResult:
        """Run a command as the stage's own would be, and return once its whole tree is dead.

        Its stderr goes to the log. Raises `OSError` if it could not be started, and then it did nothing.
        """

    async def reset(self) -> None:
        """Run the stage's `reset`, if it has one. Let what this raises pass: it ends the attempt."""
        return

    def warn(self, warning: str) -> None:
        """Tell a person of something that did not fail the attempt."""
        return

    def progress(self) -> None:
        """Restart `idle_timeout`, as when a piece of a streamed reply has come."""
        return
