"""`headway.classify`: the core's classifier, given a clock."""

from __future__ import annotations

from headway.clock import active_clock
from headway.core.failures import Failure
from headway.core.spec import RetryPolicy


def classify(error: BaseException, policy: RetryPolicy | None = None) -> Failure:
    """What kind of failure `error` is: see `.failure_class`, `.kind` and `.retry_after`."""
    from headway.core import classify as rules  # A program in which nothing fails never loads them.

    return rules.classify(error, policy, now=active_clock.get().wall())
