"""Carries out `retry`, which gives an ended run a fresh deadline and the pipeline as it is now."""

from __future__ import annotations

from shlex import quote

from headway.core import explain
from headway.core.coordinator import cuts, questions, renewal
from headway.core.coordinator.renewal import would_repeat
from headway.core.coordinator.retry_plan import RetryPlan
from headway.core.coordinator.working_state import WorkingState
from headway.core.errors import UsageError
from headway.core.events import Retry
from headway.core.graph import Graph
from headway.core.packing import pack_if_at_rest
from headway.core.paths import address, seen_from, way_to
from headway.core.run_state import RunState
from headway.core.spec import PipelineSpec
from headway.core.state import Unit
from headway.core.status import RunStatus

_RENEWED_AT_ONCE = 1000


def reopen(work: WorkingState, event: Retry) -> None:
    """Apply a retry. If it could repeat or forget an effect, raise `UsageError` and change nothing."""
    _check_settled(work, event)
    plan = RetryPlan(work, event)
    to_redo = plan.to_redo
    repeats = [unit for unit in to_redo if would_repeat(unit, work.stage_of(unit))]
    if repeats:
        _check_repeat_is_meant(work, event, repeats[0])
    if event.failed_items and not plan.has_failed_items:
        raise UsageError(f"Run {work.run.run_id} has no failed items. Leave out --failed-items.")
    if not to_redo:
        raise UsageError(f"Run {work.run.run_id} has nothing left to do. To redo a stage, add --from STAGE.")

    questions.remember_open_questions(work)
    _withdraw_reviews(work, to_redo)
    _renew_all(work, to_redo, {unit.path for unit in plan.afresh})
    plan.missing.apply()
    run, spec = work.run, work.graph.spec
    if run.status is RunStatus.SUCCEEDED:
        run.final_completions = work.completions
    run.status, run.finished_at, run.deadline_at = RunStatus.RUNNING, None, work.now + spec.deadline
    run.ending = run.ending_stage = None
    run.definition, run.grace, run.retried_at = event.definition, work.graph.grace, work.now
    run.cancels, run.retries_used, run.inner_retries, run.retry_quota = 0, 0, 0, work.graph.retry_quota
    run.times_retried += 1
    run.repeated_effects |= event.repeat_effects
    run.is_repeating_effects = event.repeat_effects
    work.decision.run_changed = work.decision.sync = True


def _renew_all(work: WorkingState, units: list[Unit], afresh: set[str]) -> None:
    """Renewing unpacks a row, so rows are packed again on the way. Otherwise a batch would fill memory."""
    for start in range(0, len(units), _RENEWED_AT_ONCE):
        renewed = []
        for old in units[start : start + _RENEWED_AT_ONCE]:
            renewed.append(renewal.renew(work, old, new_key=would_repeat(old, work.stage_of(old))))
            if old.path in afresh:
                cuts.keep_only_effects(work, renewed[-1])
        for unit in renewed:
            pack_if_at_rest(work.state, unit)


def _check_repeat_is_meant(work: WorkingState, event: Retry, unit: Unit) -> None:
    run = work.run
    state = "has already happened" if unit.effect_happened else "failed, and may be half done"
    start = f" --from {quote(event.from_stage)}" if event.from_stage else ""
    command = f"headway retry {run.run_id}{start} --revision {run.revision} --repeat-effects"
    problem = f"The effect {explain.unit_name(unit)} {state}; a retry would run it again."
    if not event.repeat_effects:
        raise UsageError(f"{problem} If that is safe: {command}")
    if event.revision is None and run.repeated_effects:
        raise UsageError(
            f"Run {run.run_id} has been retried with --repeat-effects already, and this may be the same "
            f"request twice, so nothing was changed. {problem} If that is safe: {command}"
        )


def _withdraw_reviews(work: WorkingState, to_redo: list[Unit]) -> None:
    replaced = {unit.path for unit in to_redo if unit.is_validated}
    for unit in to_redo:
        asked, verdicts = unit.approval.review_digest, unit.approval.verdicts
        is_unanswered = asked is not None and all(verdict.digest != asked for verdict in verdicts)
        reviewed = work.graph.visible(unit.stage).values() if is_unanswered else ()
        if any(seen_from(unit.path, name) in replaced for name in reviewed):
            unit.approval = unit.approval.updated(review_withdrawn=True)


def is_plain_retry_refused(spec: PipelineSpec, state: RunState) -> bool:
    """Return whether a retry would repeat an effect, or could make up for nothing without repeating one."""
    work = WorkingState(Graph(spec), state)
    return not RetryPlan(work, Retry("", spec)).to_redo or bool(effects_that_retry_repeats(spec, state))


def effects_that_retry_repeats(spec: PipelineSpec, state: RunState) -> list[Unit]:
    """Return the effects for which a plain retry would be refused, if the pipeline is unchanged."""
    work = WorkingState(Graph(spec), state)
    to_redo = RetryPlan(work, Retry("", spec)).to_redo
    return [unit for unit in to_redo if would_repeat(unit, work.stage_of(unit))]


def _check_settled(work: WorkingState, event: Retry) -> None:
    state, spec = work.state, work.graph.spec
    run = state.run
    if run.finished_at is None:
        raise UsageError(f"Run {run.run_id} has not ended. Go on with it: headway resume {run.run_id}")
    if event.revision not in (None, run.revision):
        raise UsageError(
            f"That retry is for revision {event.revision} of run {run.run_id}, which is now at revision "
            f"{run.revision}, so nothing was changed. Look at it again: headway show {run.run_id}"
        )
    if run.status is RunStatus.NEEDS_ATTENTION:
        from headway.core.next_steps import next_steps

        steps = "\n  ".join(next_steps(state, event.previous, run.status))
        raise UsageError(f"Run {run.run_id} must be put right first. {explain.cause(state)}\n  {steps}")
    if spec.name != run.pipeline:
        raise UsageError(f'Run {run.run_id} is of pipeline "{run.pipeline}", not "{spec.name}".')
    if event.from_stage is not None:
        _check_start(work, event.from_stage)
    for old in event.previous.stages:
        node = work.nodes.get(old.name)
        if node is None and any(u.stage == old.name and u.spec and u.effect_happened for u in state.units()):
            raise UsageError(
                f'The stage "{old.name}" has effect steps in run {run.run_id}, and has left the pipeline, '
                "so a retry could repeat or forget them. Put it back, or start a new run."
            )
        is_gone = old.effect is not None and (node is None or node.spec.effect is None)
        if is_gone and any(attempt.stage == old.name for attempt in state.all_attempts()):
            raise UsageError(
                f'The effect "{old.name}" was started by run {run.run_id}, and is no longer an effect of the '
                "pipeline, so a retry could repeat or forget it. Put it back, or start a new run."
            )


def _check_start(work: WorkingState, start: str) -> None:
    at = address(start)
    if at.stage not in work.nodes or at.is_step:
        raise UsageError(explain.no_such_stage(start, work.graph.spec))
    if start != at.stage and work.state.get(start) is None:
        inside = work.state.below(start.partition("/")[0])
        if not any(way_to(unit.path, start) == [] for unit in inside):
            raise UsageError(f'Run {work.run.run_id} has no "{start}". See: headway show {work.run.run_id}')
