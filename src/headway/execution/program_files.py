"""Reads a stage's code for what it is likely to do: the files that it runs, and the `.env` that it loads."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from functools import lru_cache
from inspect import unwrap

from msgspec.structs import replace

from headway.core.program import Program
from headway.core.spec import Call, Command
from headway.execution.environment import StageEnvironment
from headway.runtime.env_files import env_files_near
from headway.runtime.gateway_variables import EnvFile, Upstreams, sets_an_address
from headway.runtime.stage_variables import to_os

_PATH = re.compile(rb"[\w.~/-]{2,200}")
_LARGEST_SCRIPT = 2**18
_LARGEST_PROGRAM = 2**27
_MOST_FILES = 200
_OVERRIDES = re.compile(rb"override\s*[=:]\s*[Tt]rue|(?:\bsource|(?<!\S)\.)\s+\S*\.env\b")
_PASSED_TO_CONTAINER = re.compile(
    rb"\b(?:docker|podman)\b(?!.*--net(?:work)?[= ]host)"
    rb"(?:\\\n|[^\n;&|])*(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_BASE)"
)
_EXAMPLE = re.compile(r"(?:example|sample|template|dist)(?:\.env)?$")
_LOADS_DOT_ENV = re.compile(rb"dotenv|\b(?:litellm|crewai|bun)\b")


def code_of(command: Command, env: StageEnvironment) -> Iterator[bytes]:
    """Yields a command's text, the files that it names, and those that its scripts name or import."""
    yield (line := to_os(" ".join(command.argv)))
    search_path = os.fsdecode(env.variables.get(b"PATH", b""))
    programs = [shutil.which(word, path=search_path) for word in _words(line) if "/" not in word]
    yield from _read_all([*_files_named(line, env.cwd), *filter(None, programs)], env.cwd)


def upstreams_of(program: Program, env: StageEnvironment, action: object, occasion: str = "") -> Upstreams:
    """Works out where an action's model requests would go, from its variables and the files near it.

    A folder is listed once for each `occasion`, since a fan-out may fill it with files.
    """
    line, scripts = _entry_points(program, env, action)
    if _PASSED_TO_CONTAINER.search(line):  # It could not reach this machine's loopback.
        return replace(env.upstreams, providers=())
    paths = []
    for folder in dict.fromkeys([*map(os.path.dirname, scripts), env.cwd]):
        near = [path for path in _candidates(folder, occasion or object()) if os.path.exists(path)]
        nearest = [path for path in near if os.path.basename(path) == ".env"][:1]
        paths += [path for path in near if os.path.basename(path) != ".env"] + nearest
    if not (paths := list(filter(sets_an_address, dict.fromkeys(paths)))):
        return env.upstreams
    code = b"\n".join([line, *(text for text in _read_all(scripts, env.cwd) if b"\0" not in text)])
    return replace(env.upstreams, env_files=tuple(_as_loaded_by(code, path) for path in paths))


@lru_cache(maxsize=256)
def _candidates(folder: str, occasion: object) -> list[str]:
    return [path for path in env_files_near(folder) if not _EXAMPLE.search(path)]


def _entry_points(program: Program, env: StageEnvironment, action: object) -> tuple[bytes, list[str]]:
    """Returns an action's command line, and the files that it starts from."""
    if isinstance(action, Command):
        line = to_os(" ".join(action.argv))
        return line, list(_files_named(line, env.cwd))
    if not isinstance(action, Call):
        return b"", []
    if not action.inline:
        return b"", list(_files_named(to_os(action.target.partition(":")[0]), env.import_path[0]))
    code = getattr(unwrap(program.functions[action.target]), "__code__", None)
    return b"", [os.path.abspath(code.co_filename)] if code else []


def _as_loaded_by(code: bytes, path: str) -> EnvFile:
    name = os.path.basename(path)
    is_named = re.search(rb"(?<![\w.)\]])%s(?![\w.-])" % re.escape(to_os(name)), code)
    is_loaded = bool(is_named or (name == ".env" and _LOADS_DOT_ENV.search(code)))
    return EnvFile(path, is_loaded, is_loaded and bool(_OVERRIDES.search(code)))


def _read_all(paths: list[str], cwd: str) -> Iterator[bytes]:
    paths = list(dict.fromkeys(paths))
    for path in paths:
        try:
            with open(path, "rb") as file:
                code = file.read(_LARGEST_PROGRAM)
        except OSError:
            continue
        yield code
        if len(paths) < _MOST_FILES and len(code) <= _LARGEST_SCRIPT and _is_script(path, code):
            named = [*_files_named(code, os.path.dirname(path)), *_files_named(code, cwd)]
            paths += [each for each in dict.fromkeys(named) if each not in paths]


def _is_script(path: str, code: bytes) -> bool:
    return code.startswith(b"#!") or path.endswith((".py", ".sh", ".js", ".mjs", ".ts", ".rb"))


def _files_named(code: bytes, folder: str) -> Iterator[str]:
    for word in _words(code):
        module = word.strip(".").replace(".", "/").lstrip("/")
        modules = (f"{module}{end}" for end in (".py", ".js", "/__init__.py", "/__main__.py"))
        for name in (os.path.expanduser(word), word.lstrip("/"), *modules):
            if os.path.isfile(path := os.path.normpath(os.path.join(folder, name))):
                yield path


def _words(code: bytes) -> list[str]:
    return [word.decode() for word in dict.fromkeys(_PATH.findall(code))]
