"""These errors know which key of a pipeline they are about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from headway.core.errors import PipelineError, UsageError

KeyPath = tuple[str | int, ...]


class OptionError(PipelineError):
    """`path` leads to the bad value, and opens the message. `at` is a key inside it whose line to show."""

    def __init__(self, cause: str, *path: str | int, at: str | None = None) -> None:
        names, keys = [], path
        while len(keys) > 1 and keys[0] == "stages":
            names.append(str(keys[1]))
            keys = keys[2:]
        stage = "/".join(names) or None
        dotted = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).lstrip(".")
        where = ", ".join(filter(None, [stage and f'stage "{stage}"', dotted]))
        super().__init__(f"{where}: {cause}" if where else cause, stage=stage, key=dotted or at)
        self.cause = cause
        self.path: KeyPath = path
        self.at = at


def moved_under(error: UsageError, *path: str | int) -> OptionError:
    if isinstance(error, OptionError):
        return OptionError(error.cause, *path, *error.path, at=error.at)
    return OptionError(str(error), *path)


@contextmanager
def under(*path: str | int) -> Iterator[None]:
    """Attributes any refusal inside the block to the value at `path`."""
    try:
        yield
    except UsageError as error:
        raise moved_under(error, *path) from None


def keys_to(stage: str) -> KeyPath:
    """Returns the path of a stage's options, given its full name. For no name, it is the pipeline's."""
    return tuple(key for name in stage.split("/") if name for key in ("stages", name))


def path_of(error: PipelineError) -> KeyPath:
    """Returns the path of the key that an error is about, for the core's errors too."""
    if isinstance(error, OptionError):
        return error.path if error.at is None else (*error.path, error.at)
    stage = keys_to(error.stage or "")
    return (*stage, error.key) if error.key else stage
