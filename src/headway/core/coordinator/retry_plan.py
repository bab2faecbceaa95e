"""Works out which units a `retry` does again, by one rule for the run and for each group inside it."""

from __future__ import annotations

from msgspec.structs import replace

from headway.core.coordinator.endings import blocks_dependents
from headway.core.coordinator.missing_items import MissingItems
from headway.core.coordinator.renewal import would_repeat
from headway.core.coordinator.step_owners import has_failed_midway, steps_of
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Retry
from headway.core.graph import Kind
from headway.core.paths import address, enclosing, way_to
from headway.core.spec import Group, StageSpec
from headway.core.state import Unit
from headway.core.status import StageStatus


class RetryPlan:
    """Changes nothing. A unit is redone *outright*, or is *finished*, which keeps what is complete inside it.

    It is *stale* if `--from` names it, or if an edit of the pipeline means that its work cannot be kept.
    """

    def __init__(self, work: WorkingState, event: Retry) -> None:
        self._work = work
        self._event = event
        self._before = event.previous.by_name
        self._units: dict[str, Unit] = {}
        self._afresh: set[str] = set()
        edited = {name for name, node in work.nodes.items() if node.spec != self._before.get(name)}
        edited |= self._before.keys() - work.nodes.keys()
        self._edited = edited.union(*map(enclosing, edited))
        self.missing = MissingItems(work, event)
        self._plan_group("")
        units = list((self._units | self.missing.to_redo).values())
        self.afresh = [unit for unit in units if unit.path in self._afresh]
        """These replay nothing but their effect steps, because of `--from`."""
        self.to_redo = [*(step for unit in units for step in self._steps_to_redo(unit)), *units]

    @property
    def has_failed_items(self) -> bool:
        work = self._work
        return bool(self.missing.lacking) or any(
            not unit.is_complete and (work.graph.is_item(unit.path) or unit.fan_out.count is not None)
            for unit in self.to_redo
        )

    def _plan_group(self, group: str) -> None:
        graph, members = self._work.graph, self._work.members_of(group)
        stale = {name for name, unit in members.items() if self._is_stale(unit)}
        changing = {name for name, unit in members.items() if self._holds_stale(unit)}
        outright, to_finish = self._stages_to_redo(members, stale, changing)
        forced = graph.with_descendants(*stale) | graph.descendants(*changing)
        planned = (outright | to_finish) - forced
        unfinished = {name for name in planned if self.missing.was_made_up(members[name], name in outright)}
        outright -= unfinished
        incomplete = {name for name, unit in members.items() if unit.path in self.missing.lacking} - outright
        for name, unit in members.items():
            if name in outright:
                self._redo_outright(unit)
            elif name in to_finish or name in incomplete:
                self._finish(unit)
        self.missing.plan(members, incomplete, outright, unfinished)

    def _stages_to_redo(
        self, members: dict[str, Unit], stale: set[str], changing: set[str]
    ) -> tuple[set[str], set[str]]:
        """Return the stages to redo outright, and those to finish."""
        work, graph, repeats = self._work, self._work.graph, self._event.repeat_effects
        unfinished = {name: unit for name, unit in members.items() if not unit.is_complete}
        blocking = (
            name
            for name, unit in unfinished.items()
            if unit.discarded or blocks_dependents(work, unit, work.stage_of(unit))
        )
        redone = graph.with_descendants(*stale, *changing, *blocking)
        # An optional stage is tried again, unless finished work was built on its absence or its effect acted.
        for name, unit in unfinished.items():
            built_on = (d for d in graph.descendants(name) - redone if not graph.nodes[d].spec.always)
            if all(d in unfinished for d in built_on) and (repeats or not self._has_acted(unit)):
                redone.add(name)
        redone = graph.with_descendants(*redone)
        if not repeats:
            redone -= {name for name in redone if self._is_finished_cleanup_effect(members[name])}
        outright = {n for n in redone if n in stale or not redone.isdisjoint(graph.nodes[n].needs)}
        return outright, redone - outright

    def _redo_outright(self, unit: Unit) -> None:
        inner = {each.path: each for each in self._work.with_inner(unit)}
        self._units |= inner
        if self._event.from_stage is not None:
            self._afresh.update(inner)

    def _steps_to_redo(self, owner: Unit) -> list[Unit]:
        """An effect step that succeeded is replayed, unless a person wants its stage repeated in earnest."""
        repeats_all = self._event.repeat_effects and (owner.path in self._afresh or owner.is_validated)
        steps = steps_of(self._work, owner)
        return [step for step in steps if has_failed_midway(step) or (repeats_all and step.effect_happened)]

    def _finish(self, unit: Unit) -> None:
        self._units[unit.path] = unit
        kind = self._work.kind(unit)
        if kind is Kind.GROUP:
            self._plan_group(unit.path)
        elif kind is Kind.LOOP:
            self._finish_loop(unit)
        elif kind is Kind.FAN_OUT:
            self._finish_fan_out(unit)

    def _finish_fan_out(self, whole: Unit) -> None:
        missing = self.missing
        missing.keep_indexes(whole)
        is_lacking = whole.path in missing.lacking
        for item in self._numbered(whole):
            if self._is_stale(item):
                self._redo_outright(item)
            elif item.is_complete or (whole.is_validated and not is_lacking):
                if item.path in missing.lacking or self._holds_stale(item):
                    self._finish(item)
            elif not is_lacking or missing.may_run(item):
                self._finish(item)

    def _finish_loop(self, loop: Unit) -> None:
        """Go on from the first round that changes. A loop that used up its rounds starts over."""
        rounds, spec = self._numbered(loop), self._work.stage_of(loop).loop
        later = rounds if spec and len(rounds) >= spec.rounds and rounds[-1].condition is False else []
        for position, unit in enumerate(rounds):
            if self._is_stale(unit):
                later = rounds[position:]
                break
            if not unit.is_validated or unit.path in self.missing.lacking or self._holds_stale(unit):
                self._finish(unit)
                later = rounds[position + 1 :]
                break
        for unit in later:
            self._redo_outright(unit)

    def _numbered(self, unit: Unit) -> list[Unit]:
        children = self._work.state.children(unit.path)
        return sorted((child for child in children if child.index is not None), key=lambda u: u.index or 0)

    def _way_to_start(self, unit: Unit) -> list[str] | None:
        return None if self._event.from_stage is None else way_to(unit.path, self._event.from_stage)

    def _is_stale(self, unit: Unit) -> bool:
        if self._way_to_start(unit) == []:
            return True
        if unit.stage not in self._edited:
            return False
        work, old, new = self._work, self._before.get(unit.stage), self._work.stage_of(unit)
        if old is None or _shape_of(old) != _shape_of(new):
            return True
        if unit.status is StageStatus.SKIPPED_CONDITION:
            return new.when != old.when
        is_same_gate = new.gate == replace(old.gate, repairs=new.gate.repairs)
        if is_same_gate or unit.index is not None or not unit.is_validated:
            return False
        # Once an effect has acted on it, checking it afresh would only repeat that effect.
        holders = (each for each in (unit, *work.around(unit)) if each.index is None)
        users = (work.seen_from(u, name) for u in holders for name in work.graph.descendants(u.stage))
        return not any(each.effect_happened for user in (unit, *users) for each in work.with_inner(user))

    def _holds_stale(self, unit: Unit) -> bool:
        work, kind = self._work, self._work.kind(unit)
        if kind is Kind.ACTION or not (unit.stage in self._edited or self._way_to_start(unit)):
            return False
        if kind is not Kind.GROUP:
            inside = self._numbered(unit)
        elif not work.state.children(unit.path):
            return False
        elif self._has_another_output(address(unit.path).stage):
            return True
        else:
            inside = list(work.members_of(unit.path).values())
        return any(self._is_stale(each) or self._holds_stale(each) for each in inside)

    def _has_another_output(self, group: str) -> bool:
        def outputs(action: object, members: list[StageSpec]) -> object:
            return isinstance(action, Group) and (action.output or [stage.name for stage in members])

        old, new, before = self._event.previous, self._work.graph.spec, self._before.get(group)
        now = outputs(new.by_name[group].action, new.members(group))
        return before is None or outputs(before.action, old.members(group)) != now

    def _has_acted(self, whole: Unit) -> bool:
        """Return whether finishing the stage could repeat an effect. A group keeps those that succeeded."""
        work = self._work
        units = (u for u in work.with_inner(whole) if u.stage == whole.stage or not u.is_validated)
        if any(has_failed_midway(step) for step in work.state.below(whole.path) if step.spec is not None):
            return True
        return work.nodes[whole.stage].has_effects and any(would_repeat(u, work.stage_of(u)) for u in units)

    def _is_finished_cleanup_effect(self, unit: Unit) -> bool:
        work, node = self._work, self._work.nodes[unit.stage]
        finished = unit.is_validated or (unit.status is StageStatus.SUCCEEDED and not node.dependents)
        if not (node.spec.always and finished) or self._way_to_start(unit) is not None:
            return False
        return any(each.effect_happened for each in work.with_inner(unit))


def _shape_of(stage: StageSpec) -> object:
    """Return what decides which units a stage has, and what they are given."""
    fan_out = stage.fan_out
    items = fan_out and (fan_out.source, fan_out.path, fan_out.items, fan_out.file)
    return items, stage.loop is None, isinstance(stage.action, Group), stage.used and stage.used.arguments
