"""Remembers the steps that this process has defined."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any
from weakref import WeakValueDictionary

by_address: WeakValueDictionary[str, Any] = WeakValueDictionary()
stand_in: ContextVar[Callable[[Any], Any] | None] = ContextVar("headway_stand_in", default=None)
"""In a test, this returns the stub of a step, or None if it has none."""


def address_of(function: Callable[..., Any], name: str) -> str:
    """Returns `module:function:name`. A script goes by its file's name, whether it is run or imported."""
    function = inspect.unwrap(function)
    module, names = getattr(function, "__module__", ""), getattr(function, "__globals__", {})
    if not names.get("__package__") and names.get("__file__"):
        module = PurePath(names["__file__"]).stem
    return f"{module}:{getattr(function, '__qualname__', type(function).__qualname__)}:{name}"
