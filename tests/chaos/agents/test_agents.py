"""A quick share of the seeded simulation of agents, and proof that it notices each rule being broken."""

from collections import Counter

import pytest

from headway.core.coordinator import (
    cuts,
    step_calls,
    step_endings,
    step_owners,
    step_requests,
    steps,
    straying,
)
from headway.core.requests import Reply
from tests.chaos.agents import process
from tests.chaos.agents.trial import AgentTrial
from tests.chaos.promises import Broken


def test_random_agents_keep_every_promise():
    totals = Counter()
    for seed in range(600):
        (trial := AgentTrial(seed)).play()
        totals.update(trial.tally())
    assert min(totals.values()) > 50


def nothing(*_, **__):
    pass


def _nothing_is_replayed(patch):
    patch.setattr(process, "kept_entries", lambda *_: ())


def _a_crash_counts_as_an_own_error(patch):
    patch.setattr(cuts, "after_failure", lambda work, unit, _: cuts.keep_up_to_last_effect(work, unit))


def _an_outage_counts_as_an_own_error(patch):
    patch.setattr(cuts, "_OUTAGES", ())


def _a_bad_reply_is_kept(patch):
    patch.setattr(cuts, "keep_up_to_last_effect", nothing)


def _a_stalled_replay_is_kept(patch):
    real = cuts._cut
    patch.setattr(cuts, "_cut", lambda *given: None if given[-1] == "all_if_stalled" else real(*given))


def _an_own_error_drops_what_led_to_an_effect(patch):
    patch.setattr(
        cuts, "keep_up_to_last_effect", lambda work, unit, drops="all": cuts._cut(work, unit, 0, drops)
    )


def _a_reset_keeps_plain_steps(patch):
    patch.setattr(cuts, "keep_only_effects", nothing)


def _what_followed_an_undone_effect_is_kept(patch):
    patch.setattr(cuts, "keep_all_before", nothing)


def _an_undone_effect_keeps_its_key(patch):
    patch.setattr(step_calls, "step_key", lambda step: step.step.key)


def _a_straying_replay_is_not_held(patch):
    patch.setattr(straying, "hold", nothing)


def _a_stage_may_end_without_its_effect(patch):
    patch.setattr(step_endings, "_hold_end", nothing)


def _a_verdict_binds_only_the_key(patch):
    real = step_calls.StepCalls.order_to_run

    def with_own_arguments(calls, step):
        order = real(calls, step)
        order.artifact = None
        return order

    patch.setattr(step_calls.StepCalls, "order_to_run", with_own_arguments)


def _a_failed_effect_is_handed_to_the_agent(patch):
    patch.setattr(steps, "has_failed_midway", lambda _: False)


def _an_error_after_an_effect_is_handed_to_the_agent(patch):
    def let_it_go_on(work, owner, calls, request):
        work.decision.orders.append(Reply(request.ticket, "result"))

    patch.setattr(step_requests, "_failed", let_it_go_on)


def _an_abandoned_effect_is_ignored(patch):
    patch.setattr(step_requests, "_abandoned", nothing)


def _a_step_needs_no_approval(patch):
    patch.setattr(
        steps.approval,
        "request",
        lambda work, step, by: steps.attempts.advance(work, step) if step.spec else None,
    )


def _a_parked_step_is_forgotten(patch):
    for module in (steps, step_owners):
        patch.setattr(module, "settle_parked", nothing)


@pytest.mark.parametrize(
    ("promise", "sabotage"),
    [
        (8, _nothing_is_replayed),
        (8, _a_crash_counts_as_an_own_error),
        (8, _an_outage_counts_as_an_own_error),
        (8, _a_bad_reply_is_kept),
        (8, _a_stalled_replay_is_kept),
        (8, _an_own_error_drops_what_led_to_an_effect),
        (8, _a_reset_keeps_plain_steps),
        (8, _what_followed_an_undone_effect_is_kept),
        (5, _an_undone_effect_keeps_its_key),
        (5, _a_straying_replay_is_not_held),
        (5, _a_stage_may_end_without_its_effect),
        (5, _a_verdict_binds_only_the_key),
        (5, _a_failed_effect_is_handed_to_the_agent),
        (5, _an_error_after_an_effect_is_handed_to_the_agent),
        (5, _an_abandoned_effect_is_ignored),
        (5, _a_step_needs_no_approval),
        (7, _a_parked_step_is_forgotten),
    ],
)
def test_a_broken_rule_is_caught(promise, sabotage, monkeypatch):
    sabotage(monkeypatch)

    def caught(seed):
        try:
            AgentTrial(seed).play()
        except Broken as broken:
            return broken.promise == promise
        except (AssertionError, KeyError, StopIteration):  # Sabotage can trip other checks first.
            return False

    assert any(caught(seed) for seed in range(2000))
