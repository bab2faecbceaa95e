"""The worker's end of `pickling`."""

from __future__ import annotations

import io
import pickle
import sys
from types import ModuleType
from typing import Any

from headway.authoring.loading import only_loading


class _StandIn(ModuleType):
    """For a module of the runner's that a worker cannot import."""


class Unpacked:
    def __init__(self, pickled: bytes) -> None:
        self._names: list[tuple[str, str, object]] = []
        with only_loading(), io.BytesIO(pickled) as file:
            unpickler = pickle.Unpickler(file)
            self.value: Any = unpickler.load()
            while file.tell() < len(pickled):
                self._names.append(unpickler.load())

    def install(self) -> None:
        """Put what came whole where pickle and pydantic look for it. Each parcel has copies of its own."""
        for module_name, name, value in self._names:
            if module_name not in sys.modules:
                sys.modules[module_name] = _StandIn(module_name)
            module = sys.modules[module_name]
            if module_name == "__main__" or isinstance(module, _StandIn):
                setattr(module, name, value)


def make_way_for(module_name: str) -> None:
    if isinstance(sys.modules.get(module_name), _StandIn):
        del sys.modules[module_name]
