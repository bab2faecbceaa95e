"""`call: module:function` in a file."""

import sys

import psutil
import pytest

from headway.authoring import load, named_functions


def calling(target, more=""):
    stages = f"  a: {{run: x}}\n  b: {{run: x}}\n  c: {{call: '{target}', {more}}}\n"
    return "deadline: 1h\ninputs: {words: }\nstages:\n" + stages


def test_needs_come_from_the_signature_and_no_code_runs(write, spec_of, tmp_path):
    write("unimported.py", "open('ran', 'w')\ndef c(a, *rest, words: int, tone='dry', **more): ...")
    spec = spec_of(calling("unimported:c"))
    assert (spec.stages[2].needs, spec.stages[2].action.parameters) == (("a",), ("a", "words", "tone"))
    assert list(spec.inputs) == ["words"]
    assert not (tmp_path / "ran").exists()
    assert "unimported" not in sys.modules


def test_an_effect_also_waits_for_the_stage_above(write, spec_of):
    write("steps.py", "def c(a): ...")
    assert spec_of(calling("steps:c", "effect: true")).stages[2].needs == ("b", "a")


def test_two_folders_each_have_their_own_steps(write):
    for folder in "ab":
        write(f"{folder}/steps.py", f"def c({folder}): ...")
        assert load(write(f"{folder}/p.yaml", calling("steps:c"))).spec.stages[2].needs == (folder,)


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("pkg.deep.steps:c", {"pkg/deep/steps.py": "def c(a): ..."}),
        ("pkg:c", {"pkg/__init__.py": "print('hi')\nfrom .steps import c", "pkg/steps.py": "def c(a): ..."}),
        ("steps:c", {"steps.py": "from functools import partial\ndef c(b, a): ...\nc = partial(c, 1)"}),
        ("steps:Steps.c", {"steps.py": "class Steps:\n @staticmethod\n def c(a): ..."}),
    ],
)
def test_functions_in_packages_or_made_at_import(write, spec_of, target, files):
    for name, text in files.items():
        write(name, text)
    assert spec_of(calling(target)).stages[2].action.parameters == ("a",)


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("step:c", "", 'no module "step"'),
        ("steps:writ", "def write(): ...", 'no function "writ". Did you mean "write"?'),
        ("steps:c", "c = 1", 'no function "c"'),
        ("steps:c", "\n\ndef c(:", "is not valid Python"),
        ("steps:c", "from absent_package import c", "No module named 'absent_package'"),
        ("steps:c", "import os\nos._exit(3)\nc = print", "status 3"),
        ("steps:c", "def c(): yield", "generator"),
        ("steps:c", "def c(word): ...", '"word" names no stage and no input. Did you mean "words"?'),
        ("steps:c", "def c(item): ...", "for_each"),
        ("steps:c", "import headway\nheadway.Pipeline('x', deadline=1).run()\nc = print", "starts a run"),
    ],
)
def test_a_function_that_cannot_be_called_is_a_file_error(write, refusal, target, source, cause):
    write("steps.py", source)
    message = refusal(calling(target))
    assert message.startswith('p.yaml:6: stage "c", call: ')
    assert cause in message


def test_task_isolation_needs_an_async_function(write, spec_of, refusal):
    write("steps.py", "def plain(): ...\nasync def waits(): ...")
    assert spec_of(calling("steps:waits", "isolation: task")).stages[2].isolation == "task"
    assert "async functions only" in refusal(calling("steps:plain", "isolation: task"))
    assert "shares the runner's process" in refusal(calling("steps:waits", "isolation: task, cwd: x"))


def test_an_import_that_hangs_is_stopped(write, refusal, monkeypatch):
    monkeypatch.setattr(named_functions, "IMPORT_SECONDS", 0.5)
    write("steps.py", "import time\ntime.sleep(600)\nc = print")
    assert "took more than" in refusal(calling("steps:c"))
    assert not [child for child in psutil.Process().children() if "steps:c" in child.cmdline()]
