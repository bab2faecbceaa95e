"""Loads only as much of a run as a page shows. A large fan-out is counted, and read in parts."""

from __future__ import annotations

from collections.abc import Sequence

from headway.core.events import Cancel
from headway.core.explain import NEEDS_PERSON
from headway.core.losses import losses
from headway.core.paths import address
from headway.core.run_state import RunState
from headway.core.state import Run, Unit
from headway.core.status import RunStatus, StageStatus
from headway.store import Store, journal, overview
from headway.store.artifacts import RunArtifacts
from headway.store.runs import load_waiting
from headway.views.queries import choose_unit
from headway.views.records import RunRecord, StageRecord

_READ_WHOLE_ITEMS = 300
_NEEDING_PERSON_ITEMS = 20
_LOST_ITEMS_NAMED = 5
# A row is running while a stage in it waits.
_NEEDING_PERSON = {
    RunStatus.NEEDS_ATTENTION: NEEDS_PERSON,
    RunStatus.WAITING: (StageStatus.WAITING, StageStatus.RUNNING),
}


class Excerpt:
    def __init__(self, store: Store, run: Run) -> None:
        self._db = db = store.db
        owned = run.finished_at is None and store.owners.is_owned(run)
        with db.snapshot():
            self.run = run = store.runs.find(run.run_id)
            spec, state = store.runs.spec(run), RunState(run, store.runs.input(run))
            journal.replay(db, state)
            if run.status is RunStatus.WAITING:
                load_waiting(db, state)
            signals = store.inbox.waiting_for(run)
        self.cancels = run.cancels + sum(isinstance(signal, Cancel) for _, signal in signals)
        """The count includes requests to cancel that the run's owner has yet to read."""
        owned = owned or run.finished_at is not None or store.owners.is_owned(run)
        self.record = RunRecord(state, spec, RunArtifacts(db, store.files, run), owned)
        fan_outs = [unit for unit in state.stages.values() if unit.fan_out.count]
        self._is_whole = sum(unit.fan_out.count or 0 for unit in fan_outs) <= _READ_WHOLE_ITEMS
        for unit in list(state.stages.values()):
            if unit.fan_out.count is None:
                overview.add_inner(db, state, unit.path)
        for unit in fan_outs:
            if self._is_whole:
                self.items(unit, range(unit.fan_out.count or 0))
                continue
            for status in _NEEDING_PERSON.get(run.status, ()):
                self.items(
                    unit, overview.unsuccessful_items(db, run, unit, status, limit=_NEEDING_PERSON_ITEMS)
                )
        self.item_counts = {unit.stage: overview.tally_items(db, run, unit) for unit in fan_outs}

    @property
    def cost_usd(self) -> float | None:
        if self.run.finished_at is None and self._is_whole:
            return self.record.cost_usd
        return self.run.cost_usd

    def loss_lines(self) -> list[str]:
        """Say what the run went on without. A large run's lost items are counted, and the first named."""
        if self._is_whole:
            return (self.record.warning or "").splitlines()
        state, spec, lines = self.record.state, self.record.spec, []
        for stage in spec.members():
            # Items that were not loaded look lost, so this only finds which stages need counting.
            first = next(losses(state, spec, among=[stage.name]), None)
            if first is not None and (first.item is None or first.stage != stage.name):
                lines.append(f"{stage.name} is missing, or lacks items ({first.kind}).")
            elif first is not None:
                whole = state.stages[stage.name]
                if lost := (whole.fan_out.count or 0) - self.item_counts[stage.name].succeeded:
                    items = self.unsuccessful_items(whole, limit=_LOST_ITEMS_NAMED)
                    named = ", ".join(f"[{item.index}]" for item in items)
                    among = f", among them {named}" if items else ""
                    lines.append(f"{stage.name} lost {lost:,} of {whole.fan_out.count:,} items{among}.")
        return lines

    def counts(self, stage: Unit) -> overview.ItemCounts:
        if stage.is_top:
            return self.item_counts[stage.path]
        items = self.record.state.items.get(stage.path, {}).values()
        return overview.ItemCounts(len(items), sum(item.status is StageStatus.SUCCEEDED for item in items))

    def unit(self, stage: str, item: int | None = None) -> StageRecord:
        """Load and return the unit at a path, or one of its items."""
        top, index, _ = address(stage if item is None else f"{stage}/{item}").split
        self.items(self.record.stage(top).row, [index] if index >= 0 else [])
        return choose_unit(self.record, stage, item)

    def items(self, stage: Unit, indexes: Sequence[int]) -> list[StageRecord]:
        """Load the items at `indexes`, with all that is inside them, and return those that have started."""
        state = self.record.state
        read = state.items.setdefault(stage.path, {})
        if stage.is_top:
            overview.add_items(self._db, state, stage.path, [index for index in indexes if index not in read])
        return [StageRecord(self.record, read[index]) for index in indexes if index in read]

    def unsuccessful_items(self, stage: Unit, *, start: int = 0, limit: int) -> list[StageRecord]:
        if not stage.is_top:
            later = self.items(stage, range(start, stage.fan_out.count or 0))
            return [item for item in later if item.status is not StageStatus.SUCCEEDED][:limit]
        counts = self.item_counts.get(stage.path)
        if counts is None or counts.started == counts.succeeded:
            return []
        found = overview.unsuccessful_items(self._db, self.run, stage, start=start, limit=limit)
        return self.items(stage, found)
