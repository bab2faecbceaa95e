"""Packing a function that was given as an object, so that a worker can call it.

What a worker can import travels by name. The rest (a script's or notebook's functions, closures, and the
values that they use) travels whole, so no script's top-level code ever runs again.
"""

from __future__ import annotations

import io
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from headway.errors import UsageError
from headway.execution.python.function import hints_of
from headway.execution.python.modules import file_of, is_library

_UNCHANGING = (str, bytes, int, float, bool, type(None), ModuleType)
_ABSENT = object()
_packing = threading.Lock()
_run_at_import: weakref.WeakSet[ModuleType] = weakref.WeakSet()


class Parcel:
    """A function as it was when this was made."""

    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self._folder = folder
        self._importable: dict[str, bool] = {}
        hints = hints_of(function)
        try:
            self.pickled = self._pickle((function, hints))
        except Exception as error:
            raise UsageError(self._advice(function, error)) from None
        self._names: list[tuple[Mapping[str, Any], str, object]] = []
        self._cells: list[tuple[CellType, object]] = []
        self._codes: dict[FunctionType, tuple[CodeType, object]] = {}
        self._can_tell = self._follow(function) and not any(map(self._holds_own_class, hints.values()))

    def is_current(self) -> bool:
        """True only if packing it again could not give anything else. That costs far more than this."""
        return (
            self._can_tell
            and all(names.get(name, _ABSENT) is value for names, name, value in self._names)
            and all(_contents(cell) is value for cell, value in self._cells)
            and all(
                f.__code__ is code and f.__defaults__ is defaults
                for f, (code, defaults) in self._codes.items()
            )
        )

    def _pickle(self, value: object) -> bytes:
        registered: list[ModuleType] = []
        parcel = self

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, part: object) -> Any:
                if isinstance(part, FunctionType | type | ModuleType):
                    name = part.__name__ if isinstance(part, ModuleType) else part.__module__
                    if name in sys.modules and name != "__main__" and not parcel._is_importable(name):
                        _register(sys.modules[name], registered)
                return super().reducer_override(part)

        with _packing, io.BytesIO() as file:
            try:
                Pickler(file).dump(value)
            finally:
                for module in registered:
                    cloudpickle.unregister_pickle_by_value(module)
            return file.getvalue()

    def _is_importable(self, name: str) -> bool:
        if name not in self._importable:
            self._importable[name] = name in sys.modules and _is_importable(name, self._folder)
        return self._importable[name]

    def _travels_by_name(self, value: Any) -> bool:
        module = getattr(value, "__module__", None) or ""
        return (
            self._is_importable(module)
            and getattr(sys.modules.get(module), value.__qualname__, None) is value
        )

    def _holds_own_class(self, hint: Any) -> bool:
        if isinstance(hint, type) and not self._is_importable(hint.__module__):
            return True
        return any(map(self._holds_own_class, getattr(hint, "__args__", ())))

    def _follow(self, value: Any) -> bool:
        """Note where `value` gets its own values from. False if one of them could change unseen."""
        if isinstance(value, _UNCHANGING):
            return True
        if type(value) in (tuple, frozenset):
            return all(map(self._follow, value))
        if isinstance(value, FunctionType | BuiltinFunctionType | type) and self._travels_by_name(value):
            return True
        if not isinstance(value, FunctionType):
            return value is _ABSENT
        if value in self._codes:
            return True
        self._codes[value] = value.__code__, value.__defaults__
        sources: list[tuple[Mapping[str, Any], Any]] = [(value.__globals__, _names_in(value.__code__))]
        sources += [(own, own) for own in (vars(value), value.__kwdefaults__ or {})]
        names = [(source, name, source.get(name, _ABSENT)) for source, used in sources for name in used]
        cells = [(cell, _contents(cell)) for cell in value.__closure__ or ()]
        self._names += names
        self._cells += cells
        return self._follow(value.__defaults__) and all(self._follow(entry[-1]) for entry in (*names, *cells))

    def _advice(self, function: Callable[..., Any], error: Exception) -> str:
        culprit = self._culprit(function, set())
        return (
            f"it cannot be sent to a worker process, because {f'it uses {culprit}, and ' if culprit else ''}"
            f"Python {error if str(error).startswith('cannot') else f'says: {error}'}. Create that in the "
            "function, or move both to a module that this file imports, "
            'or make the function async and give it isolation="task".'
        )

    def _culprit(self, function: Any, seen: set[int]) -> str | None:
        if not isinstance(function, FunctionType) or id(function) in seen:
            return None
        seen.add(id(function))
        used = {name: function.__globals__.get(name) for name in _names_in(function.__code__)}
        used.update(
            zip(function.__code__.co_freevars, map(_contents, function.__closure__ or ()), strict=True)
        )
        for name, value in used.items():
            try:
                self._pickle(value)
            except Exception:
                return self._culprit(value, seen) or f'"{name}"'
        return None


def _register(module: ModuleType, registered: list[ModuleType]) -> None:
    if module.__name__ in sys.modules and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
        cloudpickle.register_pickle_by_value(module)
        registered.append(module)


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


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT
