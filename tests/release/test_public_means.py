"""Outside `headway.testing`, the source neither patches other modules nor uses their private names."""

import ast
from pathlib import Path

import pytest

import headway

SOURCE = Path(headway.__file__).parent
DOCUMENTED = {"_exit", "_fields", "_replace", "_asdict"}
ASSIGNABLE = {"sys.stdin", "sys.stdout", "sys.stderr", "sys.argv", "sys.path"}
ALLOWED = {
    # The `headway` command's process is its own.
    "cli/__init__.py": {"sys.unraisablehook", "setattr(sys)"},
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def root_of(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def offences(source):
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        (alias.asname or alias.name).partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom) and "headway" not in ast.unparse(node)
        for alias in node.names
    }
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and root_of(node.value) == "self"}
    own |= {root_of(node.target) for node in nodes if isinstance(node, ast.AnnAssign)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            yield from filter(is_private, ".".join(paths).split("."))
        elif isinstance(node, ast.Attribute):
            is_foreign = root_of(node) in imported
            is_ours = not is_foreign and (node.attr in own or ast.unparse(node.value) in ("cls", "super()"))
            if is_private(node.attr) and not is_ours:
                yield node.attr
            if is_foreign and not isinstance(node.ctx, ast.Load) and ast.unparse(node) not in ASSIGNABLE:
                yield ast.unparse(node)
        elif isinstance(node, ast.Call) and len(node.args) > 1 and "attr" in (root_of(node.func) or ""):
            holder, name = node.args[:2]
            if isinstance(name, ast.Constant) and is_private(str(name.value)):
                yield name.value
            if root_of(node.func) in ("setattr", "delattr") and root_of(holder) in imported:
                yield f"{root_of(node.func)}({ast.unparse(holder)})"


def test_the_source_uses_public_means():
    files = {str(path.relative_to(SOURCE)): path for path in SOURCE.rglob("*.py")}
    found = {
        name: unexpected
        for name, path in files.items()
        if not name.startswith("testing/")
        and (unexpected := set(offences(path.read_text())) - ALLOWED.get(name, set()))
    }
    assert files and found == {}


@pytest.mark.parametrize(
    "source",
    [
        "import sys; sys._getframe()",
        "from _csv import Reader",
        "from asyncio import _enter_task",
        "response.fp.raw._sock",
        "getattr(spec, '_initializing', False)",
        "import threading; threading.Thread.start = start",
        "from subprocess import Popen; setattr(Popen, 'wait', wait)",
    ],
)
def test_the_scan_finds_each_kind(source):
    assert list(offences(source))
