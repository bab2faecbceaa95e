"""What the code of a running attempt asks of its run's coordinator, and the replies that it gets."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from headway.core.artifacts import Artifact
from headway.core.events import Event, Outcome
from headway.core.failures import Failure
from headway.core.spec import StageSpec


class Asked(Event, kw_only=True):
    """A request from attempt number `attempt` of the unit at `path`. The channel fills these fields in."""

    path: str = ""
    attempt: int = 0
    ticket: str = ""
    """This names one call of a step, and is the same in all requests about that call."""


class StepCalled(Asked, kw_only=True):
    """The attempt has come to a step with an effect, and may run it only when the reply says so."""

    spec: StageSpec
    identity: str
    key: str
    arguments: Artifact
    digest: str
    """This covers all the arguments, even if the identity comes from a `key`."""
    entry: int
    """This is the number of the log entry that marks the call."""
    within: tuple[str, ...] = ()
    restarted: tuple[str, ...] = ()
    """These enclosing steps are being tried again, and so must come back to the effects inside them."""
    is_idle: bool = False
    """The caller knows that the step waits for a person, and nothing else of its process is under way."""


class StepEnded(Asked, kw_only=True):
    outcome: Outcome


class StepAbandoned(Asked, kw_only=True):
    """The caller was cancelled or died, or cannot use the result. This gets no reply."""

    began: bool = True
    """This is false only if the step's function is known not to have been called."""
    failure: Failure | None = None


class StepReplayed(Asked, kw_only=True):
    """A plain step was replayed, and so were the effects inside it."""

    identity: str


class StepFailed(Asked, kw_only=True):
    """A step raised or was cancelled. If an effect inside it has acted, its caller may not go on."""

    identity: str
    failure: Failure


class Suspend(Asked, kw_only=True):
    """Stop the attempt, and replay it once what it waits for is settled. This gets no reply."""


Request = StepCalled | StepEnded | StepAbandoned | StepReplayed | StepFailed | Suspend


class Reply(Struct, gc=False):
    """This order answers the request with the same ticket."""

    ticket: str
    kind: Literal["run", "result", "failed", "waiting", "stop"]
    """After `waiting` the caller asks again. A step that has `failed` provably did nothing."""
    artifact: Artifact | None = None
    """This is the result, or for `run` an earlier call's arguments to use, or a wait's answer to check."""
    key: str = ""
    digest: str = ""
    """A step that is to `run` gets the digest of the arguments that it may run with."""
    failure: Failure | None = None
