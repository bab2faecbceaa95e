"""Works out whether an effect's exit 75 is its own word that nothing was done.

A shell also exits 75 when it passes on the status of an inner command, and earlier commands may have acted.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

PASSED_ON = (
    "That 75 came from a command inside the script, so earlier commands may have acted. "
    'Where nothing has been done yet, write "COMMAND || exit 75".'
)
_SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh", "zsh"})
_SHELL_OPTIONS = r"(?: [-+][a-z]*[oO] \w+| [-+][\w-]+)*"
_OWN_EXIT = r"\bexit\s+75\b"
_READS_A_SCRIPT = r"(?:^|[\n;&|({]|\b(?:then|else|do)\b)[ \t]*(?:source|\.)\s"
_PROGRAM = r"(?:\s|#.*\n|\w+=[\w./-]*\s)*+((?:(?:ba)?sh +)?[\w./-]+)(?!\S)"
_DIFFERS_IF_SOURCED = r"\(\s*return\b|\breturn\b.*2>|FUNCNAME|\b(?:caller|jobs)\b|ZSH_EVAL_CONTEXT"
_HERE_DOCUMENT = r"""<<-?[ \t]*(['"]?)(\w+)\1([^\n]*)\n(?:(?!\t*\2$).*\n)*\t*\2$"""
_NOT_SYNTAX = r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#[^\n]*|[<>]&|&>"""


class Place(NamedTuple):
    """Where a command runs, which decides the files that its words name."""

    cwd: str
    search_path: str


def may_pass_it_on(argv: Sequence[str], place: Place) -> bool:
    """Return whether `argv` has a shell run several commands, so that a 75 counts only if it was noted."""
    if _has_several_commands(argv):
        return True
    at = _script_position(argv)
    words = list(argv if at is None else _words(argv[at]))
    for word in words:
        _, text = _shell_script(word, place)
        if not _is_one_command(text) or (word.endswith((".sh", ".bash")) and not text):
            return True
        words += [inner for inner in _words(text) if inner not in words]
    return False


def noting_own_exit(argv: Sequence[str], place: Place, path: str) -> Sequence[str]:
    """Return `argv`, made to create the file `path` when its text or script file runs the words `exit 75`.

    An alias that ends in a space has the shell look up the next word as an alias too. So the shell's own
    parser picks out those words, and `exit $?`, quoted text and the script's traps are left alone. In bash
    a subshell's `exit 75` is not noted, since the script may go on after it.
    """
    noted = f'75$([ "${{BASH_SUBSHELL:-1}}" = 1 ] && true 2>/dev/null >{shlex.quote(path)})'
    aliases = f"shopt -s expand_aliases 2>/dev/null || :; alias exit='exit ' 75={shlex.quote(noted)}; "
    if (at := _script_position(argv)) is None:
        return _sourcing(argv, place, aliases) or argv
    if not _starts_the_shell(argv, at):
        return argv
    text = argv[at]
    program = re.match(_PROGRAM, text) if _is_one_command(text) else None
    if program and (sourcing := _sourcing(program[1].split(), place, aliases)):
        text = f"{text[: program.start(1)]}{shlex.join(sourcing)}{text[program.end(1) :]}"
        return [*argv[:at], text, *argv[at + 1 :]]
    if not re.search(f"{_OWN_EXIT}|{_READS_A_SCRIPT}", text):
        return argv
    # Aliases apply only to text that is parsed later. Passed on one line, it keeps its line numbers.
    one_line = text.replace("\\", "\\\\").replace("\n", "\\n")
    return [*argv[:at], f'{aliases}eval "$(printf %b {shlex.quote(one_line)})"', *argv[at + 1 :]]


def _sourcing(argv: Sequence[str], place: Place, aliases: str) -> list[str]:
    """If `argv` runs a script file that says `exit 75`, have its shell read the file with the aliases."""
    shell, text = _shell_script(argv[0], place)
    if argv[0] in _SHELLS and len(argv) > 1 and os.path.isfile(os.path.join(place.cwd, argv[1])):
        shell, argv = [argv[0]], [argv[1] if "/" in argv[1] else f"./{argv[1]}", *argv[2:]]
        _, text = _shell_script(argv[0], place)
    elif "/" not in argv[0] or not os.access(os.path.join(place.cwd, argv[0]), os.X_OK):
        return []
    if not shell or not re.search(_OWN_EXIT, text) or re.search(_DIFFERS_IF_SOURCED, text):
        return []
    # Without --norc, a bash that was started over ssh reads ~/.bashrc for -c.
    return [*shell, *["--norc"] * shell[-1].endswith("bash"), "-c", f'{aliases}. "$0"', *argv]


def _shell_script(word: str, place: Place) -> tuple[list[str], str]:
    """Return the `#!` words and the text of the shell script that `word` names, if it names one."""
    path = os.path.join(place.cwd, os.path.expanduser(word))
    if not os.path.isfile(path):
        path = shutil.which(word, path=place.search_path) or ""
    # The shims of pyenv and its like only choose a program, and then become it.
    if os.path.isfile(path) and "/shims/" not in path:
        with suppress(OSError), open(path, errors="replace") as file:
            line = file.readline(256)
            shell = line[2:].split() if line.startswith("#!") else []
            if _SHELLS.intersection(map(os.path.basename, shell)):
                return shell, file.read()
            if not shell and "\0" not in line and (os.access(path, os.X_OK) or path.endswith(".sh")):
                return [], line + file.read()
    return [], ""


def _words(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text, comments=True)
    return text.split()


def _has_several_commands(argv: Sequence[str]) -> bool:
    at = _script_position(argv)
    if at is None or _is_one_command(argv[at]):
        return False
    # A shell behind sudo, ssh or docker cannot be made to note it, so its text has to tell.
    return _starts_the_shell(argv, at) or not re.search(_OWN_EXIT, argv[at])


def _script_position(argv: Sequence[str]) -> int | None:
    """Return where the text is, if `argv` holds a shell, its options, `-c` and a text."""
    for at in range(2, len(argv)):
        if re.fullmatch(r"-[a-z]*c", argv[at - 1]) and any(
            _starts_the_shell(argv[start:at], at - start) for start in range(at - 1)
        ):
            return at
    return None


def _starts_the_shell(argv: Sequence[str], at: int) -> bool:
    """Return whether all before `at` is a shell and its options."""
    is_shell = os.path.basename(argv[0]) in _SHELLS
    return is_shell and re.fullmatch(_SHELL_OPTIONS, " ".join(["", *argv[1:at]])) is not None


def _is_one_command(text: str) -> bool:
    if re.search(r"\$\(|`", text) or _has_several_commands(["text", *_words(text)]):
        return False
    text = re.sub(_HERE_DOCUMENT, r"\3", text, count=1, flags=re.MULTILINE)
    syntax = re.sub(_NOT_SYNTAX, " ", text, flags=re.DOTALL).strip().removesuffix(";")
    return not re.search(r"[;&|()\n]|^(?:\w+=\S*\s+)*(?:source|\.|eval)(?:\s|$)", syntax)
