"""The states of runs, stages and artifacts, and the moves between them."""

from enum import StrEnum


class RunStatus(StrEnum):
    RUNNING = "RUNNING"
    WAITING = "WAITING"
    INTERRUPTED = "INTERRUPTED"
    """This is never stored. An unfinished run with no live owner is shown with it."""
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    REJECTED = "REJECTED"
    NEEDS_ATTENTION = "NEEDS_ATTENTION"
    TIMED_OUT = "TIMED_OUT"
    CANCELLED = "CANCELLED"
    SKIPPED_OVERLAP = "SKIPPED_OVERLAP"
    MISSED = "MISSED"


EXIT_CODES = {
    RunStatus.SUCCEEDED: 0,
    RunStatus.FAILED: 1,
    RunStatus.REJECTED: 3,
    RunStatus.NEEDS_ATTENTION: 4,
    RunStatus.SKIPPED_OVERLAP: 75,
    RunStatus.MISSED: 75,
    RunStatus.TIMED_OUT: 124,
    RunStatus.CANCELLED: 130,
}
LEAVES_DEAD_LETTER = frozenset({RunStatus.FAILED, RunStatus.TIMED_OUT, RunStatus.NEEDS_ATTENTION})


class StageStatus(StrEnum):
    """The status of a unit or of an attempt."""

    PENDING = "PENDING"
    WAITING = "WAITING"
    RUNNING = "RUNNING"
    STOPPING = "STOPPING"
    BACKING_OFF = "BACKING_OFF"
    RESETTING = "RESETTING"
    RECONCILING = "RECONCILING"
    COMPENSATING = "COMPENSATING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    TIMED_OUT = "TIMED_OUT"
    BUDGET_EXHAUSTED = "BUDGET_EXHAUSTED"
    SKIPPED_DEPENDENCY = "SKIPPED_DEPENDENCY"
    SKIPPED_BUDGET = "SKIPPED_BUDGET"
    SKIPPED_CONDITION = "SKIPPED_CONDITION"
    REJECTED = "REJECTED"
    IN_DOUBT = "IN_DOUBT"
    CANCELLED = "CANCELLED"
    COMPENSATED = "COMPENSATED"
    COMPENSATION_FAILED = "COMPENSATION_FAILED"
    INTERRUPTED = "INTERRUPTED"
    """Only an attempt has this status, when its runner died while it ran."""


def _statuses(names: str) -> frozenset[StageStatus]:
    return frozenset(map(StageStatus, names.split()))


_NO_TIME = "BUDGET_EXHAUSTED SKIPPED_BUDGET"
_FAILURES = f"FAILED TIMED_OUT REJECTED CANCELLED IN_DOUBT {_NO_TIME}"
_AFTER_ATTEMPT = f"WAITING RUNNING BACKING_OFF RESETTING RECONCILING SUCCEEDED {_FAILURES}"

# These are the moves that a unit may make. One that is not busy may also go back to PENDING, to be redone.
NEXT_STATUSES = {
    StageStatus(status): _statuses(following)
    for status, following in {
        "PENDING": "WAITING RUNNING BACKING_OFF RESETTING RECONCILING COMPENSATING COMPENSATION_FAILED "
        f"SKIPPED_DEPENDENCY SKIPPED_CONDITION {_FAILURES}",
        "WAITING": f"SKIPPED_DEPENDENCY {_AFTER_ATTEMPT}",
        "RUNNING": f"STOPPING {_AFTER_ATTEMPT}",
        "STOPPING": _AFTER_ATTEMPT,
        "BACKING_OFF": f"RUNNING RECONCILING {_FAILURES}",
        "RESETTING": f"RUNNING BACKING_OFF RECONCILING {_FAILURES}",
        "RECONCILING": f"RUNNING BACKING_OFF RESETTING SUCCEEDED {_FAILURES}",
        "IN_DOUBT": "RECONCILING RUNNING COMPENSATING COMPENSATED COMPENSATION_FAILED",
        "SUCCEEDED": "COMPENSATING COMPENSATED COMPENSATION_FAILED",
        "FAILED": "RUNNING RECONCILING COMPENSATING COMPENSATION_FAILED",
        "TIMED_OUT": "RUNNING RECONCILING COMPENSATING COMPENSATION_FAILED",
        "CANCELLED": "COMPENSATING COMPENSATION_FAILED",
        "REJECTED": "COMPENSATING COMPENSATION_FAILED",
        "BUDGET_EXHAUSTED": "COMPENSATING COMPENSATION_FAILED",
        "SKIPPED_BUDGET": "COMPENSATING COMPENSATION_FAILED",
        "SKIPPED_DEPENDENCY": "COMPENSATION_FAILED",
        "SKIPPED_CONDITION": "COMPENSATION_FAILED",
        "COMPENSATING": "COMPENSATED COMPENSATION_FAILED",
        "COMPENSATION_FAILED": "COMPENSATING COMPENSATED SUCCEEDED",
        "COMPENSATED": "COMPENSATION_FAILED",
    }.items()
}
BUSY = _statuses("WAITING RUNNING STOPPING BACKING_OFF RESETTING RECONCILING")
HELD_BACK = _statuses("CANCELLED SKIPPED_DEPENDENCY")
OUT_OF_TIME = _statuses(f"TIMED_OUT {_NO_TIME}")


class ArtifactState(StrEnum):
    NONE = "NONE"
    PARTIAL_UNVERIFIED = "PARTIAL_UNVERIFIED"
    VALIDATED = "VALIDATED"


class EffectState(StrEnum):
    """Says what is known about whether an effect has changed the outside world."""

    NONE = "none"
    DOUBT = "doubt"
    HALF_DONE = "half_done"
    """It reported an error that does not prove that it did nothing."""
    DONE = "done"


class Role(StrEnum):
    """Says which of a stage's actions an attempt runs."""

    MAIN = "main"
    RESET = "reset"
    RECONCILE = "reconcile"
    VERIFY = "verify"
    """Only the gate runs, on the output that a `reconcile` or a person gave for an effect."""
    COMPENSATE = "compensate"
    ANSWER = "answer"
    """Nothing runs: the row records what a person said of an effect."""
