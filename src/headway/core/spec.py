"""A spec is a pipeline as plain data. YAML and decorators both produce one, and the store keeps it.

Durations are seconds. `${NAME}` stays unexpanded here, so that a stored definition holds no secret.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

MAX_STAGES = 1_000
MAX_ITEMS = 100_000
MAX_DEPTH = 8
MAX_ROUNDS = 1_000
MAX_UNITS = 1_000_000
MAX_ARTIFACT_BYTES = 2**30
HUMAN = "human"
INPUT = "input"
ITEM = "item"
INDEX = "index"
PREVIOUS = "previous"


class _Spec(Struct, frozen=True, omit_defaults=True):
    pass


class Command(_Spec, frozen=True, tag="command"):
    argv: tuple[str, ...]
    """A text command is its shell's words, then `-c` and the text."""


class Call(_Spec, frozen=True, tag="call"):
    target: str
    """This is `module:function`, or a key of `Program.functions` if `inline` is set."""
    inline: bool = False
    parameters: tuple[str, ...] = ()


class Attached(_Spec, frozen=True):
    stage: str | None = None
    """This is the short name of the stage whose artifact holds the files."""
    path: str = ""
    """This template names a file on disk, or one of that stage's. If it is empty, all of those are meant."""


class Prompt(_Spec, frozen=True, tag="prompt"):
    template: str
    system: str | None = None
    attach: tuple[Attached, ...] = ()


class Wait(_Spec, frozen=True, tag="wait"):
    question: str
    is_typed: bool = False
    """A Python class checks the answer too, which only the stage's own process can do."""

    @property
    def has_template_marks(self) -> bool:
        return any(mark in self.question for mark in ("{{", "{%", "{#"))


class Expression(_Spec, frozen=True, tag="expression"):
    text: str
    reads: tuple[str, ...] = ()
    """These are the full names of the stages that it names."""


class Loop(_Spec, frozen=True):
    until: Expression | Call
    rounds: int


class Used(_Spec, frozen=True):
    """The pipeline that a group was read from with `uses`, and the expressions that `with` gave for it."""

    name: str
    folder: str
    inputs: dict[str, InputSpec] = {}
    arguments: dict[str, Expression] = {}


class Group(_Spec, frozen=True, tag="group"):
    """The action of a stage that holds others. `PipelineSpec.members` lists them."""

    output: str | None = None
    used: Used | None = None


class RetryPolicy(_Spec, frozen=True):
    attempts: int = 5
    base: float = 1.0
    cap: float = 60.0
    factor: float = 2.0
    jitter: bool = True
    on: tuple[str, ...] = ()
    never: tuple[str, ...] = ()


class Gate(_Spec, frozen=True):
    json: bool = False
    schema: dict[str, Any] | None = None
    min_chars: int = 0
    contains: tuple[str, ...] = ()
    check: Command | Call | None = None
    repairs: int = 0


class BudgetTier(_Spec, frozen=True):
    seconds: float
    up_to_bytes: int | None = None
    """The bound is inclusive. Tiers ascend and the last has None, so a plain budget is a single tier."""


class Price(_Spec, frozen=True):
    """A model's price, in USD per million tokens."""

    input: float
    output: float


class Rate(_Spec, frozen=True):
    count: float
    per: float

    @property
    def interval(self) -> float:
        return self.per / self.count


class ModelEntry(_Spec, frozen=True):
    model: str | None = None
    agent: Literal["claude", "codex"] | None = None
    args: tuple[str, ...] = ()
    base_url: str | None = None
    api_key_env: str | None = None
    timeout: float | None = None
    max_tokens: int = 4096
    context_tokens: int | None = None
    rate: Rate | None = None
    price: Price | None = None
    params: dict[str, Any] = {}
    allow_denials: bool = False
    api: Literal["chat", "responses"] | None = None


Strategy = Literal["fail_fast", "best_effort", "quorum"]


class FanOut(_Spec, frozen=True):
    source: str | None = None
    """The list comes from the stage with this name, from `INPUT` or `ITEM`, or else from `items`."""
    path: tuple[str, ...] = ()
    items: tuple[Any, ...] = ()
    strategy: Strategy = "fail_fast"
    quorum: int = 1
    concurrency: int = 8
    rate: Rate | None = None
    item_types: str | None = None
    """The Python types that the JSON of `items` does not show, as `typed_json` writes them."""
    file: bool = False
    """The items are the rows of a file. Its path is the one of `items`, or is in the run's own input."""
    columns: tuple[str, ...] = ()
    """A CSV file must have these."""
    filters: bool = False
    """The stage's `when` names the item, so it is evaluated for each item and not once for the stage."""


class Redo(_Spec, frozen=True):
    stage: str
    times: int = 1


class Effect(_Spec, frozen=True):
    idempotent: bool = False
    reconcile: Command | Call | None = None
    settle: float = 0.0
    compensate: Command | Call | None = None
    compensate_in_doubt: bool = False
    approved_by: str | None = None
    """This is the name of the stage that approves the effect, or `HUMAN`."""
    on_reject: Redo | None = None


class StageSpec(_Spec, frozen=True):
    name: str
    """This is its full name, such as `tickets/reply/draft`. A spec names other stages in the same way."""
    action: Command | Call | Prompt | Wait | Group
    needs: tuple[str, ...] = ()
    """This includes default needs, and the stages named by a parameter, `for_each` or `approved_by`."""
    budget: tuple[BudgetTier, ...] = ()
    attempt_timeout: float | None = None
    idle_timeout: float | None = None
    wait_limit: float | None = None
    min_attempt: float = 0.0
    reserve: float | None = None
    optional: bool = False
    always: bool = False
    retry: RetryPolicy = RetryPolicy()
    request_retry: RetryPolicy | None = None
    """Only `exec` sets this. The gateway retries requests by it, in place of `retry`."""
    gate: Gate = Gate()
    models: tuple[ModelEntry, ...] = ()
    """A prompt has its own chain here, or else the pipeline's. Other stages have only their own."""
    gateway: bool | Literal["live"] | None = None
    """This is the stage's own setting, or else the pipeline's."""
    transcripts: bool = True
    replay: bool | None = None
    """This is the stage's own setting, or else the pipeline's. `replays_calls` applies the defaults."""
    hedge: bool | float = False
    """This is True to hedge after a delay that is learnt, or else that delay."""
    spend: float | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    """The path is relative to `PipelineSpec.folder`."""
    isolation: Literal["process", "task"] = "process"
    reset: Command | Call | None = None
    recovery_budget: float = 60.0
    fan_out: FanOut | None = None
    effect: Effect | None = None
    when: Expression | Call | None = None
    loop: Loop | None = None

    @property
    def group(self) -> str:
        """The name of the group that holds it, which is empty at the top of a pipeline."""
        return self.name.rpartition("/")[0]

    @property
    def used(self) -> Used | None:
        return self.action.used if isinstance(self.action, Group) else None

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def replays_calls(self) -> bool:
        """A command does not by default, since it would then run its own tools again."""
        return self.transcripts and (
            not isinstance(self.action, Command) if self.replay is None else self.replay
        )

    @property
    def approver(self) -> str | None:
        return None if self.effect is None else self.effect.approved_by

    @property
    def actions(self) -> list[Command | Call | Prompt]:
        """Return everything that the stage may run: its own action, its gate's check, and its recovery."""
        recovery = (self.effect.reconcile, self.effect.compensate) if self.effect else ()
        own = None if isinstance(self.action, Group | Wait) else self.action
        return [action for action in (own, self.gate.check, self.reset, *recovery) if action]


InputType = Literal["any", "string", "integer", "number", "boolean", "array", "object"]


class InputSpec(_Spec, frozen=True):
    required: bool = True
    default: Any = None
    type: InputType | None = None
    """This is the type that the stages ask for. It is "any" for a parameter with no annotation."""
    default_types: str | None = None
    """The Python types that the default's JSON does not show, as `headway.runtime.typed_json` writes them."""


class Schedule(_Spec, frozen=True):
    cron: str
    timezone: str = "UTC"
    start_within: float | None = None


Overlap = Literal["allow", "forbid", "replace"]


class PipelineSpec(_Spec, frozen=True, dict=True):
    name: str
    deadline: float
    stages: tuple[StageSpec, ...]
    """These are the stages of every depth, in the order written, with each group before its members."""
    folder: str = "."
    """This is the absolute path of the folder that holds the pipeline's file."""
    inputs: dict[str, InputSpec] = {}
    grace: float | None = None
    retry_quota: int | None = None
    spend_run: float | None = None
    spend_day: float | None = None
    models: tuple[ModelEntry, ...] = ()
    """The gateway falls back along this chain, for a stage that has none of its own."""
    alerts: tuple[str, ...] = ()
    schedule: Schedule | None = None
    overlap: Overlap = "allow"
    named_after_file: bool = False
    """The pipeline has no name of its own, so another file may have been given the same one."""

    @cached_property
    def by_name(self) -> dict[str, StageSpec]:
        return {stage.name: stage for stage in self.stages}

    def members(self, group: str = "") -> list[StageSpec]:
        """Return the stages directly inside a group, or by default those at the top of the pipeline."""
        return self._members.get(group, [])

    def folder_of(self, stage: StageSpec) -> str:
        """Return the folder of the file in which a stage was written, which may be a used pipeline's."""
        if (group := self.by_name.get(stage.group)) is None:
            return self.folder
        return group.used.folder if group.used else self.folder_of(group)

    @cached_property
    def folders(self) -> set[str]:
        return {self.folder, *(stage.used.folder for stage in self.stages if stage.used)}

    @cached_property
    def _members(self) -> dict[str, list[StageSpec]]:
        members: dict[str, list[StageSpec]] = {}
        for stage in self.stages:
            members.setdefault(stage.group, []).append(stage)
        return members

    @cached_property
    def commands(self) -> list[tuple[str, Command]]:
        """Return every command that the pipeline may run, with the name of its stage."""
        return [(s.name, action) for s in self.stages for action in s.actions if isinstance(action, Command)]

    @cached_property
    def needs_workers(self) -> bool:
        """Return whether a function without `isolation: task`, or a schema gate, needs worker processes."""
        calls = (s for s in self.stages if any(isinstance(action, Call) for action in s.actions))
        return any(s.isolation != "task" for s in calls) or any(
            s.gate.schema is not None for s in self.stages
        )
