"""Carries out `--env-file`, which sets a file's variables in the command's own environment."""

from __future__ import annotations

import os
from io import StringIO
from pathlib import Path

import click

from headway.core.errors import UsageError

_MAX_BYTES = 2**20
_FROM_FILES = "headway.variables_from_files"


def _load(context: click.Context, _: click.Parameter, paths: tuple[str, ...]) -> None:
    """A variable that is already set wins over the files, and a later file wins over an earlier one."""
    if not paths or context.resilient_parsing:
        return
    from headway.runtime.masking import remember, spellings_in

    from_files: set[str] = context.meta.setdefault(_FROM_FILES, set())
    for path in paths:
        variables = _variables_in(Path(path).expanduser())
        remember(spellings_in(variables))
        from_files |= variables.keys() - os.environ.keys()
        for name in from_files & variables.keys():
            os.environb[name.encode()] = variables[name].encode()


def _variables_in(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    from headway.authoring.text_files import open_text

    with open_text(path, _MAX_BYTES) as file:
        text = StringIO(file.read(), newline=None).read()
    for binding in parse_stream(StringIO(text)):
        written = binding.original.string
        # The line is not shown, since it may hold a secret.
        if (
            binding.error
            or "\0" in written
            or (binding.key and not _is_assignment(binding.key, binding.value))
        ):
            line = binding.original.line + written[: len(written) - len(written.lstrip())].count("\n")
            raise UsageError(f"{path}:{line}: write NAME=value, close any quote, and start a comment with #.")
    return {name: value or "" for name, value in dotenv_values(stream=StringIO(text)).items()}


def _is_assignment(name: str, value: str | None) -> bool:
    return value is not None and name.isascii() and name.replace(".", "_").replace("-", "_").isidentifier()


_OPTION = click.Option(
    ["--env-file"],
    metavar="FILE",
    multiple=True,
    is_eager=True,
    expose_value=False,
    callback=_load,
    type=click.Path(readable=False),
    help="Set the variables in this .env file, unless they are set already.",
)


def add_env_file_option(command: click.Command) -> None:
    if _OPTION not in command.params:
        command.params.append(_OPTION)
    if isinstance(command, click.Group):
        for inner in command.commands.values():
            add_env_file_option(inner)
