"""Links a run to the stage that started it: its spend caps, its cost, its ending and its effects.

A child appends its reports to a file in its parent's home. That works from any process or store, and what
a killed attempt leaves unread is read by the next. A child that starts an effect is also noted in its
parent's store, so that the stage's later attempts join that run and do not start another.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from headway.core.errors import UsageError
from headway.core.events import Outcome
from headway.core.state import CallRecord, ParentStage, Run
from headway.core.status import RunStatus
from headway.execution.usage import Usage
from headway.runtime.clock import active_clock
from headway.runtime.context import StageContext, WholeProcess, active_stage, parents_from_environment
from headway.store import Store, open_store

if TYPE_CHECKING:
    from headway.views.records import RunRecord

EFFECT_STEP_KEY = "effect-step-"
"""This begins the key of a run that is an effect step of the stage that started it."""
_KIND = "children_with_effects"
_KEPT_SECONDS = 366 * 86400
_OUTDATED = -1
_Children = dict[str, tuple[str, int]]
"""By run id: the child's pipeline, and the last attempt of the parent stage that started or joined it."""


def parents_of(run: Run, store: Store) -> tuple[ParentStage, ...]:
    """Return the stages that a run is being driven under, or else those that it was started under."""
    return enclosing_stages() or tuple(
        [replace(parent, home=parent.home or str(store.home), store_url=store.url) for parent in run.parents]
    )


def parents_to_store(store: Store) -> tuple[ParentStage, ...]:
    """Return a new run's parents in the same store. Another store's address may hold a password."""
    kept = []
    for parent in enclosing_stages():
        if parent.store_url == store.url and (store.url or parent.home == str(store.home)):
            # A path that is not UTF-8 cannot be stored, and the driver's own home is then taken for it.
            kept.append(
                replace(parent, store_url=None, home=parent.home if parent.home.isprintable() else "")
            )
    return tuple(kept)


def enclosing_stages() -> tuple[ParentStage, ...]:
    if (stage := active_stage.get() or WholeProcess.stage) is not None:
        return stage.lineage()
    return parents_from_environment()


def note_effect(context: StageContext, run_key: str | None) -> None:
    """Tell every stage above an effect that it is about to start. Raises `UsageError` if it could repeat."""
    is_guarded_as_step = (run_key or "").startswith(EFFECT_STEP_KEY)
    for parent, child in pairwise(context.lineage()[: -1 if is_guarded_as_step else None]):
        _note_child(parent, child.run_id, child.pipeline, is_joining=False)


def child_to_join(store: Store, is_same: Callable[[Run], bool]) -> Run | None:
    """Return the run with effects, if any, that an earlier attempt of the enclosing stage asked for too."""
    for parent in enclosing_stages()[-1:]:
        children = _store_of(parent).shared.get(_KIND, _key(parent), _Children) or {}
        for run_id, (pipeline, attempt) in children.items():
            run = store.runs.by_id(run_id) if attempt not in (parent.attempt, _OUTDATED) else None
            if run is not None and is_same(run) and _note_child(parent, run_id, pipeline, is_joining=True):
                return run
    return None


def outdate_children(store: Store, context: StageContext, *, may_repeat: bool) -> None:
    """Keep a stage from joining its earlier children. New ones may have effects only with `may_repeat`."""

    def change(children: _Children | None) -> tuple[_Children | None, None]:
        outdated = {run_id: (pipeline, _OUTDATED) for run_id, (pipeline, _) in (children or {}).items()}
        return outdated if outdated and not may_repeat else None, None

    until = active_clock.get().wall() + _KEPT_SECONDS
    store.shared.update(_KIND, _key(context.lineage()[-1]), _Children, change, expires_at=until)


def _note_child(parent: ParentStage, run_id: str, pipeline: str, *, is_joining: bool) -> bool:
    """Return False if this attempt has the child already: one that starts a run twice means two runs."""

    def change(children: _Children | None) -> tuple[_Children, bool]:
        children = children or {}
        if run_id in children and not is_joining:
            return children, False
        for other, (name, attempt) in children.items():
            if not is_joining and name == pipeline and attempt != parent.attempt:
                raise UsageError(
                    f"It was not started, since it could repeat an effect of run {other}, which another "
                    f'attempt of "{parent.stage}" started with other inputs. See: headway show {other}\n'
                    f"If it is safe to repeat: headway retry {parent.run_id} --repeat-effects"
                )
        entry = pipeline, parent.attempt
        return children | {run_id: entry}, children.get(run_id) != entry

    until = active_clock.get().wall() + _KEPT_SECONDS
    return _store_of(parent).shared.update(
        _KIND, _key(parent), _Children, change, expires_at=until, sync=True
    )


def _key(parent: ParentStage) -> str:
    return f"{parent.run_id} {parent.key} {parent.role}"


def _store_of(parent: ParentStage) -> Store:
    return open_store(parent.home, parent.store_url or "")


def report_ending(record: RunRecord) -> None:
    """Tell the enclosing stage, if there is one, that its child failed or lost items."""
    for parent in enclosing_stages()[-1:]:
        child = f'Child run {record.run_id} of "{record.pipeline}"'
        advice = f'See "headway show {record.run_id}", and retry that run before "{parent.stage}".'
        if record.status is not RunStatus.SUCCEEDED and record.error:
            words = f"{child} ended {record.status}: {record.error.rstrip('.')}.\n{advice}"
        elif record.partial:
            words = f"{child}: {record.warning} {advice}"
        else:
            return
        _report(parent, [{"child_ending": (record.status, words)}])


def report_cost(parent: ParentStage, pipeline: str, calls: Sequence[CallRecord]) -> None:
    """Pass on what one attempt of a child cost, its own children included."""
    lines: list[dict[str, object]] = []
    if costs := [call.cost_usd for call in calls if call.cost_usd is not None]:
        lines.append({"tool": f"run {pipeline}", "cost_usd": sum(costs)})
    if any(call.cost_usd is None and call.status == "SUCCEEDED" and not call.tool for call in calls):
        lines.append({})  # The cost of a call is unknown, and so the parent's is too.
    if lines:
        _report(parent, lines)


def _report(parent: ParentStage, lines: list[dict[str, object]]) -> None:
    path = _reports_path(parent)
    # A Temporal worker on another machine has no such home.
    with suppress(FileNotFoundError):
        for folder in (os.path.dirname(os.path.dirname(path)), os.path.dirname(path)):
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb") as file:
            file.write(msgspec.json.Encoder().encode_lines(lines))


def collect_reports(context: StageContext, outcome: Outcome) -> None:
    """Add what children reported to an attempt's outcome. They have counted their costs against the caps."""
    if not os.access(path := _reports_path(context), os.F_OK):
        return
    usage = Usage(path)
    os.unlink(path)
    outcome.calls = (*outcome.calls, *usage.calls)
    losses = [words for status, words in usage.child_endings if status is RunStatus.SUCCEEDED]
    failed = [(status, words) for status, words in usage.child_endings if status is not RunStatus.SUCCEEDED]
    if (failure := outcome.failure) is not None and failed:
        status, words = failed[-1]
        # If a child's effect is in doubt, so is an effect that started the child.
        killed = failure.killed or status is RunStatus.NEEDS_ATTENTION
        outcome.failure = replace(failure, message=f"{words}\n{failure.message}", killed=killed)
    elif losses and outcome.artifact is not None:
        outcome.artifact = replace(outcome.artifact, child_losses=tuple(dict.fromkeys(losses))[:5])


def _reports_path(stage: ParentStage | StageContext) -> str:
    return f"{stage.home}/runs/{stage.run_id}/{stage.key}.children"
