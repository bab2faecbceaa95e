"""The rows of a run. They are all that the coordinator knows, and all that the store keeps.

Instants are Unix time. Field names and defaults are part of the stored format.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from headway.core.failures import Failure, FailureKind
from headway.core.kept import Cut
from headway.core.paths import Addressed, address
from headway.core.spec import PipelineSpec, StageSpec
from headway.core.status import ArtifactState, EffectState, Role, RunStatus, StageStatus

if TYPE_CHECKING:
    from headway.core.packing import PackedRows

FINGERPRINT_CHARS = 16


class Blob(Struct, frozen=True, array_like=True, gc=False):
    digest: str
    """This is the SHA-256 of the bytes, in hex."""
    size: int


class Artifact(Struct, frozen=True, omit_defaults=True, gc=False):
    body: Blob
    format: Literal["text", "json"] = "text"
    """It is `json` if it was gated as JSON, gathered by a fan-out, or is a Python value other than text."""
    files: dict[str, Blob] | None = None
    """These are the files that the stage left in `HEADWAY_OUT`, by relative path."""
    types: str | None = None
    """The Python types that the stored form does not show, as `headway.runtime.typed_json` writes them."""
    secrets_at: tuple[tuple[int, int], ...] = ()
    """These are the offsets of each secret's first place in the body, so that any reader can mask it."""
    child_losses: tuple[str, ...] = ()
    """These sentences describe the items that were lost by the runs which its stage started."""
    masked: dict[str, tuple[SecretRef, ...]] | None = None
    """If it holds a step's arguments, these are the secrets that were masked in each of them."""

    @property
    def size(self) -> int:
        return self.body.size + sum(blob.size for blob in (self.files or {}).values())

    @property
    def fingerprint(self) -> str:
        """Return a prefix of the digest that is long enough for the journal's audit trail."""
        return self.body.digest[:FINGERPRINT_CHARS]


class CallRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """One request to a model or tool, or `count` of them that a stage reported together."""

    model: str | None = None
    tool: str | None = None
    """The name of a function under `@retry`."""
    status: Literal["SUCCEEDED", "FAILED"] = "SUCCEEDED"
    failure_kind: FailureKind | None = None
    cost_usd: float | None = None
    count: int = 1
    repeat: bool = False
    """It repeats an earlier request of this attempt: a retry or a fallback."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    started_at: float | None = None
    finished_at: float | None = None


class Attempt(Addressed, omit_defaults=True, gc=False):
    sequence: int
    """This is its position among its unit's attempts of every role, counted from 0."""
    number: int
    """This is its position among its unit's attempts of the same role, counted from 1."""
    started_at: float
    limit_at: float
    role: Role = Role.MAIN
    status: StageStatus = StageStatus.RUNNING
    finished_at: float | None = None
    remaining_global: float = 0.0
    remaining_stage: float = 0.0
    reserved_downstream: float = 0.0
    backoff: float = 0.0
    termination_lag: float | None = None
    processes_stopped: int = 0
    failure: Failure | None = None
    artifact: Artifact | None = None
    calls: tuple[CallRecord, ...] = ()
    inputs: tuple[str, ...] = ()
    """These are the fingerprints of the artifacts that the executor handed to it."""
    key_epoch: int = 0
    approval: str | None = None
    happened: bool | None = None
    """This is the answer of a reconcile, or of a person, to whether the effect happened."""
    began: bool = True
    """This is false if none of the stage's code ran."""
    warning: str | None = None

    @property
    def passed_gate(self) -> bool:
        return self.status is StageStatus.SUCCEEDED and self.role in (Role.MAIN, Role.VERIFY)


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


class Unit(Addressed, omit_defaults=True, gc=False):
    """A stage, an item, a round or a step. Each has attempts, an artifact and a status of its own."""

    status: StageStatus = StageStatus.PENDING
    pending_status: StageStatus | None = None
    """The status that it ends with unless another attempt is made, or once the units inside it have ended."""
    started_at: float | None = None
    deadline_at: float | None = None
    finished_at: float | None = None
    wake_at: float | None = None
    spent: float = 0.0
    """This is the budget used before a reviewer sent it back, less the time that it waited for an answer."""
    input_bytes: int = 0
    artifact: Artifact | None = None
    artifact_state: ArtifactState = ArtifactState.NONE
    discarded: bool = False
    """Its validated artifact was withdrawn. Only a `compensate` may still read it."""
    failure: Failure | None = None
    feedback: str | None = None
    retry: RetryPart = RetryPart()
    effect: EffectPart = EffectPart()
    approval: ApprovalPart = ApprovalPart()
    fan_out: FanOutPart = FanOutPart()
    step: StepPart = StepPart()
    cuts: tuple[Cut, ...] = ()
    """These say what its next attempt does not replay of its log."""
    wait: WaitPart = WaitPart()
    condition: bool | None = None
    """This is the value of its `when`, or for a round that of `until`, once that has been evaluated."""
    failed_at: str | None = None
    """This is the path of the unit directly inside it that made it fail."""
    spec: StageSpec | None = None
    """Only a step has this, since the pipeline does not describe it."""

    def spec_in(self, pipeline: PipelineSpec) -> StageSpec:
        return self.spec or pipeline.by_name[self.stage]

    @property
    def is_step(self) -> bool:
        return self.spec is not None

    @property
    def is_complete(self) -> bool:
        """Whether it has done all that was asked of it, which is nothing if its `when` was false."""
        return self.is_validated or self.status is StageStatus.SKIPPED_CONDITION

    @property
    def is_validated(self) -> bool:
        return self.artifact_state is ArtifactState.VALIDATED

    @property
    def validated_artifact(self) -> Artifact | None:
        return self.artifact if self.is_validated else None

    @property
    def was_validated(self) -> bool:
        return self.discarded or self.is_validated

    @property
    def effect_happened(self) -> bool:
        return self.effect.state is EffectState.DONE


class SecretRef(Struct, frozen=True, array_like=True, gc=False):
    """Names the secret behind the next `count` masks of a stored text. With no `variable`, there is none."""

    variable: str
    fingerprint: str
    count: int


class ParentStage(Struct, frozen=True, omit_defaults=True, gc=False):
    """A stage that started another run, which therefore spends under that stage's caps too."""

    run_id: str
    pipeline: str
    stage: str
    key: str
    home: str
    store_url: str | None = None
    spend_stage: float | None = None
    spend_run: float | None = None
    spend_day: float | None = None
    attempt: int = 0
    role: Role = Role.MAIN
    spend_groups: tuple[tuple[str, float], ...] = ()
    """These are the paths and caps of the groups around it that have a cap."""


class Run(Struct, omit_defaults=True):
    run_id: str
    pipeline: str
    definition: str
    """This is the digest of the stored `PipelineSpec`."""
    started_at: float
    deadline_at: float
    grace: float
    status: RunStatus = RunStatus.RUNNING
    number: int = 0
    """The store numbers runs in the order of their creation."""
    key: str | None = None
    key_generation: int = 0
    """This counts the earlier uses of its key by pruned runs that had undone or repeated an effect."""
    slot: float | None = None
    """The scheduled instant that it serves."""
    source: str | None = None
    """The pipeline can be read again from this YAML path or `script.py:name`."""
    input_bytes: int = 0
    finished_at: float | None = None
    ending: RunStatus | None = None
    """This is set once the run cannot succeed, and is stored before anything is compensated."""
    ending_stage: str | None = None
    cancels: int = 0
    unconfirmed: bool = False
    """A process could not be confirmed dead."""
    retry_quota: int = 0
    retries_used: int = 0
    """The retries that the coordinator has taken from the quota."""
    inner_retries: int = 0
    """The retries that layers inside stages had taken from it when an attempt last failed."""
    times_retried: int = 0
    retried_at: float | None = None
    times_reopened: int = 0
    """This counts the times that an answer or a resume reopened the run after it had ended."""
    repeated_effects: bool = False
    """One of its retries was allowed to repeat effects."""
    is_repeating_effects: bool = False
    """Its latest retry was allowed to repeat effects."""
    final_completions: int = 0
    """Effects with a `completion` up to this were part of a success of the run, and are never compensated."""
    cost_usd: float | None = None
    input_types: str | None = None
    """The Python types that the input's JSON does not show, as `headway.runtime.typed_json` writes them."""
    input_secrets: tuple[SecretRef, ...] | None = None
    """These are the secrets that were masked in its stored input, or None if it was stored unmasked."""
    parents: tuple[ParentStage, ...] = ()
    """The stages that it was started under, outermost first, as far as they share its store."""
    program_values: dict[str, str] | None = None
    """These are short digests, by name, of the globals that its starting program set for its functions."""
    files: dict[str, Blob] | None = None
    """These are the copies of the files that fan-outs take their rows from, by the stage's name."""
    early_answers: tuple[WaitAnswer, ...] = ()
    idle_until: float | None = None
    """While the run only waits for people, and so needs no owner, this is when the first wait ends."""

    def is_idle(self, now: float) -> bool:
        return self.idle_until is not None and now < self.idle_until

    @property
    def has_retries_left(self) -> bool:
        return self.retries_used + self.inner_retries < self.retry_quota

    @property
    def revision(self) -> int:
        """This counts from 1, and rises each time that the run goes on after an end."""
        return 1 + self.times_retried + self.times_reopened


class RunState(Struct):
    run: Run
    input: bytes
    """The input is encoded as JSON."""
    stages: dict[str, Unit] = {}
    """These are the stages at the top of the pipeline. A stage with no unit yet is pending."""
    items: MutableMapping[str, dict[int, Unit]] = {}
    """The items and rounds that have started, by their parent's path and their index."""
    attempts: MutableMapping[str, list[Attempt]] = {}
    """The attempts of each unit, by its path, oldest first."""
    inner: MutableMapping[str, dict[str, Unit]] = {}
    """The members of groups and the steps of stages, by their parent's path and their own."""
    last_entry: int = 0
    complete_entry_due: int = 0
    """The store keeps its position in the run's journal in these two fields."""
    clear_input: bytes | None = None
    """This is `input` with its secrets filled in, once the driver has needed that. It is never stored."""
    packed: PackedRows | None = None

    def get(self, path: str) -> Unit | None:
        at = address(path)
        if not at.parent:
            return self.stages.get(path)
        if at.index is None:
            return self.inner.get(at.parent, {}).get(path)
        return self.items.get(at.parent, {}).get(at.index)

    def unit(self, path: str) -> Unit:
        at = address(path)
        if not at.parent:
            return self.stages[path]
        return self.inner[at.parent][path] if at.index is None else self.items[at.parent][at.index]

    def put(self, unit: Unit) -> None:
        """Add the unit, in place of any other that has its path."""
        at = address(unit.path)
        if not at.parent:
            self.stages[unit.path] = unit
        elif at.index is None:
            self.inner.setdefault(at.parent, {})[unit.path] = unit
        else:
            self.items.setdefault(at.parent, {})[at.index] = unit

    def children(self, path: str) -> list[Unit]:
        return [*self.items.get(path, {}).values(), *self.inner.get(path, {}).values()]

    def below(self, path: str) -> Iterator[Unit]:
        """Yield the units inside the one at `path`, at any depth, each before those that it holds."""
        for child in self.children(path):
            yield child
            yield from self.below(child.path)

    def main_attempts(self, path: str) -> list[Attempt]:
        return [attempt for attempt in self.attempts.get(path, ()) if attempt.role is Role.MAIN]

    def all_attempts(self) -> Iterator[Attempt]:
        return chain.from_iterable(self.attempts.values() if self.packed is None else self.packed.attempts())

    def unpacked_attempts(self) -> Mapping[str, list[Attempt]]:
        """Return `attempts` without those in packed rows, which have all ended and left no warning."""
        return self.attempts if self.packed is None else self.packed.unpacked[2]

    def units(self) -> list[Unit]:
        """Return every unit but those inside packed rows, which are complete or pending, and need nobody."""
        items, inner = (self.items, self.inner) if self.packed is None else self.packed.unpacked[:2]
        nested: tuple[Mapping[Any, Unit], ...] = (*items.values(), *inner.values())
        return [*self.stages.values(), *(unit for children in nested for unit in children.values())]


class CostTally(Struct, frozen=True, gc=False):
    usd: float = 0.0
    priced: int = 0
    unpriced: int = 0
    """This counts the answered model calls whose cost is unknown."""

    def plus(self, calls: Iterable[CallRecord], sign: int = 1) -> CostTally:
        costs = [
            c.cost_usd for c in calls if c.cost_usd is not None or (c.status == "SUCCEEDED" and not c.tool)
        ]
        known = [cost for cost in costs if cost is not None]
        unknown = len(costs) - len(known)
        return CostTally(
            self.usd + sign * sum(known), self.priced + sign * len(known), self.unpriced + sign * unknown
        )


def total_cost(state: RunState, live_calls: Iterable[CallRecord] = ()) -> float | None:
    """Return the sum of the run's costs, or None if there are none or an answered model call's is unknown."""
    calls = (
        call for attempts in state.unpacked_attempts().values() for each in attempts for call in each.calls
    )
    tally = (CostTally() if state.packed is None else state.packed.costs).plus(chain(calls, live_calls))
    return tally.usd if tally.priced and not tally.unpriced else None
