"""Running users' Python programs, and watching the processes that they leave."""

import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil


def script(source, name="program.py"):
    """Writes it to the current folder, and returns the command that runs it."""
    Path(name).write_text(textwrap.dedent(source), encoding="utf-8")
    return [sys.executable, name]


def python(source, code=0, **options):
    """What it printed. It may print nothing to stderr."""
    ended = subprocess.run(script(source), capture_output=True, encoding="utf-8", timeout=120, **options)
    assert (ended.returncode, ended.stderr) == (code, ""), ended.stderr
    return ended.stdout


def wait_until(condition):
    give_up_at = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < give_up_at, "it never happened"
        time.sleep(0.02)


def is_dead(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True
