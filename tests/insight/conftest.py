import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def latencies(tmp_path):
    """A latency file from rows, each a number of seconds or a tuple of cells."""

    def latencies(rows, name="latencies.csv"):
        cells = [row if isinstance(row, tuple) else (row, "ok") for row in rows]
        header = ("seconds", "status", "input_bytes")[: len(cells[0])]
        path = tmp_path / name
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *cells]))
        return path

    return latencies


@pytest.fixture
def chain(write):
    """A pipeline of stages s0, s1, ... that all have the same keys."""

    def chain(count, deadline, keys="", top=""):
        stages = "".join(f"  s{n}: {{run: 'true', {keys}}}\n" for n in range(count))
        return write("chain.yaml", f"deadline: {deadline}\n{top}\nstages:\n{stages}")

    return chain


@pytest.fixture
def cli(tmp_path):
    def cli(*arguments, code=0):
        command = [sys.executable, "-m", "headway", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    return cli
