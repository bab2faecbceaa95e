"""Decides in one transaction whether a new run may start, given its key, its slot and `overlap`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from headway.authoring.inputs import bind_input, input_types
from headway.core.decision import Notice
from headway.core.errors import UsageError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.program import Program
from headway.core.run_state import RunState
from headway.core.state import Run, Unit
from headway.core.status import RunStatus
from headway.engines import notices
from headway.engines.row_copies import RowCopy, blobs_of, read_files, store_files, with_paths_as_text
from headway.execution.child_runs import child_to_join, parents_to_store
from headway.runtime.clock import active_clock
from headway.runtime.masking import mask
from headway.runtime.pipeline_secrets import remember_input, secrets_of
from headway.runtime.stored_secrets import SecretUnavailable, fill_in, set_input
from headway.store import Store
from headway.store.artifacts import RunArtifacts
from headway.store.database import Unreachable
from headway.store.owners import Claim
from headway.store.runs import RunRows
from headway.store.shared import SPENT_KEYS
from headway.views.records import RunRecord

MAX_KEY_CHARS = 500


class Request(msgspec.Struct):
    program: Program
    input: bytes
    key: str | None = None
    slot: float | None = None
    input_types: str | None = None
    files: dict[str, RowCopy] = {}
    run_id: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    """This will be the id of the new run, if the request creates one."""
    may_have_landed: bool = False
    """The new run is in the store, or may be, because the reply to its commit was lost."""

    @classmethod
    def checked(
        cls, program: Program, input: Mapping[str, Any], key: str | None, slot: float | None
    ) -> Request:
        if key is not None and not (
            isinstance(key, str) and 0 < len(key) <= MAX_KEY_CHARS and key.isprintable()
        ):
            raise UsageError(f"A run's key must be text of 1 to {MAX_KEY_CHARS} printable characters.")
        input = with_paths_as_text(program.spec, input)
        bound = msgspec.json.encode(bind_input(program.spec, input))
        return cls(
            program, bound, key, slot, input_types(program.spec, input), read_files(program.spec, input)
        )


class Admission(msgspec.Struct):
    owned: RunRecord | None = None
    """This is the new run, if one was created and this process owns it."""
    existing: Run | None = None
    """This is the run to wait for instead. It may have been recorded just now, as skipped or for workers."""
    joined: bool = False
    """The existing run is an earlier request's."""
    to_replace: list[Run] = []


def admit(
    store: Store,
    request: Request,
    *,
    skip_as: RunStatus | None = None,
    hand_to: Callable[[Run], object] | None = None,
) -> Admission:
    """Create a run unless its key or slot was seen before. With `skip_as`, it is created as ended so.

    `hand_to` is called in the transaction that makes a run, which this process then does not claim.
    """
    if (earlier := child_to_join(store, partial(_is_same, store, request))) is not None:
        return Admission(existing=earlier, joined=True)
    if request.program.spec.overlap != "allow" and not skip_as:
        _end_orphans(store, request.program.spec.name)
    admission = store.db.patiently(partial(_try_to_admit, store, request, skip_as, hand_to))
    request.may_have_landed = not (admission.joined or admission.to_replace)
    if admission.owned is not None and not store.db.remote:  # A server may be restored under a client.
        store.runs.defined.add(request.program.digest)
    return admission


def _try_to_admit(
    store: Store, request: Request, skip_as: RunStatus | None, hand_to: Callable[[Run], object] | None
) -> Admission:
    spec, record = request.program.spec, None
    contested = request.key is not None or request.slot is not None or spec.overlap != "allow"
    try:
        # It always takes a lock, so that a second try of the same request waits until the first is settled.
        lock = f"admit:{spec.name if contested else request.run_id}"
        with store.db.transaction(sync=bool(skip_as or hand_to), lock=lock):
            if request.may_have_landed and (own := store.runs.by_id(request.run_id)) is not None:
                return Admission(existing=own)
            if (first := _earlier_run(store, request)) is not None:
                return Admission(existing=first, joined=True)
            live_runs = [] if spec.overlap == "allow" or skip_as else _live_runs(store, spec.name)
            for other in live_runs:
                _refuse_name_clash(request.program, other)
            if live_runs and spec.overlap == "replace":
                return Admission(to_replace=live_runs)
            record = _create(store, request, RunStatus.SKIPPED_OVERLAP if live_runs else skip_as)
            if record.state.run.finished_at is not None:
                _alert_skipped(store, record)
                return Admission(existing=record.state.run)
            if hand_to is not None:
                hand_to(record.state.run)
                return Admission(existing=record.state.run)
            store.owners.claim_new(record.state.run)
    except BaseException as error:
        if record is not None:
            request.may_have_landed |= isinstance(error, Unreachable)
            store.owners.release(record.state.run)
        raise
    return Admission(owned=record)


def record_missed(
    store: Store, program: Program, slots: Sequence[float], refusal: str | None = None, remark: str = ""
) -> bool:
    """Record as `MISSED` the slots that have no run, with one alert, and return whether there were any.

    `refusal` is why they could not start, if not for lateness. `remark` is a line for the alert.
    """
    spec, record = program.spec, None
    with store.db.transaction(sync=True, lock=f"admit:{spec.name}"):
        for slot in slots:
            if store.runs.by_slot(spec.name, slot) is None:
                record = _create(store, Request(program, b"{}", slot=slot), RunStatus.MISSED)
                if refusal is not None:
                    _record_refusal(store, record, refusal)
        if record is not None:
            _alert_skipped(store, record, remark)
    return record is not None


def refuse_overlap(store: Store, run: Run, program: Program) -> None:
    """Raise `UsageError` if `run`, which is about to go on, would overlap another run of its pipeline."""
    if program.spec.overlap != "allow":
        for other in _live_runs(store, run.pipeline):
            if other.number != run.number:
                raise UsageError(
                    f'Run {other.run_id} of "{run.pipeline}" is going, and its runs may not overlap. '
                    f"Wait for it, or end it with: headway cancel {other.run_id}"
                )


def refuse_overlap_once_claimed(store: Store, run: Run, program: Program) -> None:
    """Check under the lock that admits new runs, so that either a new run sees the claim or this sees it."""
    if program.spec.overlap != "allow" and run.ending is None and run.deadline_at > active_clock.get().wall():
        with store.db.transaction(lock=f"admit:{run.pipeline}"):
            try:
                refuse_overlap(store, run, program)
            except BaseException:
                store.owners.release(run)
                raise


def _end_orphans(store: Store, pipeline: str) -> None:
    """Kill the leftover processes of crashed runs, by claiming each, so that none runs beside a new run."""
    for run in store.runs.unfinished(pipeline):
        if not store.owners.is_owned(run) and store.owners.claim(run) is Claim.WON:
            store.owners.release(run)


def _live_runs(store: Store, pipeline: str) -> list[Run]:
    now = active_clock.get().wall()
    return [run for run in store.runs.unfinished(pipeline) if run.is_idle(now) or store.owners.is_owned(run)]


def _earlier_run(store: Store, request: Request) -> Run | None:
    pipeline = request.program.spec.name
    if request.slot is not None and (run := store.runs.by_slot(pipeline, request.slot)):
        _refuse_name_clash(request.program, run)
        return run
    if request.key is None or (run := store.runs.by_key(pipeline, request.key)) is None:
        return None
    _refuse_name_clash(request.program, run)
    if not _has_input(store, run, request):
        raise UsageError(
            f'The key "{request.key}" belongs to run {run.run_id}, which had another input. '
            f"Give the same input, or another key. See: headway show {run.run_id}"
        )
    return run


def _refuse_name_clash(program: Program, other: Run) -> None:
    """Two files called pipeline.yaml are not one pipeline: neither may return or cancel the other's run."""
    if program.spec.named_after_file and other.source != program.source:
        raise UsageError(
            f'{program.source} has no "name", so it is called "{other.pipeline}", as is {other.source} '
            f"(run {other.run_id}). Give it a name: a new one, unless they are the same pipeline."
        )


def _is_same(store: Store, request: Request, run: Run) -> bool:
    return (run.definition, run.key) == (request.program.digest, request.key) and _has_input(
        store, run, request
    )


def _has_input(store: Store, run: Run, request: Request) -> bool:
    secrets_of(request.program)
    remember_input(msgspec.json.decode(request.input))
    try:
        earlier = fill_in(store.runs.input(run), run.input_secrets or ())
    except SecretUnavailable:
        return False
    has_same_rows = blobs_of(request.files).items() <= (run.files or {}).items()
    return has_same_rows and _canonical(earlier) == _canonical(request.input)


def _canonical(input: bytes) -> bytes:
    return msgspec.json.encode(msgspec.json.decode(input), order="sorted")


def _create(store: Store, request: Request, skipped: RunStatus | None) -> RunRecord:
    program, now = request.program, active_clock.get().wall()
    run = Run(
        request.run_id,
        program.spec.name,
        program.digest,
        now,
        now + program.spec.deadline,
        program.graph.grace,
        key=request.key,
        slot=request.slot,
        source=program.source,
        input_bytes=0 if request.input == b"{}" else len(request.input),
        retry_quota=program.graph.retry_quota,
        parents=parents_to_store(store),
        input_types=request.input_types,
        program_values=program.routes and program.routes.program_values,
        files=blobs_of(request.files) or None,
    )
    if skipped is not None:
        # It gives its key up, so that a later start with that key can still do the work.
        run.status, run.finished_at, run.key = skipped, now, None
    if run.key is not None:
        run.key_generation = store.shared.get(SPENT_KEYS, f"{run.pipeline}/{run.key}", int) or 0
    store.runs.define(program)
    state = RunState(run, b"")
    set_input(state, request.input, program)
    store.runs.create(run, state.input)
    artifacts = RunArtifacts(store.db, store.files, run)
    if request.files:
        store_files(store, artifacts, request.files)
    return RunRecord(state, program.spec, artifacts)


def _record_refusal(store: Store, record: RunRecord, refusal: str) -> None:
    """Store the refusal as the failure of the first stage, since a run's error is always that of a stage."""
    run, rows = record.state.run, RunRows()
    run.ending_stage = name = record.spec.members()[0].name
    failure = Failure(FailureClass.PERMANENT, FailureKind.INVALID_REQUEST, mask(refusal))
    record.state.stages[name] = Unit(name, failure=failure)
    rows.add(record.state, True, record.state.stages.values(), ())
    store.runs.save(rows)


def _alert_skipped(store: Store, record: RunRecord, remark: str = "") -> None:
    notice = Notice("missed" if record.status is RunStatus.MISSED else "skipped_overlap")
    alerts = notices.alerts(record, notice, record.state.run.started_at)
    for alert in alerts:
        alert.text = f"{alert.text}\n{remark}".rstrip()
    store.outbox.add(alerts)
