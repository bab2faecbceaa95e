"""The address of a unit within its run, such as `tickets/3/reply/2/draft`.

A path starts with the name of a stage at the top of the pipeline. After that, a number is an item of a
fan-out (from 0) or a round of a loop (from 1), a name is a member of a group, and `@name` is a step: a unit
that a stage added to the run while it ran. Without its numbers and steps, a path is the full name of a stage.
"""

from __future__ import annotations

from functools import lru_cache

from msgspec import Struct

STEP_MARK = "@"
_MOST_PARTS = 64
"""No unit lies this deep, so a longer text is taken as the name of a stage that does not exist."""


class Address(Struct, frozen=True, gc=False):
    stage: str
    """This is the full name of the stage that the unit is, or is an item, a round or a step of."""
    parent: str = ""
    """This is the path of the unit that holds it. It is empty at the top of the pipeline."""
    whole: str = ""
    """This is the path without the numbers at its end. That unit has the budget and the approval."""
    group: str = ""
    """This is the path of the group, in one row or round, that its stage is a member of."""
    around: tuple[str, ...] = ()
    """These are the paths of the units that hold it, innermost first."""
    split: tuple[str, int, str] = ("", -1, "")
    """This is the path's first name, the number after that or else -1, and the rest."""
    index: int | None = None
    depth: int = 0
    """This counts the numbers at the end of the path."""
    is_step: bool = False


@lru_cache(maxsize=8192)
def address(path: str) -> Address:
    parent, _, last = path.rpartition("/")
    if not parent or path.count("/") > _MOST_PARTS:
        return Address(path, "", path, split=(path, -1, ""))
    above, index = address(parent), int(last) if is_index(last) else None
    around, (first, item, rest) = (parent, *above.around), above.split
    if index is not None and not above.parent:
        split = first, index, ""
    else:
        split = first, item, f"{rest}/{last}" if rest else last
    if index is not None:
        return Address(above.stage, parent, above.whole, above.group, around, split, index, above.depth + 1)
    if last.startswith(STEP_MARK):
        return Address(above.stage, parent, path, above.group, around, split, is_step=True)
    return Address(f"{above.stage}/{last}", parent, path, parent, around, split)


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


def enclosing(path: str) -> tuple[str, ...]:
    """Return the paths of the units that hold this one, innermost first."""
    return address(path).around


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
        first, index, rest = address(self.path).split
        return f"{first}/{rest}" if rest else first, index
