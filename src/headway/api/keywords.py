"""This module types the options as keyword arguments, so that editors and type checkers know them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Union

from headway.authoring.pipeline_source import PipelineSource
from headway.core.quantities import Duration
from headway.core.spec import ModelEntry, Overlap, Strategy

if TYPE_CHECKING:
    from headway.api.stage_lists import Group

Function = Callable[..., Any]
CommandLine = str | Sequence[str | PathLike[str]]
Hook = Function | CommandLine | Mapping[str, Any]
StageName = Union[str, Function, "Group"]
Chain = str | Sequence[str | Mapping[str, Any] | ModelEntry]
Gateway = bool | Literal["live"]
Isolation = Literal["process", "task"]


class PipelineOptions(TypedDict, total=False):
    inputs: Mapping[str, Any] | Sequence[str] | None
    grace: Duration | None
    retry: Mapping[str, Any] | None
    retry_quota: int | None
    models: Chain | None
    gateway: Gateway | None
    hedge: bool | Duration | None
    transcripts: bool | None
    replay: bool | None
    spend: Mapping[str, float] | None
    alerts: str | Sequence[str] | None
    schedule: str | Mapping[str, Any] | None
    overlap: Overlap | None
    shell: CommandLine | None
    isolation: Isolation | None


class _FlowOptions(TypedDict, total=False):
    """These are the options that a stage and a group share."""

    needs: StageName | Sequence[StageName] | None
    budget: Duration | Mapping[str, Duration] | Mapping[str | int, Duration] | None
    reserve: Duration | None
    optional: bool
    spend: float | None
    for_each: StageName | Sequence[Any] | Mapping[str, str | PathLike[str]] | None
    strategy: Strategy | None
    quorum: int | None
    concurrency: int | None
    rate: str | None
    when: str | Function | None
    until: str | Function | None
    rounds: int | None


class GroupOptions(_FlowOptions, total=False):
    output: StageName | None


class StageOptions(_FlowOptions, total=False):
    attempt_timeout: Duration | None
    idle_timeout: Duration | None
    wait_limit: Duration | None
    min_attempt: Duration | None
    always: bool
    retry: Mapping[str, Any] | None
    gate: Function | Mapping[str, Any] | None
    models: Chain | None
    gateway: Gateway | None
    hedge: bool | Duration | None
    transcripts: bool | None
    replay: bool | None
    env: Mapping[str, str] | None
    cwd: str | PathLike[str] | None
    shell: CommandLine | None
    isolation: Isolation | None
    reset: Hook | None
    effect: bool | None
    idempotent: bool
    reconcile: Hook | None
    settle: Duration | None
    compensate: Hook | None
    in_doubt: Literal["ask", "compensate"] | None
    recovery_budget: Duration | None
    approved_by: StageName | None
    on_reject: Mapping[str, Any] | None


class AnyStageOptions(StageOptions, GroupOptions, total=False):
    run: CommandLine
    call: str | Function
    prompt: str
    wait_for: str
    prompt_file: str | PathLike[str]
    system: str | None
    attach: Sequence[StageName | PathLike[str]] | StageName | PathLike[str] | None
    stages: Mapping[str, Mapping[str, Any]]
    uses: str | PathLike[str] | PipelineSource
    with_: Mapping[str, Any] | None
