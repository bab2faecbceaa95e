"""What the import check cannot see: I/O and clocks that need no forbidden import."""

import ast
from pathlib import Path

import headway.core

IMPURE = {"open", "print", "input", "now", "utcnow", "today", "__import__", "import_module"}


def impure_calls(source):
    called = (node.func for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
    return IMPURE & {getattr(target, "id", None) or getattr(target, "attr", None) for target in called}


def test_the_core_calls_no_clock_and_does_no_io():
    files = list(Path(headway.core.__file__).parent.rglob("*.py"))
    assert len(files) > 20
    assert {file.name: calls for file in files if (calls := impure_calls(file.read_text()))} == {}


def test_the_check_sees_a_clock():
    assert impure_calls("started = datetime.now()") == {"now"}
