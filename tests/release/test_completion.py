"""Completion in the real zsh and fish. That of bash is tested with the command line."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.cli.shell import headway, pipeline


@pytest.fixture(autouse=True)
def a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "ZDOTDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    headway("run", pipeline("planner: {run: date}"))


def in_fish(line):
    command = ["fish", "--no-config", "-c", "headway completion fish | source; complete -C $argv[1]", line]
    offered = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [offer.partition("\t")[0] for offer in offered]


def in_zsh(line):
    """Types the line and a tab, then has the shell write down the last word that it then holds."""
    with open(".zshrc", "w") as startup:
        startup.write(
            'autoload -U compinit; compinit -u -D; eval "$(headway completion zsh)"\n'
            "finish() { print -r -- ${${(z)BUFFER}[-1]} > completed; exit }\n"
            "zle -N finish; bindkey '^]' finish; PS1='ready> '\n"
        )
    ours, theirs = pty.openpty()
    with subprocess.Popen(["zsh", "-d", "-i"], preexec_fn=lambda: os.login_tty(theirs)) as shell:
        shown = b""
        while b"ready> " not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, line.encode() + b"\t\x1d")
        shell.wait(60)
    os.close(ours)
    os.close(theirs)
    with open("completed") as completed:
        return completed.read().split()


@pytest.mark.parametrize(("shell", "complete"), [("fish", in_fish), ("zsh", in_zsh)])
def test_commands_options_stages_and_files(shell, complete):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    assert complete("headway resu") == ["resume"]
    assert complete("headway retry last --rep") == ["--repeat-effects"]
    assert complete("headway logs last pl") == ["planner"]
    assert complete("headway run jo") == ["job.yaml"]
