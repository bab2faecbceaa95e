"""Puts what a benchmark printed into docs/performance.md, so that no figure is copied by hand."""

import re

from benchmarks.environment import ROOT

PAGE = ROOT / "docs/performance.md"


def record(name, output):
    """Replaces the text block that follows `<!-- NAME -->`. Returns whether the page has one."""
    block = re.compile(rf"(<!-- {name} -->\n```text\n).*?^```$", re.DOTALL | re.MULTILINE)
    lines = "".join(f"{line.rstrip()}\n" for line in output.strip("\n").splitlines())
    text, found = block.subn(lambda match: f"{match[1]}{lines}```", PAGE.read_text())
    PAGE.write_text(text)
    return bool(found)
