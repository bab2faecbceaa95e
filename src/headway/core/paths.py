"""The address of a unit within its run, such as `tickets/3/reply/2/draft`.

A path starts with the name of a stage at the top of the pipeline. After that, a number is an item of a
fan-out (from 0) or a round of a loop (from 1), a name is a member of a group, and `@name` is a step: a unit
that a stage added to the run while it ran. Without its numbers and steps, a path is the full name of a stage.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

STEP_MARK = "@"


class Address(Struct, frozen=True, gc=False):
    stage: str
    """This is the full name of the stage that the unit is, or is an item, a round or a step of."""
    parent: str = ""
    """This is the path of the unit that holds it. It is empty at the top of the pipeline."""
    whole: str = ""
    """This is the path without the numbers at its end. That unit has the budget and the approval."""
    group: str = ""
    """This is the path of the group, in one row or round, that its stage is a member of."""
    index: int | None = None
    depth: int = 0
    """This counts the numbers at the end of the path."""
    is_step: bool = False


@lru_cache(maxsize=8192)
def address(path: str) -> Address:
    parent, _, last = path.rpartition("/")
    if not parent:
        return Address(path, "", path)
    above = address(parent)
    if is_index(last):
        return Address(above.stage, parent, above.whole, above.group, int(last), above.depth + 1)
    if last.startswith(STEP_MARK):
        return Address(above.stage, parent, path, above.group, is_step=True)
    return Address(f"{above.stage}/{last}", parent, path, parent)


def is_index(segment: str) -> bool:
    return segment.isascii() and segment.isdigit()


def variable_for(stage: str) -> str:
    """Return a stage's name in templates: `fact-check` is `fact_check`, since a hyphen would be a minus."""
    return stage.replace("-", "_")


def is_stage(path: str) -> bool:
    """Return whether the path is that of a stage at any depth, and not of an item, a round or a step."""
    return "/" not in path or ((at := address(path)).index is None and not at.is_step)


def path_of(parent: str, index: int | None) -> str:
    return parent if index is None else f"{parent}/{index}"


def step_path(parent: str, name: str) -> str:
    """Return the path of a step of the unit at `parent`. The name must not contain a slash."""
    return f"{parent}/{STEP_MARK}{name}"


def member_path(group: str, stage: str) -> str:
    """Return the path that a stage, given by its full name, has in the group at the path `group`."""
    return f"{group}/{stage.rpartition('/')[2]}" if group else stage


def enclosing(path: str) -> Iterator[str]:
    """Yield the paths of the units that hold this one, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, outer: str) -> bool:
    """Return whether `path` is `outer` or lies below it."""
    return path == outer or path.startswith(f"{outer}/")


def seen_from(path: str, stage: str) -> str:
    """Return the path of `stage` in the same row and round as `path`, which lies in that stage's group."""
    group = stage.rpartition("/")[0]
    while group and path and address(path).stage != group:
        path = address(path).group
    return member_path(path if group else "", stage)


def way_to(path: str, target: str) -> list[str] | None:
    """Return the parts of `target` that lie below `path`, or None if it is elsewhere.

    A target that leaves out the number of an item or a round stands for all of them.
    """
    first, *parts = path.split("/")
    start, *rest = target.split("/")
    for part in parts:
        if rest and part == rest[0]:
            del rest[0]
        elif not is_index(part) or (rest and is_index(rest[0])):
            return None
    return rest if first == start else None


def split_at_item(path: str) -> tuple[str, int, str]:
    """Split a path into its first name, the number after that or else -1, and the rest."""
    first, _, rest = path.partition("/")
    second, _, below = rest.partition("/")
    return (first, int(second), below) if is_index(second) else (first, -1, rest)


class Addressed(Struct, gc=False):
    """A row or an event that is about one unit."""

    path: str

    @property
    def stage(self) -> str:
        """The full name of the stage that the unit is, or is an item, a round or a step of."""
        return address(self.path).stage

    @property
    def index(self) -> int | None:
        """The unit's position in its fan-out or loop, or None if it is neither an item nor a round."""
        return address(self.path).index

    @property
    def is_top(self) -> bool:
        """Whether the unit is a stage at the top of the pipeline."""
        return "/" not in self.path

    @property
    def identity(self) -> tuple[str, int]:
        """Return the path as effect keys and the names of logs spell it. Stored runs depend on this form."""
        first, index, rest = split_at_item(self.path)
        return f"{first}/{rest}" if rest else first, index
