"""Each version of a pipeline has its own task queue, so a worker never sees a run of another version."""

from __future__ import annotations

import inspect
from contextlib import suppress
from hashlib import sha256
from weakref import WeakKeyDictionary

import msgspec

from headway.core.program import Program
from headway.core.spec import PipelineSpec

_versions: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


def portable(spec: PipelineSpec) -> bytes:
    """Machines may keep the same pipeline in different folders."""
    return msgspec.json.encode(msgspec.structs.replace(spec, folder="."))


def version(program: Program) -> str:
    """Covers the definition and the text of its decorated functions, but not what those import or run."""
    if program not in _versions:
        digest = sha256(portable(program.spec))
        for _, function in sorted(program.functions.items()):
            with suppress(OSError, TypeError):
                digest.update(inspect.getsource(function).encode())
        _versions[program] = digest.hexdigest()[:12]
    return _versions[program]


def run_queue(store_id: str, program: Program) -> str:
    return f"headway/{store_id[:8]}/{program.spec.name[:100]}/{version(program)}"


def errand_queue(run_queue: str) -> str:
    """Apart from the runs, so that a wide fan-out cannot take all of their places."""
    return f"{run_queue}/items"
