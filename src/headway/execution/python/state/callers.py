"""Reads the code that is starting a run for signs of changes that leave no mark on the changed value."""

from __future__ import annotations

import inspect
import sys
import threading
import traceback
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from headway.execution.python.state.accesses import Access, resolve
from headway.execution.python.state.bytecode import Action, globals_set_by, usage_of
from headway.execution.python.state.ownership import is_users_function, is_users_namespace
from headway.execution.python.state.reach import Reach, compiled


class Callers:
    """The user's code on the stack, the top level of `scripts`, and the functions that those call by name."""

    def __init__(self, scripts: list[dict[str, Any]]) -> None:
        self.scripts = scripts

    @cached_property
    def accesses(self) -> list[Access]:
        accesses = accesses_of(top_levels(self.scripts) + _users_frames())
        called = {
            access.value: None
            for access in accesses
            if access.use.action in (Action.CALL, Action.CALL_FOR_RESULT)
            and type(access.value) is FunctionType
            and is_users_function(access.value)
        }
        return accesses + accesses_of([(function.__code__, function.__globals__) for function in called])

    def may_have_assigned(self, holder: Any, key: Any) -> bool:
        """Returns whether they assign that member, or call a function of its module that does."""
        return any(
            (access.use.action is Action.ASSIGN and access.places[-1:] == [(id(holder), key)])
            or (
                type(access.value) is FunctionType
                and access.value.__globals__ is holder
                and key in globals_set_by(access.value.__code__)
            )
            for access in self.accesses
        )

    def is_a_program(self) -> bool:
        """Returns whether the user's own code is calling, and not the `headway` command."""
        if threading.current_thread() is not threading.main_thread():
            return True  # A program's background runs have a thread, with none of its code on the stack.
        return is_users_namespace(vars(sys.modules["__main__"])) or bool(_users_frames())

    def mention(self, name: str) -> bool:
        return any(name in access.use.path for access in self.accesses)


def _users_frames() -> list[tuple[CodeType, dict[str, Any]]]:
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    return [(frame.f_code, frame.f_globals) for frame in frames if is_users_namespace(frame.f_globals)]


def top_levels(namespaces: list[dict[str, Any]]) -> list[tuple[CodeType, dict[str, Any]]]:
    files = [(names.get("__file__"), names) for names in namespaces]
    return [(code, names) for file, names in files if isinstance(file, str) and (code := compiled(file))]


def accesses_of(codes: list[tuple[CodeType, dict[str, Any]]]) -> list[Access]:
    return [resolve(use, names, {}) for code, names in codes for use in usage_of(code, nested=False).uses]


def users_namespaces(reach: Reach) -> list[dict[str, Any]]:
    return [namespace.names for namespace in reach.namespaces.values() if namespace.is_users]
