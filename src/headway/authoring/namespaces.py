"""This module works out which names a stage can use where it is written, and what each stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from headway.authoring.stage_rules import Options
from headway.core.errors import UsageError
from headway.core.spec import ITEM, MAX_DEPTH, MAX_STAGES, PREVIOUS
from headway.core.suggestions import did_you_mean
from headway.runtime.option_errors import OptionError, keys_to, under
from headway.runtime.option_kinds import check_distinct


class Namespace(Struct, frozen=True):
    name: str
    """This is the stage's full name."""
    options: Options
    stages: Mapping[str, str]
    """These are the full names by short name: of its siblings, and of those of each group around it."""
    functions: Mapping[str, object]
    """These are what those stages `call`, by full name."""
    batch: str | None
    """This is the stage whose `for_each` gives `item`."""
    loop: str | None
    """This is the stage whose `until` gives `previous`."""
    outer: Namespace | None
    """This is the group's, unless the stage is at the top."""
    everywhere: Collection[str] = ()
    """These are the full names of all the pipeline's written stages, seen from here or not."""

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def values(self) -> tuple[str, ...]:
        """Return the names, other than those of stages, that a parameter can have."""
        return (ITEM,) * bool(self.batch) + (PREVIOUS,) * bool(self.loop)

    def at(self, key: str, members: Iterable[str] = ()) -> Namespace:
        """Return what one key sees: `when` comes before the stage's rounds, and `until` after its members."""
        if key == "when":
            return replace(self, loop=self.outer.loop if self.outer else None)
        if key == "until":
            return replace(
                self, stages={**self.stages, **{name.rpartition("/")[2]: name for name in members}}
            )
        return self

    def stage_called(self, name: str) -> str | None:
        return None if name in self.values else self.stages.get(name)

    def written_name(self, stage: object) -> str:
        """Return the short name of a stage that is given by its name or, in Python, by its function."""
        if isinstance(stage, str):
            return stage
        found = [short for short, full in self.stages.items() if self.functions.get(full) is stage]
        if len(found) != 1:
            shown = getattr(stage, "__name__", stage)
            raise UsageError(
                f"{shown} is the function of {len(found)} stages. Give the stage's name as text."
            )
        return found[0]

    def full_name(self, stage: object) -> str:
        """A name that is unknown is taken for a sibling's, which the graph then reports as missing."""
        name = self.written_name(stage)
        if "/" in name:
            raise UsageError(
                f'"{name}" is a path. Name a sibling, or a stage beside one of the groups around.'
            )
        return self.stages.get(name) or self.name.removesuffix(self.short_name) + name

    def existing(self, stage: object, *special: str) -> str:
        """Return the full name of a stage, or its name as written if that is among `special`."""
        name = self.written_name(stage)
        if name not in special and name not in self.stages:
            raise UsageError(f'there is no stage "{name}".{did_you_mean(name, [*special, *self.stages])}')
        return self.stages.get(name, name)

    def around(self) -> Iterator[Namespace]:
        """Yield this, and then that of each group around the stage."""
        yield self
        if self.outer is not None:
            yield from self.outer.around()


def namespaces(stages: Mapping[str, Options]) -> dict[str, Namespace]:
    """Return the stages of every depth by full name, with each group before its members."""
    found: dict[str, Namespace] = {}
    for names in _inside(None, stages):
        found[names.name] = replace(names, everywhere=found.keys())
        check_stage_count(len(found), names.name)
    return found


def check_stage_count(count: int, stage: str) -> None:
    if count > MAX_STAGES:
        message = f"a pipeline has up to {MAX_STAGES:,} stages, those in groups and used pipelines included."
        raise OptionError(message, *keys_to(stage))


def _inside(group: Namespace | None, members: Mapping[str, Options]) -> Iterator[Namespace]:
    prefix = f"{group.name}/" if group else ""
    with under(*keys_to(group.name if group else ""), "stages"):
        check_distinct(members)
        if group and not members:
            raise UsageError("the group is empty. Give it a stage, or take it out.")
        if prefix.count("/") > MAX_DEPTH:
            raise UsageError(f"groups nest up to {MAX_DEPTH} deep. Move these stages up.")
    outer = {short: full for short, full in group.stages.items() if full != group.name} if group else {}
    stages = outer | {short: prefix + short for short in members}
    functions = {prefix + short: options.get("call") for short, options in members.items()}
    functions |= group.functions if group else {}
    for short, options in members.items():
        name = prefix + short
        batch = name if "for_each" in options else group.batch if group else None
        loop = name if "until" in options else group.loop if group else None
        yield (names := Namespace(name, options, stages, functions, batch, loop, group))
        if "stages" in options:
            yield from _inside(names, options["stages"])
