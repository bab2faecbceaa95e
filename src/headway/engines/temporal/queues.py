"""Each version of a pipeline has its own task queue, so a worker never sees a run of another version."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec

from headway.core.program import Program
from headway.core.spec import PipelineSpec
from headway.engines import programs
from headway.runtime.stored_secrets import stored_definition

_versions: WeakKeyDictionary[Program, str] = WeakKeyDictionary()


def portable(spec: PipelineSpec) -> bytes:
    """Encodes the spec without its folder, since machines may keep one pipeline in different places."""
    return msgspec.json.encode(msgspec.structs.replace(spec, folder="."))


def is_stored_form(spec: PipelineSpec, program: Program) -> bool:
    """Returns whether a run's spec is the program's. Any secrets in it were masked when it was stored."""
    if portable(spec) == portable(program.spec):
        return True
    return portable(spec) == portable(msgspec.json.decode(stored_definition(program), type=PipelineSpec))


def version(program: Program) -> str:
    """Hashes the definition and its `code_files`, but not what those import, or what commands run."""
    if program not in _versions:
        digest = sha256(portable(program.spec))
        for text in sorted({path.read_bytes() for path in code_files(program)}):
            digest.update(sha256(text).digest())
        _versions[program] = digest.hexdigest()[:12]
    return _versions[program]


def code_files(program: Program) -> set[Path]:
    """Returns the files of its decorated functions, and the modules in its folder that `call` names."""
    paths = set()
    for function in program.functions.values():
        with suppress(TypeError):
            paths.add(Path(inspect.getfile(inspect.unwrap(function))))
    for call in programs.calls(program.spec):
        if not call.inline:
            for folder in program.spec.folders:
                module = Path(folder, *call.target.partition(":")[0].split("."))
                paths |= {module.with_name(f"{module.name}.py"), module / "__init__.py"}
    return {path for path in paths if path.is_file()}


class LoadedCode:
    """Detects edits to a worker's code, which would take effect since stages import it when they run."""

    def __init__(self, served: Iterable[Program]) -> None:
        self._texts = {path: path.read_bytes() for program in served for path in code_files(program)}

    def changed_file(self) -> Path | None:
        for path, text in self._texts.items():
            try:
                if path.read_bytes() != text:
                    return path
            except OSError:
                return path
        return None


def run_queue(store_id: str, program: Program) -> str:
    return f"headway/{store_id[:8]}/{program.spec.name[:100]}/{version(program)}"


def item_queue(run_queue: str) -> str:
    """Items have a queue of their own, so that a wide fan-out cannot take all the places for runs."""
    return f"{run_queue}/items"
