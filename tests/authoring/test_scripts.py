"""Loading a pipeline from `script.py[:name]`."""

import subprocess
import sys

import pytest

from headway.authoring import load

BLOG = """\
from headway import Pipeline
blog = Pipeline("weekly", deadline="1h")
@blog.stage
def write(): return "text"
"""
NEWS = 'news = Pipeline("daily", deadline="1h")\nnews.add("a", run="x")\n'


@pytest.mark.parametrize(
    "ending",
    [
        "blog.run()",
        "try:\n    blog.run()\nexcept Exception:\n    pass",
        "import asyncio\nasyncio.run(blog.arun())",
        "blog.retry('last')",
        "import asyncio\nasyncio.run(blog.aretry('last'))",
    ],
)
def test_loading_stops_where_the_script_would_start_a_run(write, home, tmp_path, capsys, ending):
    write("s.py", f"{BLOG}print('chatter')\n{ending}\nopen('after', 'w')")
    program = load("s.py")
    assert (program.spec.name, program.source) == ("weekly", f"{tmp_path}/s.py:blog")
    assert not home.exists()
    assert not (tmp_path / "after").exists()
    assert capsys.readouterr().out == ""


def test_a_main_guard_is_respected(write):
    write("s.py", f"{BLOG}if __name__ == '__main__':\n    raise SystemExit")
    assert load("s.py").functions["write"]() == "text"


def test_choosing_among_several(write, refusal):
    assert "several pipelines: blog, news. Name one: s.py:blog" in refusal(BLOG + NEWS, "s.py")
    assert load("s.py:news").spec.name == load("s.py:daily").spec.name == "daily"
    with pytest.raises(ValueError, match='Did you mean "news"'):
        load("s.py:new")


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("x = 1", "s.py defines no pipeline"),
        ("x = 1\ndef (", "s.py:2: this is not valid Python"),
        ("x = 1\n\n1 / 0", "s.py:3: loading it raised ZeroDivisionError"),
        (BLOG + "import sys\nblog.run(topic=sys.argv[1])", "s.py:6: loading it raised IndexError"),
        (BLOG + "blog.add('b', run='x', budget='soon')", 's.py:5: stage "b", budget: "soon" is not'),
        (BLOG + "blog.add('b', run='x', needs='writ')", 's.py:5: stage "b" needs "writ"'),
    ],
)
def test_a_bad_script(refusal, tmp_path, text, start):
    assert refusal(text, "s.py").removeprefix(f"{tmp_path}/").startswith(start)


def test_each_load_sees_its_own_folder_as_it_is_now(write):
    script = BLOG + "import helper\nblog.add(helper.NAME, run='x')"
    for folder, name in [("a", "first"), ("b", "second"), ("a", "edited_since")]:
        write(f"{folder}/helper.py", f"NAME = {name!r}")
        assert load(write(f"{folder}/s.py", script)).spec.stages[-1].name == name


def test_a_file_in_a_package_may_import_relatively(write):
    write("shop/__init__.py", "")
    write("shop/names.py", "NAME = 'last'")
    write("shop/flow.py", BLOG + "from .names import NAME\nblog.add(NAME, run='x')")
    assert load("shop/flow.py").spec.stages[-1].name == "last"


@pytest.mark.parametrize(
    ("main", "source"),
    [
        (BLOG, "main.py:blog"),
        ("from shop.flow import blog", "shop/flow.py:shop.flow.blog"),
        ("from shop.factory import make\nblog = make()", "main.py:blog"),
    ],
)
def test_a_top_level_pipeline_knows_where_to_be_loaded_from(write, tmp_path, main, source):
    write("shop/flow.py", BLOG)
    write("shop/factory.py", "def make():\n    " + BLOG.replace("\n", "\n    ") + "return blog")
    write("main.py", f"{main}\nprint(blog.program.source)")
    printed = subprocess.check_output([sys.executable, "main.py"], text=True).strip()
    assert printed == f"{tmp_path}/{source}"
    assert load(printed).source == printed
