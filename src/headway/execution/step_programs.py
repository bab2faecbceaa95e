"""Tells whether a function stage's program defines a step, since its model calls then need the gateway."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from headway.core.spec import Call, StageSpec
from headway.runtime import defined_steps

_USES_STEP = re.compile(
    rb"\bheadway\.step\b|\bfrom headway import (?:\([^)]*|[^\n]*)\bstep\b"
    rb"|\bimport headway as (\w+)(?s:.*)\b\1\.step\b"
)
_IMPORT = re.compile(rb"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*|[^\n#]*)", re.MULTILINE)
_MOST_FILES = 200


def defines_steps(stage: StageSpec, folder: str, run_id: str = "") -> bool:
    """A `module:function` is not imported in this process, so its source is read, once for each run."""
    if not isinstance(call := stage.action, Call) or stage.isolation == "task":
        return False
    if call.inline:
        return bool(defined_steps.by_address)
    return _sources_use_step(call.target.partition(":")[0], folder, run_id)


@lru_cache(maxsize=256)
def _sources_use_step(module: str, folder: str, _run_id: str) -> bool:
    paths = list(_files_of(module, folder))
    for path in paths:
        try:
            with open(path, "rb") as file:
                source = file.read()
        except OSError:
            continue
        if _USES_STEP.search(source):
            return True
        for package, names in _IMPORT.findall(source) if len(paths) < _MOST_FILES else ():
            dots = len(package) - len(package.lstrip(b"."))
            root = os.path.normpath(os.path.join(path, *[".."] * dots)) if dots else folder
            for name in re.findall(rb"[\w.]+", names):
                found = _files_of(b".".join([package, name]).decode(), root)
                paths += [each for each in found if each not in paths]
    return False


def _files_of(module: str, folder: str) -> Iterator[str]:
    """Yields the files that importing a dotted name runs, if they are in `folder`."""
    for name in filter(None, module.split(".")):
        folder = os.path.join(folder, name)
        yield from filter(os.path.isfile, (f"{folder}.py", f"{folder}/__init__.py"))
