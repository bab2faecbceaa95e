"""Keeps nested retries from multiplying: once one layer has given up on a failure, no outer one retries."""

from __future__ import annotations

import os
from collections.abc import Callable
from itertools import count
from math import inf
from random import random

from headway.core.backoff import backoff_seconds, may_retry
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.spec import RetryPolicy
from headway.policies.classify import classify
from headway.policies.deadline import remaining
from headway.policies.stage import current_stage, current_store, is_child_of_stage

LONGEST_UNBOUNDED_WAIT = 600.0
"""With no time limit at all, a server that asks for longer than this and than `cap` is not waited for."""

_next_serial = count().__next__


class Layer:
    """Makes the retry decisions of one call. Create it before the first try."""

    failure: Failure | None = None
    _tries = 0
    _doubt: FailureKind | None = None

    def __init__(self, draw: Callable[[], bool] | None = None) -> None:
        """`draw` takes one retry and tells whether there was one, in place of `draw_retry`."""
        self._began = _next_serial()
        self._draw = draw or draw_retry

    def failed(self, error: BaseException, policy: RetryPolicy) -> float | None:
        """Returns the seconds to wait before the next try, or None if `error` is to be raised."""
        from headway.core.classify.exceptions import doubt_left_by

        _forget_marks_before(error, self._began)
        previous = self.failure
        self.failure = failure = classify(error, policy)
        self._tries += failure.calls
        self._doubt = doubt_left_by(error, failure) or self._doubt
        if may_retry(policy, failure, self._tries, previous):
            wait = backoff_seconds(policy, failure, self._tries, random())
            left = remaining()
            fits = wait < left if left < inf else wait <= max(policy.cap, LONGEST_UNBOUNDED_WAIT)
            if fits and self._draw():
                return wait
        # A permanent failure that was never retried stays open to an outer layer's own `on` rule.
        if previous is not None or failure.failure_class is FailureClass.TRANSIENT or policy.never:
            give_up(error, self._doubt)
        return None


def give_up(error: BaseException, doubt: FailureKind | None = None) -> None:
    """Marks `error` so that no outer layer retries it. `doubt` is how a try that may have landed failed."""
    from headway.core.classify.marks import MARK, GaveUp, mark_on

    stage = current_stage()
    earlier = mark_on(error)
    doubt = doubt or (earlier.doubt if earlier else None)
    in_effect = stage is not None and stage.effect
    vars(error)[MARK] = GaveUp(os.getpid(), _next_serial(), doubt, in_effect)
    if is_child_of_stage():
        from headway.policies.children import report_giving_up

        report_giving_up(classify(error).kind, doubt if in_effect else None)


def _forget_marks_before(error: BaseException, serial: int) -> None:
    """An error object that is raised again, by a later call, is a new failure."""
    from headway.core.classify.marks import MARK, everything_behind, mark_on

    for link in everything_behind(error):
        mark = mark_on(link)
        if mark is not None and mark.process == os.getpid() and mark.serial < serial:
            del vars(link)[MARK]


def draw_retry() -> bool:
    """Takes one retry from the run's quota, if it has one left. Outside a stage there is no quota."""
    stage = current_stage()
    if stage is None:
        return True
    from headway.store.shared import RUN_RETRIES

    store = current_store()

    def take(drawn: int | None) -> tuple[int | None, bool]:
        run = store.runs.find(stage.run_id)
        if (drawn or 0) + run.retries_used >= run.retry_quota:
            return drawn, False
        return (drawn or 0) + 1, True

    return store.shared.update(RUN_RETRIES, stage.run_id, int, take)
