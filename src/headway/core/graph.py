"""Checks a pipeline's stages as a graph, and works out once the time that each must leave for the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from graphlib import CycleError, TopologicalSorter
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from headway.core import ledger
from headway.core.backoff import DEFAULT_RETRY_QUOTA
from headway.core.errors import PipelineError
from headway.core.needs import checked_needs
from headway.core.paths import address, enclosing
from headway.core.quantities import format_duration
from headway.core.spec import Group, PipelineSpec, StageSpec
from headway.core.suggestions import did_you_mean


class Kind(Enum):
    """Says what a unit does: it holds items, rounds or members, or else it makes attempts."""

    FAN_OUT = auto()
    LOOP = auto()
    GROUP = auto()
    ACTION = auto()


class Node(Struct):
    spec: StageSpec
    needs: tuple[str, ...]
    """These and `dependents` are in its own group. A need of an outer stage has become its group's need."""
    kinds: tuple[Kind, ...]
    """These are the kinds of its own unit and of the numbered units below that, outermost first."""
    dependents: list[str] = []
    reserve: float = 0.0
    held: float = 0.0
    """Earlier stages must leave it this much: max(reserve, min_attempt) + grace, or 0 if it is optional."""
    reserved_downstream: float = 0.0
    """It must leave this much of its group's time, or of the run's, to the stages after it."""
    reserved_outside: float = 0.0
    """The groups around it must leave this much more."""
    lead: float = 0.0
    """A group's first stages can make an attempt only if it has more time than this."""
    chain: int = 1
    """This is the length of the longest chain of stages inside a group."""
    size: int = 1
    """The stage has at least this many units, or with `for_each`, each of its items has."""
    has_effects: bool = False


class Place(Struct, frozen=True, gc=False):
    """The paths of what a unit is in. `item` and `round` may be the unit itself, and `uses` hides them."""

    item: str | None = None
    round: str | None = None
    use: str | None = None
    """This is the nearest group that was read from another pipeline."""
    items: tuple[str, ...] = ()
    """These are all the items around it, hidden or not, innermost first."""
    caps: tuple[tuple[str, float], ...] = ()
    """These are the groups around it that have a `spend`, with that. A group's rows and rounds share it."""


_TOP = Place()
_CACHED_PLACES = 4096


class Graph:
    """Raises `PipelineError` for a missing stage, a cycle, a bad redo loop, or reserves that cannot fit."""

    def __init__(self, spec: PipelineSpec) -> None:
        self.spec = spec
        self.nodes: dict[str, Node] = {}
        """These are the stages of every depth. Each comes after those that it needs."""
        self._members: dict[str, dict[str, Node]] = {}
        self._visible: dict[str, dict[str, str]] = {}
        self._places: dict[str, Place] = {}
        self._link(checked_needs(spec))
        self._close_redo_loops()
        self.longest_chain = self._measure("")
        groups = (self.nodes[name] for name in self._members if name)
        per_stage = spec.deadline / self.longest_chain
        self.grace = ledger.grace_of(spec, min([per_stage, *(_budget(n) / n.chain for n in groups)]))
        self.retry_quota = DEFAULT_RETRY_QUOTA if spec.retry_quota is None else spec.retry_quota
        self.compensable = [
            n for n, node in self.nodes.items() if node.spec.effect and node.spec.effect.compensate
        ]
        self._reserve("", per_stage)
        for name in sorted(self.nodes, key=len):
            if group := self.nodes.get(self.nodes[name].spec.group):
                self.nodes[name].reserved_outside = group.reserved_outside + group.reserved_downstream

    def members(self, group: str = "") -> dict[str, Node]:
        """Return the stages directly inside a group, or at the top, each after those that it needs."""
        return self._members.get(group, {})

    def kind(self, path: str) -> Kind:
        return kind_at(path, self.nodes[address(path).stage].kinds)

    def can_have(self, path: str) -> bool:
        """Return whether a run could have a unit at this path, which must name one of the stages."""
        at = address(path)
        holders = (Kind.GROUP,) if at.index is None else (Kind.FAN_OUT, Kind.LOOP)
        return not at.parent or (
            not at.is_step and self.kind(at.parent) in holders and self.can_have(at.parent)
        )

    def is_item(self, path: str) -> bool:
        at = address(path)
        return at.depth == 1 and self.nodes[at.stage].spec.fan_out is not None

    def place(self, path: str) -> Place:
        if "/" not in path:
            return _TOP
        if (found := self._places.get(path)) is None:
            if len(self._places) > _CACHED_PLACES:
                self._places.clear()
            found = self._places[path] = self._place_in(address(path).parent, path)
        return found

    def _place_in(self, parent: str, path: str) -> Place:
        place, holder, kind = self.place(parent), address(parent), self.kind(parent)
        if kind is Kind.FAN_OUT:
            return replace(place, item=path, items=(path, *place.items))
        if kind is Kind.LOOP:
            return replace(place, round=path)
        stage = self.nodes[holder.stage].spec
        if kind is Kind.GROUP and stage.spend is not None:
            place = replace(place, caps=((holder.whole, stage.spend), *place.caps))
        return replace(place, item=None, round=None, use=parent) if stage.used else place

    def visible(self, stage: str) -> dict[str, str]:
        """Return the full names, by short name, of its ancestors and its groups'. `uses` hides outer ones."""
        if (found := self._visible.get(stage)) is None:
            group = self.nodes.get(self.nodes[stage].spec.group)
            outer = self.visible(group.spec.name) if group and not group.spec.used else {}
            found = outer | {self.nodes[name].spec.short_name: name for name in sorted(self.ancestors(stage))}
            if group or stage in self._members:  # Only these are asked for again, in every row.
                self._visible[stage] = found
        return found

    def ancestors(self, stage: str) -> set[str]:
        """Return the stages of its own group that it waits for."""
        return _reachable(self.nodes[stage].needs, lambda name: self.nodes[name].needs)

    def descendants(self, *stages: str) -> set[str]:
        return self.with_descendants(*(name for stage in stages for name in self.nodes[stage].dependents))

    def with_descendants(self, *stages: str) -> set[str]:
        return _reachable(stages, lambda name: self.nodes[name].dependents)

    def _link(self, needs: Mapping[str, tuple[str, ...]]) -> None:
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1]
            message = f"these stages wait for each other: {' -> '.join(cycle)}. Remove one of the needs."
            raise PipelineError(message, stage=cycle[0], key="needs") from None
        specs = self.spec.by_name
        self.nodes = {name: Node(specs[name], needs[name], kinds_of(specs[name])) for name in order}
        self._members = {}
        for name, node in self.nodes.items():
            self._members.setdefault(node.spec.group, {})[name] = node
            if node.spec.effect is not None:
                for each in (name, *enclosing(name)):
                    self.nodes[each].has_effects = True
        for name, needed in needs.items():
            for need in needed:
                self.nodes[need].dependents.append(name)

    def _close_redo_loops(self) -> None:
        """Make a stage that can send work back wait for all of that work, so that none is running then."""
        for stage in self.spec.stages:
            if stage.effect is None or stage.effect.on_reject is None:
                continue
            name, start = stage.name, stage.effect.on_reject.stage
            ancestors = self.ancestors(name)
            if start not in ancestors:
                where = " in its own group" * bool(stage.group)
                message = f'stage "{name}" would redo "{start}", which is not a stage before it{where}.'
                raise PipelineError(message + did_you_mean(start, ancestors), stage=name, key="on_reject")
            loop = self.with_descendants(start) - self.with_descendants(name)
            for member in sorted(loop):
                if self.nodes[member].has_effects:
                    message = (
                        f'stage "{name}" would redo the effect "{member}", which must not happen twice. '
                        f'Redo from a later stage, or make "{member}" need "{name}".'
                    )
                    raise PipelineError(message, stage=name, key="on_reject")
            if side_work := loop - ancestors:
                needs = {other.name: self.nodes[other.name].needs for other in self.spec.stages}
                needs[name] += tuple(sorted(side_work))
                self._link(needs)

    def _measure(self, group: str) -> int:
        """Work out the sizes and chains of a group's members, and return its own longest chain."""
        depth: dict[str, int] = {}
        for name, node in self.members(group).items():
            if name in self._members:
                node.chain = self._measure(name)
            inner = sum(1 if each.spec.fan_out else each.size for each in self.members(name).values())
            node.size = 1 + (node.spec.loop is not None) + inner
            depth[name] = node.chain + max((depth[need] for need in node.needs), default=0)
        return max(depth.values())

    def _reserve(self, group: str, seconds_per_stage: float) -> None:
        for name, node in reversed(self.members(group).items()):
            stage = node.spec
            node.reserve = ledger.reserve_of(stage, seconds_per_stage)
            if name in self._members:
                self._reserve(name, min(seconds_per_stage, _budget(node) / node.chain))
                required = [each for each in self._members[name].values() if not each.spec.optional]
                for each in required:
                    node.lead = max(node.lead, each.lead + each.spec.min_attempt + each.reserved_downstream)
                    if not stage.optional:
                        node.reserve = max(node.reserve, each.held + each.reserved_downstream - self.grace)
            node.held = 0.0 if stage.optional else max(node.reserve, stage.min_attempt) + self.grace
            following = (self.nodes[dependent] for dependent in node.dependents)
            node.reserved_downstream = max((n.held + n.reserved_downstream for n in following), default=0.0)
            if not stage.optional:
                self._check_fit(node)

    def _check_fit(self, node: Node) -> None:
        name, needed = node.spec.name, node.held + node.reserved_downstream
        # A group's last stage is stopped in the grace that follows the group's budget.
        limits = [(f'the budget of "{g}"', _budget(self.nodes[g]), self.grace) for g in enclosing(name)]
        for what, limit, spare in [*limits, ("the deadline", self.spec.deadline, 0.0)]:
            if needed > limit + spare or node.reserved_downstream + self.grace >= limit + spare:
                message = (
                    f'reserves cannot fit: "{name}" and the stages after it need '
                    f"{format_duration(needed - spare)} (each its reserve or min_attempt, plus "
                    f"{format_duration(self.grace)} of grace), but {what} is {format_duration(limit)}. "
                    f"Raise {what}, or lower those."
                )
                raise PipelineError(message, stage=name, key="reserve")


def kind_at(path: str, kinds: tuple[Kind, ...]) -> Kind:
    """Return the kind of the unit at `path`, given the `kinds` of its stage."""
    at = address(path)
    return Kind.ACTION if at.is_step or at.depth >= len(kinds) else kinds[at.depth]


def kinds_of(stage: StageSpec) -> tuple[Kind, ...]:
    body = Kind.GROUP if isinstance(stage.action, Group) else Kind.ACTION
    return (Kind.FAN_OUT,) * (stage.fan_out is not None) + (Kind.LOOP,) * (stage.loop is not None) + (body,)


def _budget(group: Node) -> float:
    return min((tier.seconds for tier in group.spec.budget), default=inf)


def _reachable(first: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(first)
    frontier = list(found)
    while frontier:
        for name in neighbours(frontier.pop()):
            if name not in found:
                found.add(name)
                frontier.append(name)
    return found
