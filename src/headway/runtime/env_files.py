"""Reads the `.env` files that a stage may load, for the secrets and addresses that they set."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from io import StringIO

from headway.runtime.masking import spellings_in

ENV_FILE_NAME = re.compile(r"\.env(?:rc|[.-].*)?|.*\.env")
_MAX_BYTES = 2**20
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(?P<name>[A-Za-z_][\w.]*)[ \t]*=[ \t]*
    (?:'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*+)"|(?P<bare>.*))""",
    re.MULTILINE | re.VERBOSE,
)
_Parser = Callable[[str], dict[str, str]]
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def env_files_near(folder: str) -> list[str]:
    """Returns the folder's env files, and the `.env` of each folder above it, where loaders look too.

    The latter need not exist, since a stage may write one before it loads it.
    """
    paths, folder = [], os.path.abspath(folder)
    with suppress(OSError):
        paths = [os.path.join(folder, name) for name in os.listdir(folder) if ENV_FILE_NAME.fullmatch(name)]
    paths.append(os.path.join(folder, ".env"))
    while folder != (folder := os.path.dirname(folder)):
        paths.append(os.path.join(folder, ".env"))
    return paths


def spellings_in_files(paths: Iterable[str]) -> dict[str, str]:
    """Returns the spellings of the secrets that these files set. Unreadable files are skipped."""
    found: dict[str, str] = {}
    for path in paths:
        found |= _read(path, _spellings)
    return found


def variables_in(path: str) -> dict[str, str]:
    """Returns the variables that a file sets, or none if it cannot be read."""
    return _read(path, _variables)


def _read(path: str, parse: _Parser) -> dict[str, str]:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        # Reading a pipe would take its text away from the stage.
        if stat.S_ISREG(status.st_mode):
            return _parsed(path, parse, (status.st_ino, status.st_ctime_ns, status.st_size))
    return {}


@lru_cache(maxsize=256)
def _parsed(path: str, parse: _Parser, version: object) -> dict[str, str]:
    # A worker that watches which files `open` is given does not see this one opened again.
    with open(os.open(path, os.O_RDONLY), encoding="utf-8-sig", errors="surrogateescape") as file:
        return parse(file.read(_MAX_BYTES))


def _variables(text: str) -> dict[str, str]:
    from dotenv import dotenv_values

    # It would warn of each other line, such as an `.envrc`'s commands.
    assignments = StringIO("\n".join(match[0] for match in _ASSIGNMENT.finditer(text)))
    return {name: value for name, value in dotenv_values(stream=assignments).items() if value is not None}


def _spellings(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for match in _ASSIGNMENT.finditer(text):
        for value in _readings(match):
            found |= spellings_in({match["name"]: value})
    return found


def _readings(match: re.Match[str]) -> list[str]:
    """Shells and dotenv libraries differ on escapes and comments, so each way to read the value counts."""
    if (quoted := match["double"]) is not None:
        return [quoted, re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), quoted)]
    if (bare := match["bare"]) is not None:
        return [re.split(r"\s#", bare)[0], bare.partition("#")[0]]
    return [match["single"]]
