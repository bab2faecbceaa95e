"""The parts of a unit's row, one for each concern. Field names and defaults are in the stored format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from headway.core.artifacts import Artifact, Blob
from headway.core.status import EffectState

if TYPE_CHECKING:
    pass


class Approval(Struct, frozen=True, omit_defaults=True, gc=False):
    approved: bool
    by: str
    digest: str
    """This identifies what was judged: the reviewer's artifact, or what a person was shown."""
    at: float
    note: str = ""


class WaitAnswer(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    """This is the path of the wait, or for an early answer the name that the person gave."""
    value: Artifact
    by: str
    at: float
    asking: int | None = None
    is_early: bool = False
    refusal: str | None = None
    """This is why the wait did not take it."""

    def is_same(self, other: WaitAnswer) -> bool:
        return (self.name, self.value, self.by, self.at) == (other.name, other.value, other.by, other.at)


class Question(Struct, frozen=True, array_like=True, gc=False):
    """A question that an ended run asked a person about one attempt of an effect."""

    attempt: int
    about_undoing: bool
    """True if it asked whether the attempt was undone, and False if it asked whether it happened."""


class _Part(Struct, frozen=True, omit_defaults=True, gc=False):
    """A group of a unit's fields. Units that do not use it share one empty part, which is not stored."""

    def updated(self, **changes: object) -> Self:
        part = replace(self, **changes)
        return self if part == self else part


class RetryPart(_Part, frozen=True):
    tries: int = 0
    repairs: int = 0
    next_attempt: Literal["due", "if_quota"] | None = "due"
    retry_at: float = 0.0
    backoff: float = 0.0
    reset_due: bool = False
    recovery_tries: int = 0
    recovery_ends_at: float | None = None


class EffectPart(_Part, frozen=True):
    state: EffectState = EffectState.NONE
    key_epoch: int = 0
    settles_at: float | None = None
    completion: int = 0
    """This is its place, from 1, in the order in which the run's effects completed."""
    verify_due: bool = False
    answered_by_person: bool = False
    questions: tuple[Question, ...] = ()
    """The questions that were open whenever the run was taken up again."""
    outdated: bool = False
    """It happened before a retry made up for lost items, and was not repeated."""


class ApprovalPart(_Part, frozen=True):
    review_digest: str | None = None
    """This is the digest of the work that a person is asked to approve."""
    review_withdrawn: bool = False
    """A retry replaced work that a person had been asked to approve, and had given no verdict on."""
    verdicts: tuple[Approval, ...] = ()
    approved_digest: str | None = None
    """The digest that the approval now in force covers."""
    redos: int = 0


class WaitPart(_Part, frozen=True):
    question: str | None = None
    asking: int = 0
    """This counts the times that its stage has asked under its name."""
    asked_at: float | None = None
    """This is when a person was first asked, for an answer or for a verdict."""
    since: float | None = None
    """Its budget has stood still since this instant, while it waits for an answer or is suspended."""
    waits_on: tuple[str, ...] = ()
    """A suspended stage goes on as soon as one of the steps at these paths has stopped waiting."""
    answers: tuple[WaitAnswer, ...] = ()

    @property
    def latest(self) -> WaitAnswer | None:
        """This is the last answer to the present asking, even if it was refused."""
        is_current = self.question is not None and self.answers and self.answers[-1].asking == self.asking
        return self.answers[-1] if is_current else None

    @property
    def answer(self) -> WaitAnswer | None:
        return self.latest if self.latest is not None and self.latest.refusal is None else None


class Stray(Struct, frozen=True, omit_defaults=True, gc=False):
    """Says why a step is held: its attempt has yet to come back to an effect of an earlier one."""

    asks_at: float
    earlier: str | None = None
    """This is the path of the step that the held call may be a repeat of."""
    arguments: Artifact | None = None
    """These are the held call's, with their digest. There are none if it is the stage's end that is held."""
    digest: str = ""
    owed: tuple[str, ...] = ()
    """These are the paths of the steps that a stage ended without coming back to."""


class StepPart(_Part, frozen=True):
    identity: str = ""
    key: str = ""
    arguments: Artifact | None = None
    digest: str = ""
    """This covers all the arguments, including any that could not be stored."""
    entry: int = 0
    """This is the number of the entry that marks it in its owner's log."""
    within: tuple[str, ...] = ()
    """These are the identities of the steps that enclose it."""
    stray: Stray | None = None
    same_as: str | None = None
    """A person said that the step at this path is to stand for this one."""
    waived: bool = False
    """A person said that replays need not come back to it."""
    fails_owner: bool = False
    """It was held, and a person chose to fail or did not answer in time."""


class FanOutPart(_Part, frozen=True):
    count: int | None = None
    """The number of items, once the list has been read."""
    next_slot_at: float = 0.0
    gathered: tuple[tuple[str, float], ...] = ()
    """The fingerprint and instant of each artifact that the fan-out has had, for the audit."""
    earlier_artifacts: tuple[Artifact, ...] = ()
    """These are its artifacts from before it was redone. Their files are named by its items' attempts."""
    earlier_lists: tuple[Blob, ...] = ()
    """The artifacts that held its list before retries made up for lost items, oldest first."""
