"""Pickling for a worker. What it can import travels by name; the rest travels whole.

So a script's or notebook's functions, closures, and the values that they use reach a worker without any
top-level code running again. These pickles only ever pass from a runner to its own workers.
"""

from __future__ import annotations

import dataclasses
import io
import marshal
import os
import re
import sys
import threading
import weakref
from contextlib import suppress
from importlib.machinery import PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from headway.execution.python.modules import file_of, is_library

_registering = threading.Lock()
_run_at_import: weakref.WeakSet[ModuleType] = weakref.WeakSet()


class Packer:
    """For workers that import from `folder` first. It remembers what they can import: do not keep it long."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._importable: dict[str, bool] = {}

    def pack(self, value: object) -> bytes:
        """A pickle of `value`, then one for each of `_Pickler.names`."""
        with _registering, io.BytesIO() as file:
            pickler = _Pickler(file, self)
            try:
                pickler.dump(value)
                for module, name in pickler.names:
                    pickler.dump((module, name, getattr(sys.modules[module], name)))
            finally:
                for registered in pickler.registered:
                    cloudpickle.unregister_pickle_by_value(registered)
            return file.getvalue()

    def is_importable(self, module: str) -> bool:
        if module not in self._importable:
            self._importable[module] = module in sys.modules and _is_importable(module, self._folder)
        return self._importable[module]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, packer: Packer) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self.names: list[tuple[str, str]] = []
        """What may be looked up in modules that a worker lacks: by annotations, or by multiprocessing."""
        self._packer = packer

    def reducer_override(self, part: object) -> Any:
        if part is dataclasses.MISSING:  # Fields compare it by identity.
            return getattr, (dataclasses, "MISSING")
        if isinstance(part, CodeType):  # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(part, 2),)
        if isinstance(part, FunctionType | type | ModuleType):
            module = part.__name__ if isinstance(part, ModuleType) else part.__module__
            if module in sys.modules and not self._packer.is_importable(module):
                self._send_whole(sys.modules[module])
                name = part.__name__
                if vars(sys.modules[module]).get(name) is part:
                    self._note_name(module, name)
                if isinstance(part, type):
                    self._note_annotations(part, module)
        return super().reducer_override(part)

    def _send_whole(self, module: ModuleType) -> None:
        name = module.__name__
        if (
            name != "__main__"
            and name in sys.modules
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.registered.append(module)

    def _note_annotations(self, owner: type, module: str) -> None:
        names = vars(sys.modules[module])
        for annotation in getattr(owner, "__annotations__", {}).values():
            text = (
                annotation
                if isinstance(annotation, str)
                else " ".join(re.findall("'(.*?)'", repr(annotation)))
            )
            for name in re.findall(r"(?<![.\w])\w+", text) if not isinstance(annotation, type) else ():
                if name in names:
                    self._note_name(module, name)

    def _note_name(self, module: str, name: str) -> None:
        if (module, name) not in self.names:
            self.names.append((module, name))


def _is_importable(name: str, folder: str) -> bool:
    """Whether a worker that imports `name` gets the same file, and can do so without starting a run."""
    module = sys.modules[name]
    file, spec = file_of(module), getattr(module, "__spec__", None)
    if file is not None and is_library(file) and name != "__main__":
        return True
    if getattr(spec, "_initializing", False):
        _run_at_import.add(module)
    if name == "__main__" or module in _run_at_import:
        return False
    top = name.partition(".")[0]
    if file is None:
        return spec is not None or (top != name and top in sys.modules and _is_importable(top, folder))
    found = PathFinder.find_spec(top, [folder, *sys.path])
    for finder in sys.meta_path:  # That of an editable install, for one.
        with suppress(Exception):
            found = found or finder.find_spec(top, None)
    if found is None:
        return False
    places = [found.origin or "", *(place + os.sep for place in found.submodule_search_locations or ())]
    return os.path.abspath(file).startswith(tuple(filter(None, places)))
