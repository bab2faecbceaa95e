"""Checks a person's approval or refusal, and sends it to the run."""

from __future__ import annotations

import os
from shlex import quote

from headway.core import explain, waits
from headway.core.errors import UsageError
from headway.core.events import Decide
from headway.core.paths import is_within
from headway.core.state import Unit
from headway.runtime.masking import mask
from headway.store import Store
from headway.views.records import RunRecord

_PATHS_SHOWN = 20


def send_verdict(
    store: Store,
    run: str,
    *,
    approved: bool,
    by: str,
    stage: str | None,
    digest: str | None,
    note: str,
    use: str | None,
) -> tuple[RunRecord, Decide]:
    """Send the verdict, and return it with the run as it was just before. `by` defaults to this user."""
    found = store.runs.find(run)
    with store.db.transaction(sync=True, lock=f"verdict:{found.run_id}"):
        record = RunRecord.load(store, found)
        unit = _unit_to_decide(record, stage)
        if not waits.needs_verdict(unit) or unit.approval.review_digest is None:
            raise UsageError(f"There is nothing to decide: {explain.unit_line(record.state, unit)}")
        if digest is not None and digest != unit.approval.review_digest:
            raise UsageError(
                f'What "{unit.path}" would act on is not what that digest covers, so nothing was decided. '
                f"Look at it again: headway show {record.run_id}"
            )
        _check_use(record, unit, use, approved=approved)
        by = by or user_name()
        if digest is None and _may_be_stale(record, unit, by, names_stage=stage is not None):
            raise UsageError(
                f'Run {record.run_id} asked for an approval before, and "{unit.path}" now waits with other '
                "work, so nothing was decided. Look at that work, then say that you mean it:\n"
                f"  headway {'approve' if approved else 'reject'} {record.run_id} {quote(unit.path)} "
                f"--digest {unit.approval.review_digest}"
            )
        for _, earlier in store.inbox.waiting_for(found):
            if isinstance(earlier, Decide) and earlier.digest == unit.approval.review_digest:
                verb = "approved" if earlier.approved else "rejected"
                raise UsageError(f'"{unit.path}" was already {verb} by {earlier.by}.')
        verdict = Decide(unit.path, approved, unit.approval.review_digest, by, mask(note), use == "earlier")
        store.inbox.send(found, verdict)
    return record, verdict


def _check_use(record: RunRecord, unit: Unit, use: str | None, *, approved: bool) -> None:
    """A plain approval, which may come from a script, never lets a held step repeat an effect."""
    choices = waits.calls_to_use(unit) if approved else ()
    if use is not None and not choices:
        raise UsageError(f'There are no two calls of "{unit.path}" to choose from. Leave out --use.')
    if choices and use not in choices:
        options = " or ".join(f"--use {choice}" for choice in choices)
        raise UsageError(
            f"{record.stage(unit.path).question}\nNothing was decided. Approve it with {options}."
        )


def _may_be_stale(record: RunRecord, unit: Unit, by: str, *, names_stage: bool) -> bool:
    """Return whether the verdict may be meant for an earlier request, which `by` did not settle in person."""
    asked = [unit] if names_stage else record.state.units()
    verdicts = [
        verdict for other in asked if other.approval.review_digest for verdict in other.approval.verdicts
    ]
    last = max(verdicts, key=lambda verdict: verdict.at, default=None)
    return unit.approval.review_withdrawn or (last is not None and last.by != by)


def user_name() -> str:
    from getpass import getuser

    try:
        return getuser()
    except (KeyError, OSError):  # In a container, a user may have no name.
        return f"uid {os.getuid()}"


def _unit_to_decide(record: RunRecord, name: str | None) -> Unit:
    """A step may be given by its own name, or by that of its stage, if no other fits."""
    waiting = [
        unit
        for unit in filter(waits.needs_verdict, record.state.units())
        if name is None or waits.is_named(unit, name) or is_within(unit.path, name)
    ]
    if name is not None and (not waiting or any(unit.path == name for unit in waiting)):
        return record.stage(name).row
    if not waiting:
        raise UsageError(f"Run {record.run_id} is {record.status}; no stage of it is waiting for approval.")
    if len(waiting) > 1:
        paths = ", ".join(unit.path for unit in waiting[:_PATHS_SHOWN])
        raise UsageError(f"Several stages are waiting: {paths}. Name the one that you mean.")
    return waiting[0]
