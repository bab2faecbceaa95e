"""The events that an engine gives to the coordinator."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from headway.core.artifacts import Artifact
from headway.core.failures import Failure
from headway.core.spec import PipelineSpec
from headway.core.state import CallRecord
from headway.core.unit_parts import WaitAnswer


class Ended(StrEnum):
    OK = "ok"
    """It ran to its end and passed its gate."""
    FAILED = "failed"
    """It reported an error, died, or failed its gate (a `logical` failure)."""
    TIMED_OUT = "timed_out"
    """It was stopped at its limit or its `idle_timeout`, or it finished after its limit."""
    STOPPED = "stopped"
    """It was stopped because the coordinator asked for that."""
    LOST = "lost"
    """Its runner or worker machine died; its processes are known to be gone."""


class Outcome(Struct, omit_defaults=True, gc=False):
    """The result of one attempt. It is reported only once the attempt's processes are dead."""

    ended: Ended
    failure: Failure | None = None
    """An attempt that ended FAILED always has one. Its message is already masked."""
    artifact: Artifact | None = None
    """This is validated output if the attempt ended OK, and otherwise whatever output it left."""
    began: bool = True
    """This is false if it was stopped before any of the stage's code ran, as when no worker came free."""
    acted: bool = False
    """The stage's own code ended well, and the trouble came after, in the gate or in storing it."""
    happened: bool | None = None
    """This is a reconcile's answer, or None if it gave none. Its `output`, if any, is in `artifact`."""
    confirmed_dead: bool = True
    termination_lag: float | None = None
    processes_stopped: int = 0
    calls: tuple[CallRecord, ...] = ()
    warning: str | None = None
    """This is what a person should know even if it ended well, such as that a cap refused its requests."""
    inputs: tuple[str, ...] = ()
    """These are the fingerprints of the artifacts that the attempt was handed."""


class Event(Struct, tag=True, gc=False):
    """Something that has happened to a run, or that someone asks of it."""


class Proceed(Event):
    """This engine now owns the run, and nothing of an earlier owner is alive."""


class Begin(Proceed):
    """The run has just been created, so no signal can be waiting for it."""


class Tick(Event):
    """The instant `Coordinator.wake_at` has come."""


class Stopping(Event):
    path: str


class Finished(Event):
    path: str
    outcome: Outcome
    inner_retries: int = 0
    """The number of retries that layers inside stages have taken from the run's quota so far."""


class LookupDone(Event):
    path: str


class ItemsCounted(LookupDone):
    count: int
    dropped: int = 0
    """The number of items in the fan-out's `earlier_lists` that are missing from its list now."""


class ItemsGathered(LookupDone):
    artifact: Artifact


class VerdictRead(LookupDone):
    approved: bool
    review: str


class Evaluated(LookupDone):
    holds: bool


class QuestionFilled(LookupDone):
    question: str | Failure


class LookupFailed(LookupDone):
    failure: Failure


class Cancel(Event):
    insist: bool = True
    """If the run is already being cancelled, cut off its cleanup stages too."""


class Decide(Event):
    """A person approves or rejects a stage. This is ignored unless the stage still waits with this digest."""

    stage: str
    """This is the stage's path."""
    approved: bool
    digest: str
    by: str
    note: str = ""
    use_earlier: bool = False
    """This answers for a held step, and means that the earlier call is to stand for it."""


class WaitAnswered(Event):
    answer: WaitAnswer


class Relayed(Event):
    """A request, as JSON, from an attempt that runs on another worker."""

    request: bytes
    reply_id: str | None


class Abandon(Event):
    """Close a run that has no owner without running anything. It is overdue, unless `cancel` is set."""

    cancel: bool = False


class Reopen(Event):
    """Try again to settle the doubts and compensations of a run that ended `NEEDS_ATTENTION`."""


class Answer(Event):
    """A person says whether an effect happened, or that a failed compensation was done by hand."""

    path: str
    happened: bool
    output: Artifact | None = None
    fresh_deadline: bool = False
    attempt: int | None = None
    """The number of the attempt that the person was asked about."""
    undone: bool = False
    """The person knows that the attempt counts as having happened, and says that it does not stand."""
    allow_timeout: bool = False


class Retry(Event):
    """Run an ended run again. The coordinator's graph is today's pipeline, whose digest is `definition`."""

    definition: str
    previous: PipelineSpec
    from_stage: str | None = None
    repeat_effects: bool = False
    revision: int | None = None
    """The run's revision when the person looked at it."""
    failed_items: bool = False
    """Make up for every lost item, even in a run that failed, and refuse if no item has failed."""


Reopening = Reopen | Answer | Retry
Signal = Cancel | Relayed | Decide | WaitAnswered
"""A signal is an event that another process may send to a run's owner."""
