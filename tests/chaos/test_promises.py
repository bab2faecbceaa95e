"""A quick share of the seeded simulation, and proof that it notices each promise being broken."""

import pytest

from headway.core import backoff, ledger
from headway.core.coordinator import approval, attempts, conditions, outcomes
from headway.core.coordinator.saga import Saga
from headway.core.coordinator.working_state import WorkingState
from headway.core.events import Ended, Outcome
from headway.core.graph import Graph
from headway.core.status import EffectState
from tests.chaos.promises import Broken
from tests.chaos.trial import Trial


@pytest.mark.parametrize("first", range(0, 4000, 1000))
def test_random_pipelines_keep_every_promise(first):
    endings = {Trial(seed).play().run.status for seed in range(first, first + 1000)}
    assert len(endings) == 6


def test_a_crash_before_or_after_any_commit_breaks_none():
    crashes = 0
    for seed in range(150):
        calm = Trial(seed, crash_at=(0, False))
        calm.play()
        if calm.commits > 25:  # The work grows with the square of a run's length.
            continue
        for commit in range(1, calm.commits + 1):
            for lost in (True, False):
                trial = Trial(seed, crash_at=(commit, lost))
                trial.play()
                crashes += trial.was_down
    assert crashes > 2000


@pytest.mark.parametrize(
    "seed", [22614, 26889, 63691, 74153, 83498, 90223, 97598, 99113, 112435, 134678, 139419, 154390, 299955]
)
def test_rare_paths_that_the_full_run_reaches(seed):
    assert Trial(seed, nested=False).play().run.finished_at is not None


@pytest.mark.parametrize("seed", [8931, 9617, 9651, 9969, 21139, 23102, 41205, 57314])
def test_rare_paths_through_nested_pipelines(seed):
    assert Trial(seed).play().run.finished_at is not None


def test_a_seed_repeats_exactly():
    assert Trial(7).play() == Trial(7).play()


def _fresh_clock_per_attempt(patch):
    real = ledger.attempt_limit
    patch.setattr(ledger, "attempt_limit", lambda stage, now, end: real(stage, now, end) and now + 40)


def _no_reserves(patch):
    patch.setattr(Graph, "_reserve", lambda *_: None)


def _stopping_counts_as_stopped(patch):
    def give_up(work, unit):
        if unit.path in work.live:
            outcomes.finish(work, unit, Outcome(Ended.TIMED_OUT))

    patch.setattr(WorkingState, "mark_stopping", give_up)


def _partial_output_is_passed_on(patch):
    real = outcomes._main_ended

    def lenient(work, unit, attempt, outcome, stage):
        real(work, unit, attempt, Outcome(Ended.OK, artifact=outcome.artifact), stage)

    patch.setattr(outcomes, "_main_ended", lenient)


def _any_verdict_approves(patch):
    real = approval.Approval
    patch.setattr("headway.core.coordinator.Approval", lambda _, *rest: real(True, *rest))


def _doubt_is_retried(patch):
    patch.setattr(attempts, "_UNSETTLED", (EffectState.HALF_DONE,))


def _settle_is_not_awaited(patch):
    real = outcomes._update_effect_state
    patch.setattr(
        outcomes, "_update_effect_state", lambda work, unit, outcome, _: real(work, unit, outcome, 0.0)
    )


def _every_layer_retries(patch):
    patch.setattr(backoff, "may_retry", lambda policy, failure, tries, _: tries < policy.attempts)


def _groups_ignore_what_follows_them(patch):
    patch.setattr(WorkingState, "group_ends_at", lambda work, unit: work.run.deadline_at)


def _conditions_are_ignored(patch):
    patch.setattr(conditions, "is_undecided", lambda work, unit: False)


def _effects_stand_in_failed_rows(patch):
    patch.setattr(Saga, "_is_part_of_a_failure", lambda saga, unit: unit.status != "SUCCEEDED")


def _attempts_go_unrecorded(patch):
    real = WorkingState.mark_attempt_changed
    patch.setattr(WorkingState, "mark_attempt_changed", lambda work, a: None if a.failure else real(work, a))


@pytest.mark.parametrize(
    ("promise", "sabotage"),
    [
        (1, _fresh_clock_per_attempt),
        (2, _no_reserves),
        (2, _groups_ignore_what_follows_them),
        (3, _stopping_counts_as_stopped),
        (4, _partial_output_is_passed_on),
        (4, _conditions_are_ignored),
        (5, _any_verdict_approves),
        (5, _doubt_is_retried),
        (5, _settle_is_not_awaited),
        (6, _every_layer_retries),
        (7, _effects_stand_in_failed_rows),
        (7, _attempts_go_unrecorded),
    ],
)
def test_a_broken_promise_is_caught(promise, sabotage, monkeypatch):
    sabotage(monkeypatch)

    def caught(seed):
        try:
            Trial(seed).play()
        except Broken as broken:
            return broken.promise == promise
        except (AssertionError, KeyError):  # Sabotage can trip the coordinator's own checks first.
            return False

    assert any(caught(seed) for seed in range(2000))
