import os
import shutil
import subprocess
import sys

import pytest
from rich.cells import cell_len

from headway.cli.registry import COMMANDS
from tests.cli.shell import headway, on_terminal, pipeline, visible


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "headway", *arguments]
    ended = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}


def test_help_and_piped_commands_import_only_what_they_need():
    assert not {"rich", "msgspec", "asyncio", "sqlite3"} & imported_by("--help")
    file = pipeline("only: {run: date}")
    for arguments in (["check", file], ["run", file], ["show", "last"], ["runs"]):
        modules = imported_by(*arguments)
        assert "click" in modules and "rich" not in modules


def test_the_live_view_counts_items_and_attempts():
    file = pipeline("""
        조사: {for_each: [1, 2, 3], run: date}
        write: {run: '[ $HEADWAY_ATTEMPT = 2 ] || exit 75; echo the post', budget: 20s}
    """)
    lines = visible(on_terminal("run", file)).splitlines()
    assert any(line.startswith("✓ 조사") and "3/3 items" in line for line in lines)
    assert any(line.startswith("✓ write") and "/ 20s" in line and "attempt 2" in line for line in lines)
    assert lines[-1] == "the post"


def test_the_live_view_of_many_stages_fits_the_screen():
    stages = "first: {run: exit 64}\n" + "\n".join(f"s{n}: {{run: date}}" for n in range(99))
    last_frame = visible(on_terminal("run", pipeline(stages), rows=12)).rpartition("✗ job")[2]
    frame, _, _ = last_frame.partition("job FAILED")
    assert len(frame.splitlines()) <= 12
    assert "✗ first" in frame and "99 skipped" in frame


@pytest.mark.parametrize("columns", [40, 160])
def test_timelines_fit_the_screen(columns):
    file = pipeline("아주_긴_이름을_가진_기획_단계: {run: date, budget: 10s}\nwriter: {run: date}")
    headway("run", file)
    for arguments in (["check", file], ["show", "last"]):
        drawn = [
            line for line in visible(on_terminal(*arguments, columns=columns)).splitlines() if "█" in line
        ]
        assert len(drawn) >= 2 and max(map(cell_len, drawn)) <= columns


def test_a_stages_text_cannot_command_the_terminal():
    text = r"[blink]hi[/x] \033]0;title\007 \033[2J \302\233"
    file = pipeline(f"""only: {{run: 'printf "{text}" | tee /dev/stderr; exit 64'}}""")
    for arguments in (
        ["run", file],
        ["show", "last"],
        ["show", "last", "--json"],
        ["logs", "last"],
        ["artifact", "last", "--partial"],
        ["dlq", "show", "last"],
    ):
        sent = on_terminal(*arguments, columns=200)
        assert "[blink]hi[/x]" in sent, arguments
        assert not any(escape in sent for escape in ("\x1b]", "\x1b[2J", "\x07", "\x9b")), arguments


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_the_lines_for_zsh_work_in_a_bare_shell(monkeypatch):
    monkeypatch.setenv("ZDOTDIR", ".")
    lines = headway("completion", "--help").stdout.partition("~/.zshrc:")[2].partition("config.fish")[0]
    ended = subprocess.run(["zsh", "-fc", f"{lines}\necho $_comps[headway]"], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("_headway_completion\n", "")


def test_completion_in_bash():
    headway("run", pipeline("planner: {run: date}"))
    script = """
        eval "$(headway completion bash)"
        COMP_WORDS=(headway "$@"); COMP_CWORD=$#
        _headway_completion headway; echo "${COMPREPLY[@]}"
    """

    def complete(*words):
        command = ["bash", "-c", script, "-", *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    assert complete("ru") == ["run", "runs"]
    assert complete("retry", "last", "--rep") == ["--repeat-effects"]
    assert len(complete("show", "")) == 2
    assert complete("logs", "last", "pl") == ["planner"]


def test_every_command_is_in_the_manual():
    manual = os.path.join(os.path.dirname(__file__), "../../docs/commands.md")
    with open(manual, encoding="utf-8") as file:
        text = file.read()
    assert [name for name in COMMANDS if f"`{name}" not in text] == []
