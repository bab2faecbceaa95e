"""Stages that run the programs in programs/."""

import shutil
import sys
import textwrap
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
ONE_CALL_USD = 10 * 2.5e-6 + 5 * 10e-6
"""The listed price of gpt-4o, for the tokens that the provider reports by default."""


def script(code="print(ask(), end='')", name="script.py", **keys):
    """Writes a script that can call `ask` and `post` into the current folder, and returns a stage for it."""
    shutil.copy(PROGRAMS / "ask.py", ".")
    Path(name).write_text("import json, os, sys\nfrom ask import ask, post\n" + textwrap.dedent(code))
    return {"run": [sys.executable, name], **keys}
