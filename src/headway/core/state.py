"""The rows of a run. They are all that the coordinator knows, and all that the store keeps.

Instants are Unix time. Field names and defaults are part of the stored format.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from headway.core.artifacts import Artifact, Blob, SecretRef
from headway.core.failures import Failure, FailureKind
from headway.core.kept import Cut
from headway.core.paths import Addressed
from headway.core.spec import PipelineSpec, StageSpec
from headway.core.status import ArtifactState, EffectState, Role, RunStatus, StageStatus
from headway.core.unit_parts import (
    ApprovalPart,
    EffectPart,
    FanOutPart,
    RetryPart,
    StepPart,
    WaitAnswer,
    WaitPart,
)

if TYPE_CHECKING:
    pass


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
