"""Each page's examples, run in order in one empty folder.

A block with `title="NAME"` is saved as that file, an untitled `python` or `sh` block is run, and every
pipeline must pass `headway check`. `no-run` marks what needs an outside service or never ends.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
INTERPRETERS = {"python": [sys.executable], "sh": ["sh", "-e"]}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands_of(page, folder):
    for number, block in enumerate(MarkdownIt().parse(page.read_text())):
        if block.type != "fence":
            continue
        language, title = block.info.partition(" ")[0], re.search(r'title="(.+?)"', block.info)
        path = folder / (
            title[1] if title else f"block_{number}.{'py' if language == 'python' else language}"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.content)
        path.chmod(0o755)
        if "no-run" in block.info:
            continue
        if language == "yaml" and re.search("^stages:", block.content, re.MULTILINE):
            yield "check", ["headway", "check", str(path)], block
        elif language in INTERPRETERS and not title:
            yield "run", [*INTERPRETERS[language], str(path)], block


@each_page
def test_examples_run(page, tmp_path):
    folder, checks = tmp_path / "page", []

    def succeed(command, block):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, f"{page.name}:{block.map[0] + 1}\n{done.stdout}\n{done.stderr}"

    for kind, command, block in commands_of(page, folder):
        if kind == "check":
            checks.append((command, block))  # Later, since the files that it names may follow it.
        else:
            succeed(command, block)
    for command, block in checks:
        succeed(command, block)


@each_page
def test_links_lead_somewhere(page):
    inline = (
        child
        for token in MarkdownIt().enable("table").parse(page.read_text())
        for child in token.children or ()
    )
    targets = {child.attrGet("href") or child.attrGet("src") for child in inline} - {None}
    local = {target.partition("#")[0] for target in targets if "://" not in target}
    assert [target for target in local if not (page.parent / target).exists()] == []
