"""What the runner and a worker say to each other."""

from __future__ import annotations

import marshal

from msgspec import Struct, convert, to_builtins

from headway.core.failures import Failure
from headway.core.spec import RetryPolicy
from headway.core.state import CallRecord
from headway.execution.keepers.wire import Terms
from headway.execution.python.function import Purpose
from headway.execution.python.values import TEXT, Format, Value
from headway.runtime.context import StageContext


class Definition(Struct, array_like=True, frozen=True, weakref=True):
    target: str
    pickled: bytes = b""
    """It holds the function and its hints (None to import `target`), the edits, and modules to import."""
    imported_under: dict[str, str] = {}
    """For each of its source files, the program state under which a worker may have imported it."""


class Request(Struct, array_like=True):
    slot: int
    definition: Definition | None
    """None if the worker has it in `slot` already."""
    forgotten: list[int]
    """The slots of the definitions that the runner no longer has."""
    settings: bytes
    purpose: Purpose
    values: dict[str, Value | None]
    context: StageContext
    terms: Terms
    policy: RetryPolicy | None
    variables: dict[str, str]

    # JSON cannot hold a path that is not UTF-8, nor MessagePack an item's integer beyond 64 bits.
    def encode(self) -> bytes:
        return marshal.dumps(to_builtins(self, builtin_types=(bytes,)))

    @staticmethod
    def decode(message: bytes) -> Request:
        return convert(marshal.loads(message), Request, builtin_types=(bytes,))


class _News(Struct, tag=True, array_like=True, gc=False):
    pass


class Began(_News):
    """Sent only for a function that had to be loaded first."""

    pid: int


class Forked(_News):
    """The call has forked a process, which may log model calls but cannot announce them."""


class Called(_News):
    """Sent at once, so that a stage that is then killed has still reported what it spent."""

    call: CallRecord


class LoadedSecrets(_News):
    """Sent before the stage can print them."""

    spellings: dict[str, str]


class Chunk(_News):
    data: bytes


class Reply(_News):
    ended_at: float = 0.0
    output: bytes = b""
    """It is empty if the output came in chunks."""
    format: Format = TEXT
    failure: Failure | None = None
    began: bool = True
    acted: bool = False
    stale: bool = False
    """Nothing was called: the worker's modules are not as the call needs them, so a new one is needed."""
    needs_own_imports: bool = False
    """It is stale because the user's modules changed what the preloaded libraries were imported under."""
    spent: bool = False
    """The worker must not be used again, as when the call left a thread or a process running."""
    exiting: bool = False
    """The call left work for the interpreter's exit to finish. It has ended only when the worker has."""
    cpu_seconds: float = 0.0


News = Began | Called | Forked | LoadedSecrets | Chunk | Reply
