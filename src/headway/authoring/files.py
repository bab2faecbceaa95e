"""This module reads the files that make up a pipeline and its input."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from headway.core.errors import UsageError
from headway.core.quantities import format_size
from headway.core.suggestions import did_you_mean
from headway.runtime.json_data import describe

MAX_FILE_BYTES = 10**6
MAX_JSON_BYTES = 64 * 10**6


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as file:
            yield file
    except IsADirectoryError:
        raise UsageError(f"{path} is a folder. Name a file in it.") from None
    except FileNotFoundError:
        advice = did_you_mean(path.name, (other.name for other in path.parent.glob("*")))
        raise UsageError(f"{path} does not exist.{advice}") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None


def over_limit(path: Path, limit: int) -> UsageError:
    return UsageError(f"{path} is over the limit of {format_size(limit)}. Make it smaller.")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    with open_bytes(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise over_limit(path, limit)
    return data


def read_text(path: Path, limit: int = MAX_FILE_BYTES) -> str:
    """Read UTF-8, or the UTF-16 and UTF-32 that YAML allows and Windows writes, with any line endings."""
    data = read_bytes(path, limit)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def read_data_text(path: Path) -> str:
    return read_text(path, MAX_FILE_BYTES if is_yaml(path) else MAX_JSON_BYTES)


def parse_data(text: str, path: Path) -> Any:
    """Parse text as JSON, or as YAML if `path` says so. The caller checks the result with `as_json`."""
    if is_yaml(path):
        from headway.authoring.yaml_tree import parse_yaml

        return parse_yaml(text, path)
    try:
        return json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{path}:{error.lineno}: this is not JSON: {error.msg} (column {error.colno})."
        ) from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise UsageError(f"the key {describe(key)} is written twice. Take one out.")
    return members
