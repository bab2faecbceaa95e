"""Builds the dead letter and the alerts that a decision calls for."""

from __future__ import annotations

from typing import Any

from headway.core import explain
from headway.core.decision import Notice
from headway.core.events import Event, Retry
from headway.core.paths import address
from headway.core.state import Attempt, Run
from headway.core.status import RunStatus
from headway.runtime.masking import mask, mask_json
from headway.store.letters import DeadLetter, LetterStatus
from headway.store.outbox import Alert
from headway.views.effect_steps import questions
from headway.views.records import RunRecord, iso

_TITLES = {
    "rejected": "approval was refused",
    "waiting": "waiting for a person",
    "missed": "a scheduled slot was missed",
    "skipped_overlap": "a run was skipped, as another was still going",
    "spend_cap": "a spend cap left work undone",
}


class DeadLetterTracker:
    """Keeps the status of a dead letter in step with its run, once that run is reopened."""

    def __init__(self, run: Run, first: Event) -> None:
        """This must be created before the coordinator is given `first`."""
        self._run = run
        self._marked = run.finished_at is None  # An earlier owner reopened it, if anyone did.
        self._retrying = isinstance(first, Retry) or (run.finished_at is None and run.times_retried > 0)

    def next(self) -> LetterStatus | None:
        """Return the status that the present commit gives the letter, or None if it does not change."""
        was_marked, self._marked = self._marked, True
        if self._run.finished_at is None:
            return None if was_marked else LetterStatus.RETRYING
        # Settling a run's effects resolves its letter, but a retry does so only by succeeding.
        retry_failed = self._retrying and self._run.status is not RunStatus.SUCCEEDED
        return LetterStatus.PENDING if retry_failed else LetterStatus.RESOLVED


def dead_letter(record: RunRecord) -> DeadLetter:
    state, culprit = record.state, explain.culprit(record.state)
    failed = [attempt for attempts in state.attempts.values() for attempt in attempts if attempt.failure]
    history = [_history_entry(attempt) for attempt in sorted(failed, key=lambda a: a.finished_at or 0.0)]
    return DeadLetter(
        id=record.run_id,
        run_id=record.run_id,
        pipeline=record.pipeline,
        run_status=record.status.value,
        stage=culprit.path if culprit else None,
        error=record.error or record.status.value,
        input=mask_json(record.input),
        error_history=history,
        retry_count=record.retry_count,
        created_at=iso(state.run.finished_at) or "",
        next_steps=record.next_steps,
    )


def alerts(record: RunRecord, notice: Notice, now: float) -> list[Alert]:
    if not record.spec.alerts:
        return []
    state = record.state
    title = f"Headway: {record.pipeline}: {_TITLES.get(notice.kind, record.status.value)}"
    what = record.error if notice.stage is None else explain.unit_line(state, state.unit(notice.stage))
    what = "\n".join(filter(None, [what, record.warning, *questions(record)]))
    slot = f" (slot {iso(state.run.slot)})" if state.run.slot is not None else ""
    steps = record.next_steps or [f"headway show {record.run_id}"]
    text = mask("\n".join([f"Run {record.run_id}{slot}: {what}", *steps]))
    return [Alert(target, record.run_id, notice.kind, title, text, now) for target in record.spec.alerts]


def _history_entry(attempt: Attempt) -> dict[str, Any]:
    assert attempt.failure is not None
    return {
        "stage": address(attempt.path).whole,
        "item": attempt.index,
        "role": attempt.role.value,
        "attempt_number": attempt.number,
        "status": attempt.status.value,
        "failure_class": attempt.failure.failure_class.value,
        "failure_kind": attempt.failure.kind.value,
        "error": attempt.failure.message,
        "at": iso(attempt.finished_at),
    }
