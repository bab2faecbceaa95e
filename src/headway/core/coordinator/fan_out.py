"""Runs a stage once for each item of a list. An item gets its row only when it starts."""

from __future__ import annotations

from collections.abc import Callable
from shlex import quote

from msgspec.structs import replace

from headway.core.backoff import ITEMS_PER_EXTRA_RETRY
from headway.core.coordinator import attempts, renewal
from headway.core.coordinator.endings import decide
from headway.core.coordinator.working_state import WorkingState
from headway.core.decision import CountItems, GatherItems
from headway.core.events import ItemsCounted
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.graph import Kind
from headway.core.paths import path_of
from headway.core.spec import MAX_UNITS, FanOut
from headway.core.state import Unit
from headway.core.status import BUSY, OUT_OF_TIME, EffectState, StageStatus
from headway.core.strategy import verdict


def has_items_to_start(work: WorkingState, whole: Unit, spec: FanOut) -> bool:
    items, count = work.state.items.get(whole.path, {}), whole.fan_out.count or 0
    statuses = [items[i].status if i in items else StageStatus.PENDING for i in range(count)]
    succeeded = statuses.count(StageStatus.SUCCEEDED)
    wanted = count - statuses.count(StageStatus.SKIPPED_CONDITION)
    return (
        StageStatus.PENDING in statuses and verdict(spec.strategy, spec.quorum, wanted, succeeded, 0) is None
    )


def make_room(work: WorkingState, unit: Unit, more: int) -> bool:
    """Count `more` units as part of the run, or fail `unit` and return False if they pass the limit."""
    if work.planned_units + more <= MAX_UNITS:
        work.planned_units += more
        return True
    message = (
        f"It would bring the run to {work.planned_units + more:,} stages, items and rounds; the limit is "
        f"{MAX_UNITS:,}. Split the work over several runs."
    )
    unit.failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, message, harmless=True)
    work.end(unit, StageStatus.FAILED)
    return False


def record_count(work: WorkingState, whole: Unit, event: ItemsCounted) -> None:
    if event.dropped:
        return _drop_kept_items(work, whole, event.dropped)
    size, new = work.nodes[whole.stage].size, event.count - len(work.state.items.get(whole.path, ()))
    # A plain fan-out at the top of a pipeline is limited only by the length of its list.
    if (size > 1 or not whole.is_top) and not make_room(work, whole, max(new, 0) * size):
        return
    whole.fan_out = whole.fan_out.updated(count=event.count)
    work.mark_changed(whole)
    if work.graph.spec.retry_quota is None:
        work.run.retry_quota += event.count * max(size - 1, 1) // ITEMS_PER_EXTRA_RETRY
        work.decision.run_changed = True


def _drop_kept_items(work: WorkingState, whole: Unit, dropped: int) -> None:
    """Start the fan-out afresh, because its new list lacks items that a retry had meant to keep."""
    items = work.with_inner(whole)[1:]
    if any(item.effect.state is not EffectState.NONE for item in items):
        message = (
            f"Its new list lacks {dropped:,} of the items that it had before, so going on could repeat their "
            f"effects under other values. If doing every item again is safe: headway retry {work.run.run_id} "
            f"--from {quote(whole.path)} --revision {work.run.revision} --repeat-effects"
        )
        whole.failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, message, harmless=True)
        return work.end(whole, StageStatus.FAILED)
    for item in items:
        renewal.renew(work, item)
    whole.fan_out = whole.fan_out.updated(earlier_lists=())
    work.mark_changed(whole)


class FanOutProgress:
    """Starts the items of one fan-out and counts their ends. It is rebuilt from the rows after a restart."""

    def __init__(self, work: WorkingState, whole: Unit, spec: FanOut, begin: Callable[[Unit], None]) -> None:
        self._work = work
        self._begin = begin
        self._whole = whole
        self._spec = spec
        self._stage = work.stage_of(whole)
        self._items = work.state.items.setdefault(whole.path, {})
        self._active: dict[str, Unit] = {}
        self._cursor = self._succeeded = self._failed = self._skipped = self._doubts = 0
        self._was_held_back = False
        self._last_failed: Unit | None = None
        for index, unit in self._items.items():
            if unit.status in BUSY:
                self._active[unit.path] = unit
            elif unit.status is not StageStatus.PENDING and index < (whole.fan_out.count or 0):
                self._count(unit)

    def child_ended(self, unit: Unit) -> None:
        if self._active.pop(unit.path, None) is not None:
            self._count(unit)

    def advance(self) -> None:
        """Start more items, or end the stage if it is decided. Call this at any time while the stage runs."""
        work, whole = self._work, self._whole
        if whole.fan_out.count is None:
            return work.look_up(CountItems(whole.path))
        wanted = whole.fan_out.count - self._skipped
        if whole.pending_status is None:
            self._apply_strategy(wanted, self._failed)
        if whole.pending_status is None and self._launch(whole.fan_out.count):
            return
        if self._active:
            return
        if self._doubts:
            return work.end(whole, StageStatus.IN_DOUBT)
        if whole.pending_status is None and (self._was_held_back or work.forbids_attempt(whole, self._stage)):
            return work.end(whole, StageStatus.CANCELLED)
        if whole.pending_status is None:
            self._apply_strategy(wanted, wanted - self._succeeded)
        if whole.pending_status is StageStatus.SUCCEEDED:
            return work.look_up(GatherItems(whole.path))
        work.end(whole, whole.pending_status or StageStatus.FAILED)

    def _count(self, unit: Unit) -> None:
        if unit.status is StageStatus.SUCCEEDED:
            self._succeeded += 1
        elif unit.status is StageStatus.SKIPPED_CONDITION:
            self._skipped += 1
        elif self._work.is_in_doubt(unit):
            self._doubts += 1
        elif unit.status is StageStatus.CANCELLED:
            self._was_held_back = True
        else:
            self._failed += 1
            self._last_failed = unit

    def _launch(self, count: int) -> bool:
        """Start items up to the concurrency, and return whether the rate or a pause holds up the next."""
        work, whole = self._work, self._whole
        assert whole.deadline_at is not None
        while len(self._active) < self._spec.concurrency and self._cursor < count:
            unit = self._items.get(self._cursor) or Unit(path_of(whole.path, self._cursor))
            if unit.status is StageStatus.PENDING:
                due = max(work.now, whole.fan_out.next_slot_at)
                has_time = work.has_time(whole, due, whole.deadline_at)
                if work.forbids_attempt(whole, self._stage) or not has_time:
                    return False
                if work.paused:
                    return True
                if due > work.now:
                    work.sleep(whole, due)
                    return True
                self._items[self._cursor] = self._active[unit.path] = unit
                if self._spec.rate is not None and work.kind(unit) is not Kind.ACTION:
                    attempts.take_slot(work, whole, self._spec.rate)
                self._begin(unit)
            self._cursor += 1
        return False

    def _apply_strategy(self, count: int, failed: int) -> None:
        work, whole = self._work, self._whole
        passed = verdict(self._spec.strategy, self._spec.quorum, count, self._succeeded, failed)
        if passed is None:
            return
        decide(work, whole, StageStatus.SUCCEEDED if passed else self._fail(count, failed > self._failed))
        for unit in work.busy_inside(whole):
            if work.stage_of(unit).effect is None and work.is_called_off(unit, by=whole):
                work.stop(unit)

    def _fail(self, count: int, ran_out: bool) -> StageStatus:
        item, whole = self._last_failed, self._whole
        tally = f"{self._succeeded} of {count} items succeeded"
        if self._spec.strategy != "fail_fast":
            tally += f", and its quorum is {self._spec.quorum}"
        if item is not None and item.failure is not None:
            message = f"{tally}. Item {item.index}: {item.failure.message}"
            whole.failure, whole.failed_at = replace(item.failure, message=message), item.path
        elif ran_out or item is not None:
            whole.failure = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT, f"{tally}; time ran out.")
        else:
            whole.failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, f"{tally}.")
        status = None
        if item is not None:
            status = item.pending_status if item.status is StageStatus.IN_DOUBT else item.status
        if status in OUT_OF_TIME or (status is StageStatus.REJECTED and not ran_out):
            return status or StageStatus.FAILED
        return attempts.out_of_time_status(self._stage) if ran_out else StageStatus.FAILED
