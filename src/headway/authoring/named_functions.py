"""This module finds the signature of `module:function` without importing user code into this process.

A plain `def` is read from the source. Anything else is imported by a short-lived child process.
"""

from __future__ import annotations

import ast
import importlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path
from typing import Any

import msgspec

from headway.authoring.signatures import (
    Parameter,
    Signature,
    allows_none,
    input_type,
    signature_of,
    type_by_default,
)
from headway.core.errors import UsageError
from headway.core.spec import InputType
from headway.core.suggestions import did_you_mean

IMPORT_SECONDS = 30
_Def = ast.FunctionDef | ast.AsyncFunctionDef


class _Source:
    """This holds a module's text, and the functions whose names its top level does not bind again."""

    def __init__(self, path: str) -> None:
        try:
            self.text = decode_source(Path(path).read_bytes())
            tree = ast.parse(self.text, path)
        except SyntaxError as error:
            raise UsageError(f"{path}:{error.lineno} is not valid Python: {error.msg}.") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"{path} cannot be read: {error}.") from None
        self.functions: dict[str, _Def] = {}
        for statement in tree.body:
            if isinstance(statement, _Def):
                self.functions[statement.name] = statement
            else:
                for node in ast.walk(statement):
                    self.functions.pop(_name_bound_by(node), None)

    def may_define(self, name: str) -> bool:
        return re.search(rf"\b{name}\b|import\s*\*|__getattr__|globals\(\)|setattr", self.text) is not None


class NamedFunctions:
    """This looks functions up in `folder` first, as a worker does. It caches, so use it for one load only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[str, _Source | None] = {}
        self._signatures: dict[str, Signature] = {}
        PathFinder.invalidate_caches()

    def signature(self, target: str) -> Signature:
        if target not in self._signatures:
            self._signatures[target] = self._read(target) or self._import_in_child(target)
        return self._signatures[target]

    def _read(self, target: str) -> Signature | None:
        module, _, name = target.partition(":")
        if module not in self._sources:
            self._sources[module] = self._find(module)
        source = self._sources[module]
        if source is None or "." in name:
            return None
        if name in source.functions:
            return _written_signature(source.functions[name])
        if not source.may_define(name):
            raise UsageError(f'"{module}" has no function "{name}".{did_you_mean(name, source.functions)}')
        return None

    def _find(self, module: str) -> _Source | None:
        folders, origin = [str(self._folder), *sys.path], None
        for part in module.split("."):
            found = PathFinder.find_spec(part, folders)
            if found is None:
                return None
            origin = found.origin
            # A namespace package's own list of folders would look its parent up in `sys.modules`.
            folders = [os.path.dirname(origin)] if origin else [os.path.join(each, part) for each in folders]
        return _Source(origin) if origin and origin.endswith(".py") else None

    def _import_in_child(self, target: str) -> Signature:
        import signal
        import subprocess
        import tempfile

        # The answer goes to a file: a pipe could be held open by something that the import started.
        with tempfile.TemporaryFile() as answer:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, target, str(self._folder), *sys.path],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=answer,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                child.wait(IMPORT_SECONDS)
            except subprocess.TimeoutExpired:
                raise UsageError(
                    f'importing "{target}" took more than {IMPORT_SECONDS}s. '
                    "Move the module's top-level work into a function."
                ) from None
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
            answer.seek(0)
            reply = answer.read()
        if not reply:
            raise UsageError(f'importing "{target}" ended the process with status {child.returncode}.')
        found: Signature | str = msgspec.json.decode(reply, type=Signature | str)
        if isinstance(found, str):
            raise UsageError(found)
        return found


def _name_bound_by(node: ast.AST) -> str:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.name if isinstance(node, _Def | ast.ClassDef) else ""


def _written_signature(function: _Def) -> Signature | None:
    """Read a signature from source. Return None if only an import can tell, as for a possible generator."""
    listed = function.args
    if listed.posonlyargs or any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function)):
        return None
    defaults = [*[None] * (len(listed.args) - len(listed.defaults)), *listed.defaults, *listed.kw_defaults]
    parameters = (
        Parameter(
            each.arg, default is None, _written_type(each.annotation, default), _takes_none(each, default)
        )
        for each, default in zip([*listed.args, *listed.kwonlyargs], defaults, strict=True)
    )
    return Signature(tuple(parameters), isinstance(function, ast.AsyncFunctionDef))


def _takes_none(parameter: ast.arg, default: ast.expr | None) -> bool:
    is_default = isinstance(default, ast.Constant) and default.value is None
    return is_default or parameter.annotation is None or allows_none(ast.unparse(parameter.annotation))


def _written_type(annotation: ast.expr | None, default: ast.expr | None) -> InputType | None:
    if annotation is not None:
        return input_type(ast.unparse(annotation))
    return type_by_default(default.value if isinstance(default, ast.Constant) else None)


def _import_function(target: str, folder: str) -> Callable[..., Any]:
    name, _, path = target.partition(":")
    try:
        module = importlib.import_module(name)
    except BaseException as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            advice = did_you_mean(name, (file.stem for file in Path(folder).glob("*.py")))
            raise UsageError(
                f'there is no module "{name}" in {folder}, and none is installed.{advice}'
            ) from None
        raise UsageError(f'importing "{name}" failed: {type(error).__name__}: {error}') from None
    function: object = module
    for part in path.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        advice = did_you_mean(path, set(vars(module)) - {path})
        raise UsageError(f'"{name}" has no function "{path}".{advice}')
    return function


def _print_signature(target: str, *folders: str) -> None:
    from headway.runtime.loading import only_loading

    answer = os.dup(1)
    os.dup2(2, 1)
    sys.path[:] = folders
    found: Signature | str
    try:
        with only_loading():
            found = signature_of(_import_function(target, folders[0]))
    except UsageError as error:
        found = str(error)
    os.write(answer, msgspec.json.encode(found))
    os._exit(0)


if __name__ == "__main__":
    _print_signature(*sys.argv[1:])
