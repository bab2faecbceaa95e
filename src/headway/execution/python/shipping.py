"""A function that was given as an object, packed for workers, and whether it has changed since."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

from headway.errors import UsageError
from headway.execution.python.function import hints_of
from headway.execution.python.pickling import Packer

_UNCHANGING = (str, bytes, int, float, bool, type(None), ModuleType)
_ABSENT = object()


class Parcel:
    """A function as it was when this was made."""

    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self._packer = Packer(folder)
        hints = hints_of(function)
        try:
            self.pickled = self._packer.pack((function, hints))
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

    def _travels_by_name(self, value: Any) -> bool:
        module = getattr(value, "__module__", None) or ""
        return (
            self._packer.is_importable(module)
            and getattr(sys.modules.get(module), value.__qualname__, None) is value
        )

    def _holds_own_class(self, hint: Any) -> bool:
        if isinstance(hint, type) and not self._packer.is_importable(hint.__module__):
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
                self._packer.pack(value)
            except Exception:
                return self._culprit(value, seen) or f'"{name}"'
        return None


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
