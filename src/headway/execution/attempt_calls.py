"""Gathers the calls of an attempt that has ended, for its row."""

from __future__ import annotations

from collections.abc import Sequence

from headway.core.calls import for_the_journal
from headway.core.state import CallRecord
from headway.runtime.attempt_locals import close_attempt_locals
from headway.runtime.context import StageContext
from headway.store import Store


def gather_calls(
    store: Store, context: StageContext, reported: Sequence[CallRecord]
) -> tuple[CallRecord, ...]:
    """Returns the model calls in the attempt's log, and then the other calls that its processes `reported`.

    A reported call with a model and a start only announced a request. If the request never ended, it is
    logged here, since its own process was stopped first.
    """
    from headway.policies.transcripts import log_call

    calls = store.log.calls(context.run_number, context.path, context.role, context.attempt)
    ended = {(call.model, call.started_at) for call in calls}
    for call in reported:
        if call.model is None or call.started_at is None or call.finished_at is not None:
            calls.append(call)
        elif (call.model, call.started_at) not in ended:
            log_call(context, call)
            calls.append(call)
    close_attempt_locals(context)
    return for_the_journal(calls)
