import os
from pathlib import Path

import pytest

from tests.cli.shell import headway, pipeline

KEY = "key-0123456789abcdef"


def test_a_run_gets_the_variables_and_its_records_hide_the_secrets(tmp_path):
    keys = tmp_path / "elsewhere.txt"
    keys.write_text(f"export SERVICE_KEY='{KEY}' # mine\nGREETING=hello\nSET=file\n")
    Path("later").write_text('GREETING="${GREETING} again"\n')
    file = pipeline('say:\n  run: echo "$SERVICE_KEY" >&2; echo "$GREETING $SET ${#SERVICE_KEY}"')

    ran = headway("run", "--env-file", keys, "--env-file", "later", file, env={**os.environ, "SET": "shell"})

    assert ran.stdout.strip() == "hello again shell 20"
    assert "***" in (logs := headway("logs", "last").stdout) and KEY not in logs


def test_it_can_choose_the_home_before_or_after_the_command(tmp_path, monkeypatch):
    monkeypatch.delenv("HEADWAY_HOME")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    Path("home.env").write_text(f"HEADWAY_HOME={tmp_path / 'other'}\r\nCITY=Zürich\r\n", encoding="utf-16")
    ascii_locale = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    ran = headway("--env-file=home.env", "exec", "--deadline=1m", "--", "printenv", "CITY", env=ascii_locale)
    headway("dlq", "list", "--env-file", "home.env")

    assert ran.stdout == "Zürich\n"
    assert (tmp_path / "other").is_dir() and not (tmp_path / "state").exists()


@pytest.mark.parametrize("line", [f'SERVICE_KEY="{KEY}', KEY, f"SERVICE_KEY: {KEY}", None])
def test_a_bad_file_is_refused_without_showing_its_text(line):
    if line is not None:
        Path("bad.env").write_text(f"A=1\n\n{line}\n")

    refusal = headway("runs", "--env-file", "bad.env", code=2).stderr

    assert ("bad.env:3: " if line else "bad.env") in refusal and KEY not in refusal
