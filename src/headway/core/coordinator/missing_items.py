"""The part of a `retry` that makes up for lost items: it finds those, and redoes what depends on them.

Finished items of later fan-outs are kept, and an effect that has happened is left as it is.
"""

from __future__ import annotations

from headway.core.artifacts import Blob
from headway.core.coordinator import renewal
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Retry
from headway.core.failures import FailureKind
from headway.core.graph import Kind
from headway.core.losses import losses
from headway.core.paths import enclosing, is_within, path_of, seen_from
from headway.core.spec import INPUT, PREVIOUS, Command
from headway.core.state import Unit
from headway.core.status import Role, RunStatus


class MissingItems:
    """A plan of what to redo. It changes nothing until `apply` is called. Its sets hold paths."""

    def __init__(self, work: WorkingState, event: Retry) -> None:
        self._work = work
        self._repeat_effects = event.repeat_effects
        self._outdated: set[str] = set()
        self._lists: dict[str, tuple[Blob, ...]] = {}
        self._changing: set[str] = set()
        self._lacked_input: set[str] = set()
        self.to_redo: dict[str, Unit] = {}
        self.lacking = set() if event.from_stage else self._units_with_losses(event.failed_items)
        """These units have losses to make up for, or hold others that have."""

    def was_made_up(self, whole: Unit, or_inside: bool) -> bool:
        """Return whether an earlier retry kept work of the stage, which this one must keep as well."""
        units = self._work.with_inner(whole) if or_inside else [whole]
        return any(u.effect.outdated or (u.fan_out.earlier_lists and not u.is_validated) for u in units)

    def may_run(self, unit: Unit) -> bool:
        """Return whether the unit can be finished without repeating an effect that must not be."""
        work = self._work
        to_run = (each for each in work.with_inner(unit) if each is unit or not each.is_validated)
        return self._repeat_effects or not any(renewal.would_repeat(u, work.stage_of(u)) for u in to_run)

    def keep_indexes(self, whole: Unit) -> None:
        """Have a fan-out that keeps its finished items also keep what earlier retries recorded of it."""
        self._lists[whole.path] = whole.fan_out.earlier_lists
        if whole.effect.outdated:
            self._outdated.add(whole.path)

    def plan(
        self, members: dict[str, Unit], incomplete: set[str], outright: set[str], unfinished: set[str]
    ) -> None:
        """Redo the members of a group that depend on the `incomplete` ones.

        The retry redoes those in `outright` in any case, and `unfinished` were left so by an earlier plan.
        """
        graph = self._work.graph
        dependents = (unfinished | graph.descendants(*incomplete)) - outright
        self._changing.update(members[name].path for name in incomplete | dependents | outright)
        absent = (name for name in incomplete if not members[name].is_validated)
        self._lacked_input.update(members[name].path for name in graph.descendants(*absent))
        for name, whole in members.items():
            if name in dependents:
                self._redo(whole)

    def apply(self) -> None:
        """Record the earlier lists and the outdated effects. Call this once the units have been renewed."""
        for path in sorted(self._lists.keys() | self._outdated):
            unit = self._work.state.unit(path)
            unit.fan_out = unit.fan_out.updated(earlier_lists=self._lists.get(path, ()))
            unit.effect = unit.effect.updated(outdated=path in self._outdated)
            self._work.mark_changed(unit)

    def _units_with_losses(self, failed_items: bool) -> set[str]:
        """In a failed run only a spend cap's losses count, unless the failed items were asked for."""
        state, found = self._work.state, set[str]()
        wants_items = failed_items or state.run.status is RunStatus.SUCCEEDED
        for path, item, kind in losses(state, self._work.graph.spec):
            if path not in found and (kind == FailureKind.SPEND or (item is not None and wants_items)):
                unit = state.get(path_of(path, item))
                if unit is None or unit.fan_out.count is not None or self.may_run(unit):
                    found.update((path, *enclosing(path)))
        return found

    def _redo(self, unit: Unit) -> None:
        work, kind = self._work, self._work.kind(unit)
        # An effect whose artifact was withdrawn cannot be left as it is, unless nothing needs that artifact.
        is_needed = not work.stage_of(unit).always or work.nodes[unit.stage].dependents
        if kind is Kind.ACTION and not self.may_run(unit) and not (unit.discarded and is_needed):
            if unit.is_validated and not work.stage_of(unit).always:
                self._outdated.add(work.whole_of(unit).path)
            return
        self.to_redo[unit.path] = unit
        if kind is Kind.FAN_OUT:
            self._redo_items(unit)
        elif kind is not Kind.ACTION:
            inside = [each for each in work.state.children(unit.path) if each.stage in work.nodes]
            self._changing.update(each.path for each in inside)
            for each in inside:
                self._redo(each)

    def _redo_items(self, whole: Unit) -> None:
        work = self._work
        self._outdated.discard(whole.path)
        self._lists[whole.path] = lists = self._lists_so_far(whole)
        if self._list_may_change_unseen(whole):
            return self.to_redo.update((each.path, each) for each in work.with_inner(whole))
        may_keep = lists and not self._has_changing_expression(whole)
        for item in work.state.children(whole.path):
            if not (may_keep and self._still_holds(whole, item)):
                self._redo(item)

    def _source_of(self, whole: Unit) -> Unit | None:
        work, fan_out = self._work, self._work.stage_of(whole).fan_out
        return work.seen_from(whole, fan_out.source) if fan_out and fan_out.source in work.nodes else None

    def _lists_so_far(self, whole: Unit) -> tuple[Blob, ...]:
        source = self._source_of(whole)
        if source is None or source.path not in self._changing or not self._work.state.children(whole.path):
            return whole.fan_out.earlier_lists
        current = source.validated_artifact
        return whole.fan_out.earlier_lists + ((current.body,) if current else ())

    def _list_may_change_unseen(self, whole: Unit) -> bool:
        """A list that comes through `with` or `previous` is not kept, so items cannot be matched with it."""
        fan_out, is_used = self._work.stage_of(whole).fan_out, self._work.graph.place(whole.path).use
        return fan_out is not None and (
            fan_out.source == PREVIOUS or bool(fan_out.source == INPUT and is_used)
        )

    def _still_holds(self, whole: Unit, item: Unit) -> bool:
        if not item.is_validated or item.effect_happened:
            return item.is_validated
        work = self._work
        if not self._lacked_input.isdisjoint((whole.path, *enclosing(whole.path))):
            return False
        actions = (unit for unit in work.with_inner(item) if work.kind(unit) is Kind.ACTION)
        return all(u.effect_happened or not u.is_validated or self._read_the_same(whole, u) for u in actions)

    def _has_changing_expression(self, whole: Unit) -> bool:
        """Attempts record what they read, but expressions and inner lists do not, so their needs count."""
        work, source = self._work, self._source_of(whole)
        for name, node in work.nodes.items():
            stage, is_inner = node.spec, name != whole.stage
            if is_within(name, whole.stage) and (
                stage.when or stage.loop or stage.used or (is_inner and stage.fan_out)
            ):
                outer = {seen_from(whole.path, n) for n in stage.needs if not is_within(n, whole.stage)}
                if (outer - {source.path} if source and not is_inner else outer) & self._changing:
                    return True
        return False

    def _read_the_same(self, whole: Unit, unit: Unit) -> bool:
        """Return whether the unit's last attempt read no artifact that the retry replaces."""
        work, source = self._work, self._source_of(whole)
        if isinstance(work.stage_of(unit).action, Command) and source and work.stage_of(source).fan_out:
            return True  # A command is handed every artifact, so its inputs do not tell what it read.
        seen = (work.seen_from(whole, name) for name in work.graph.visible(whole.stage).values())
        replaced = {
            each.artifact.fingerprint for each in seen if each.artifact and each.path in self._changing
        }
        attempt = work.last_attempt(unit, Role.MAIN)
        return attempt is not None and replaced.isdisjoint(attempt.inputs)
