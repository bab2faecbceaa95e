"""Holds a run's rows while the coordinator works on them, and tracks what changed, runs or is due."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from hashlib import blake2b, sha256
from heapq import heappop, heappush

import msgspec

from headway.core import ledger
from headway.core.artifacts import Artifact
from headway.core.coordinator.step_calls import StepCalls
from headway.core.decision import Decision, Lookup, Start, Stop
from headway.core.graph import Graph, Kind
from headway.core.paths import address, enclosing, member_path, seen_from
from headway.core.run_state import RunState
from headway.core.spec import StageSpec
from headway.core.state import Attempt, Unit
from headway.core.status import BUSY, NEXT_STATUSES, ArtifactState, EffectState, Role, RunStatus, StageStatus

_REVIEW_DIGEST_CHARS = 16


def _digest_of(covered: object) -> str:
    return sha256(msgspec.json.encode(covered)).hexdigest()[:_REVIEW_DIGEST_CHARS]


class WorkingState:
    """A run's `state`, with indexes over it that are rebuilt after a restart."""

    def __init__(self, graph: Graph, state: RunState) -> None:
        self.graph = graph
        self.nodes = graph.nodes
        self.state = state
        self.run = state.run
        self.now = 0.0
        self.decision = Decision()
        self.live: dict[str, Attempt] = {}
        self.busy: dict[str, Unit] = {}
        self.doubts: set[str] = set()
        """These are the paths of the effects in doubt that only an answer can settle."""
        self.waiting: set[str] = set()
        self.looking_up: set[str] = set()
        self.step_calls: dict[str, StepCalls] = {}
        """The running attempts that have called an effect step are here, by their units' paths."""
        self.sync_due_at: float | None = None
        """Something committed is to be synced at this instant, unless another sync comes first."""
        self.to_advance: deque[Unit] = deque()
        self.just_ended: deque[Unit] = deque()
        self.just_decided: deque[Unit] = deque()
        """These units hold others, which have yet to learn that the outcome no longer depends on them."""
        self.planned_units = 0
        self.completions = state.run.final_completions
        self.only_closing = False
        """The run is only being closed, so nothing of the pipeline's may be started."""
        self.paused = False
        """The run is about to change hands: what is due to start is left for its next owner."""
        self.defers_effects = False
        """A run that was reopened may hold failures that are not yet passed on, and those come first."""
        self._timers: list[tuple[float, str]] = []
        if state.packed is not None:
            self.planned_units = state.packed.unit_count
            self.completions = max(self.completions, state.packed.last_completion)
        for unit in state.units():
            self.planned_units += 1
            self.completions = max(self.completions, unit.effect.completion)
            if unit.stage in self.nodes:
                self._track(unit)
                if unit.wake_at is not None:
                    heappush(self._timers, (unit.wake_at, unit.path))
        for path, attempts in state.unpacked_attempts().items():
            if attempts[-1].finished_at is None:
                self.live[path] = attempts[-1]

    def stage_of(self, unit: Unit) -> StageSpec:
        return unit.spec or self.nodes[address(unit.path).stage].spec

    def kind(self, unit: Unit) -> Kind:
        return self.graph.kind(unit.path)

    def unit_at(self, path: str) -> Unit:
        """Return the unit, which is made as a pending one if it has no row yet."""
        if (unit := self.state.get(path)) is None:
            self.state.put(unit := Unit(path))
        return unit

    def parent_of(self, unit: Unit) -> Unit | None:
        parent = address(unit.path).parent
        return self.state.unit(parent) if parent else None

    def whole_of(self, unit: Unit) -> Unit:
        """Return the stage that an item or a round is part of, or else the unit itself."""
        at = address(unit.path)
        return self.state.unit(at.whole) if at.depth else unit

    def around(self, unit: Unit) -> Iterator[Unit]:
        """Yield the units that hold this one, innermost first."""
        return map(self.state.unit, enclosing(unit.path))

    def seen_from(self, unit: Unit, stage: str) -> Unit:
        """Return the unit that a stage has in the same row and round as `unit`."""
        return self.unit_at(seen_from(unit.path, stage))

    def members_of(self, group: str) -> dict[str, Unit]:
        """Return the units of the stages in the group at this path, or at the top, by their full names."""
        names = self.graph.members(group and address(group).stage)
        return {name: self.unit_at(member_path(group, name)) for name in names}

    def with_inner(self, unit: Unit) -> list[Unit]:
        """Return the unit and those inside it, except steps and the stages that an edit has removed."""
        return [unit, *(u for u in self.state.below(unit.path) if u.spec is None and u.stage in self.nodes)]

    def busy_inside(self, unit: Unit) -> list[Unit]:
        prefix = f"{unit.path}/"
        return [each for path, each in self.busy.items() if path.startswith(prefix)]

    def has_caller(self, step: Unit) -> bool:
        calls = self.step_calls.get(address(step.path).parent)
        return calls is not None and step.path in calls.callers and not calls.is_stopping

    def mark_changed(self, unit: Unit) -> None:
        self.decision.units[unit.path] = unit
        if self.state.packed is not None:
            self.state.put(unit)  # It may be a copy from a packed row.

    def mark_attempt_changed(self, attempt: Attempt) -> None:
        self.decision.attempts[attempt.path, attempt.sequence] = attempt

    def move(self, unit: Unit, status: StageStatus) -> None:
        self.mark_changed(unit)
        if status is not unit.status:
            if status not in NEXT_STATUSES[unit.status] and status is not StageStatus.PENDING:
                raise AssertionError(f"{unit.path} cannot go from {unit.status} to {status}")
            unit.status = status
            self._track(unit)

    def _track(self, unit: Unit) -> None:
        path, status = unit.path, unit.status
        if status in BUSY:
            self.busy[path] = unit
        else:
            self.busy.pop(path, None)
        if status is StageStatus.WAITING:
            self.waiting.add(path)
        else:
            self.waiting.discard(path)
        if self.is_in_doubt(unit) and unit.effect.state is not EffectState.NONE:
            self.doubts.add(path)
        else:
            self.doubts.discard(path)

    def is_in_doubt(self, unit: Unit) -> bool:
        """Return whether the unit is, or holds, an effect in doubt that only an answer can settle."""
        return unit.status is StageStatus.IN_DOUBT and not self.undoes_doubt(unit)

    def undoes_doubt(self, unit: Unit) -> bool:
        """Return whether the unit's doubt is settled by compensating, for which its process must be dead."""
        return self.wants_doubt_undone(unit) and not (self.run.unconfirmed or self.only_closing)

    def wants_doubt_undone(self, unit: Unit) -> bool:
        effect = self.stage_of(unit).effect
        return effect is not None and effect.compensate_in_doubt and unit.effect.state is EffectState.DOUBT

    def is_final(self, unit: Unit) -> bool:
        """Return whether the unit's effect was part of a success of the run, and so is never undone."""
        return 0 < unit.effect.completion <= self.run.final_completions

    def start_clock(self, whole: Unit) -> None:
        whole.started_at, whole.deadline_at = self.now, self.stage_deadline(whole, whole.spent)

    def stage_deadline(self, whole: Unit, spent: float) -> float:
        """Return when the stage must end if it starts now, having used `spent` seconds of its budget."""
        budget = ledger.budget_of(self.stage_of(whole), whole.input_bytes)
        return min(self.now + budget - spent, self.latest_end(whole))

    def latest_end(self, unit: Unit) -> float:
        """Return the last instant at which the stage may end and still leave later stages their reserves."""
        return self.group_ends_at(unit) - self.nodes[unit.stage].reserved_downstream - self.run.grace

    def latest_start(self, unit: Unit, group_ends_at: float | None = None) -> float:
        """Return the last instant at which the unit's stage can start, or go on, with its own reserve."""
        node = self.nodes[unit.stage]
        held = node.held or node.spec.min_attempt + self.run.grace
        return (group_ends_at or self.group_ends_at(unit)) - node.reserved_downstream - held

    def group_ends_at(self, unit: Unit) -> float:
        """Return what serves the unit's stage as the deadline: the run's, or its group's plus the grace."""
        if not (group := address(unit.path).group):
            return self.run.deadline_at
        whole = self.state.unit(address(group).whole)
        return (self.latest_end(whole) if whole.deadline_at is None else whole.deadline_at) + self.run.grace

    def has_time(self, unit: Unit, start: float, deadline_at: float) -> bool:
        """Return whether the unit, or the first stages inside it, could make an attempt at `start`."""
        lead = self.nodes[unit.stage].lead
        return ledger.attempt_limit(self.stage_of(unit), start, deadline_at - lead) is not None

    def end(self, unit: Unit, status: StageStatus) -> None:
        unit.finished_at, unit.wake_at = self.now, None
        self.move(unit, status)
        self.just_ended.append(unit)

    def succeed(self, unit: Unit, artifact: Artifact | None) -> None:
        unit.artifact, unit.artifact_state = artifact, ArtifactState.VALIDATED
        unit.failure = unit.pending_status = unit.feedback = None
        self.end(unit, StageStatus.SUCCEEDED)

    def record_ending(self, status: RunStatus, stage: str | None) -> None:
        """Record why the run cannot succeed, unless an earlier cause has been recorded."""
        if self.run.ending is None:
            self.run.ending, self.run.ending_stage = status, stage
            self.decision.run_changed = True

    def record_completion(self, unit: Unit) -> None:
        self.completions += 1
        unit.effect = unit.effect.updated(completion=self.completions)

    def forbids_attempt(self, unit: Unit, stage: StageSpec) -> bool:
        """Return whether a cancel, a failure, a doubt elsewhere or a fan-out's strategy stops the unit."""
        if self.run.cancels > stage.always or self._has_lost_inputs(unit):
            return True
        decided = [] if unit.is_top else [u for u in self.around(unit) if u.pending_status is not None]
        # No row is begun if its effects would only be held back.
        if stage.effect is not None or (stage.fan_out is not None and self.nodes[stage.name].has_effects):
            in_failed_group = any(self.kind(each) is Kind.GROUP for each in decided)
            if not stage.always and (self.run.ending is not None or in_failed_group):
                return True
            if unit.effect.state is EffectState.DOUBT:
                return False  # Only an idempotent effect gets this far, and its retry settles the doubt.
            if not stage.always and self.doubts:
                return True
        return bool(decided) and any(self.is_called_off(unit, by=each) for each in decided)

    def _has_lost_inputs(self, unit: Unit) -> bool:
        """Return whether a compensation withdrew an artifact that the unit or a group around it needs."""
        if self.run.ending is None or not self.run.times_reopened:
            return False  # Nothing is compensated until every stage has ended.
        wholes = (each for each in (unit, *self.around(unit)) if each.index is None and each.spec is None)
        needy = (whole for whole in wholes if not self.stage_of(whole).always)
        return any(self.seen_from(u, name).discarded for u in needy for name in self.graph.ancestors(u.stage))

    def is_called_off(self, unit: Unit, by: Unit) -> bool:
        """Return whether the outcome of `by` makes the unit needless. A row still runs its cleanup stages."""
        return self.kind(by) is Kind.FAN_OUT and (unit.stage == by.stage or not self.stage_of(unit).always)

    def review_digest(self, whole: Unit) -> str:
        """Return a digest that changes with anything that the stage will be handed, and with each retry."""
        if whole.spec is not None:
            call = whole.path, whole.step.digest, whole.step.stray, len(whole.approval.verdicts)
            return _digest_of((self.run.run_id, self.run.times_retried, call))
        ancestors = (self.seen_from(whole, name) for name in sorted(self.graph.visible(whole.stage).values()))
        reviewed = [(u.path, u.artifact) for u in ancestors if u.is_validated]
        return _digest_of((self.run.run_id, self.run.times_retried, whole.path, reviewed))

    def start(self, unit: Unit, role: Role, limit_at: float) -> Attempt:
        attempt = self.live[unit.path] = self._add_attempt(unit, role, limit_at)
        unit.wake_at = None
        if role is Role.MAIN and unit.is_step:
            self.decision.orders.append(self.step_calls[address(unit.path).parent].order_to_run(unit))
        else:
            self.decision.orders.append(Start(attempt))
        return attempt

    def record_answer(self, unit: Unit, happened: bool) -> None:
        attempt = self._add_attempt(unit, Role.ANSWER, self.now)
        attempt.status, attempt.finished_at, attempt.happened = StageStatus.SUCCEEDED, self.now, happened

    def _add_attempt(self, unit: Unit, role: Role, limit_at: float) -> Attempt:
        attempts = self.state.attempts.setdefault(unit.path, [])
        previous = self.last_attempt(unit, role) if attempts else None
        attempt = Attempt(
            unit.path,
            len(attempts),
            1 if previous is None else previous.number + 1,
            self.now,
            limit_at,
            role,
            remaining_global=self.run.deadline_at - self.now,
            key_epoch=unit.effect.key_epoch,
        )
        attempts.append(attempt)
        self.mark_attempt_changed(attempt)
        return attempt

    def last_attempt(self, unit: Unit, role: Role, *, skip: int = 0) -> Attempt | None:
        attempts = self.state.attempts.get(unit.path, [])
        return next((a for a in reversed(attempts[: len(attempts) - skip]) if a.role is role), None)

    def stop(self, unit: Unit) -> None:
        """Only a cancel cuts off an effect step. Otherwise its owner is stopped once it has ended."""
        if (calls := self.step_calls.get(unit.path)) is not None:
            calls.is_stopping = True
            if calls.running and not self.run.cancels:
                return
        if not unit.is_step and self.mark_stopping(unit):
            self.decision.orders.append(Stop(unit.path))

    def mark_stopping(self, unit: Unit) -> bool:
        attempt = self.live.get(unit.path)
        if attempt is None or attempt.role is not Role.MAIN or attempt.status is StageStatus.STOPPING:
            return False
        attempt.status = StageStatus.STOPPING
        self.mark_attempt_changed(attempt)
        self.move(unit, StageStatus.STOPPING)
        return True

    def look_up(self, lookup: Lookup) -> None:
        if lookup.path not in self.looking_up:
            self.looking_up.add(lookup.path)
            self.decision.orders.append(lookup)

    def jitter(self, attempt: Attempt) -> float:
        """Return a number in [0, 1) that is a hash of the run's id, so that a seeded run repeats exactly."""
        seed = "/".join(map(str, (self.run.run_id, *attempt.identity, attempt.sequence)))
        return int.from_bytes(blake2b(seed.encode(), digest_size=6).digest()) / 2**48

    def sleep(self, unit: Unit, until: float) -> None:
        if unit.wake_at != until:
            unit.wake_at = until
            self.mark_changed(unit)
            heappush(self._timers, (until, unit.path))

    def next_due(self) -> float | None:
        while self._timers:
            when, path = self._timers[0]
            if self.state.unit(path).wake_at == when:
                return when
            heappop(self._timers)
        return None

    def pop_due(self) -> Unit | None:
        when = self.next_due()
        if when is None or when > self.now:
            return None
        _, path = heappop(self._timers)
        unit = self.state.unit(path)
        unit.wake_at = None
        self.mark_changed(unit)
        return unit
