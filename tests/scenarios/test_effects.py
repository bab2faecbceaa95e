"""Doubt, approval and compensation: the same on every engine."""

import pytest

from headway import UsageError
from headway.core import explain


@pytest.mark.parametrize("trouble", ["hang", "dropped"])
def test_an_effect_in_doubt_waits_for_an_answer(engine, trouble):
    run = engine.run(f"""
        pay: {{run: act pay ok, compensate: act refund ok}}
        publish: {{run: act publish {trouble} ok, effect: true, attempt_timeout: 2s}}
        announce: {{run: act announce ok}}
    """)
    assert (run.status, run.stages["publish"], run.trace) == (
        "NEEDS_ATTENTION",
        "IN_DOUBT",
        ["pay", "publish"],
    )
    with pytest.raises(UsageError, match="--happened"):
        run.retry(repeat_effects=True)
    assert run.resume().status == "NEEDS_ATTENTION"
    run.reconcile("publish", happened=True)
    assert (run.status, run.trace) == ("SUCCEEDED", ["pay", "publish", "announce"])


def test_an_effect_that_did_not_happen_is_run_again(engine):
    run = engine.run("\npublish: {run: act publish dropped ok, effect: true}").reconcile("publish", False)
    assert (run.status, run.trace) == ("SUCCEEDED", ["publish", "publish"])


def test_a_half_done_effect_is_repeated_only_on_request(engine):
    run = engine.run("\npublish: {run: act publish throttled ok, effect: true}")
    assert (run.status, run.trace) == ("FAILED", ["publish"])
    with pytest.raises(UsageError, match="--repeat-effects"):
        run.retry()
    assert run.retry(repeat_effects=True).status == "SUCCEEDED"
    assert [attempt.key_epoch for attempt in run.attempts("publish")] == [0, 1]


def test_an_effect_that_provably_did_nothing_is_retried(engine):
    assert engine.run("\npublish: {run: act publish busy ok, effect: true}").status == "SUCCEEDED"


def test_an_idempotent_effect_is_retried_with_its_key(engine):
    run = engine.run("\npublish: {run: act publish dropped throttled ok, idempotent: true}")
    assert run.status == "SUCCEEDED"
    assert [attempt.key_epoch for attempt in run.attempts("publish")] == [0, 0, 0]


def test_doubt_outlasts_a_later_clean_failure(engine):
    run = engine.run("\npublish: {run: act publish dropped busy, idempotent: true, retry: {attempts: 2}}")
    assert run.stages["publish"] == "IN_DOUBT"


def test_a_no_from_reconcile_counts_only_after_settle(engine):
    run = engine.run("\npublish: {run: act publish dropped, reconcile: act ask never happened, settle: 3s}")
    assert (run.status, run.trace) == ("SUCCEEDED", ["publish", "ask", "ask"])


def test_a_settled_no_allows_a_retry(engine):
    run = engine.run("\npublish: {run: act publish dropped ok, reconcile: act ask never, settle: 500ms}")
    first, second = run.attempts("publish")
    assert run.status == "SUCCEEDED"
    assert second.started_at - first.finished_at >= 0.5


def test_a_reconcile_that_gives_no_answer_leaves_doubt(engine):
    run = engine.run("\npublish: {run: act publish dropped, reconcile: act ask ok happened, settle: 1ms}")
    assert run.status == "NEEDS_ATTENTION"
    assert (run.resume().status, run.trace) == ("SUCCEEDED", ["publish", "ask", "ask"])


def test_effects_are_compensated_in_reverse_and_past_a_failure(engine):
    run = engine.run("""
        order: {run: act order ok, compensate: act unorder busy ok}
        pay: {run: act pay ok, compensate: act refund broken ok}
        stock: {run: act stock ok, compensate: act restock ok}
        ship: {run: act ship broken ok}
    """)
    assert run.trace[4:] == ["restock", "refund", "unorder", "unorder"]
    assert (run.status, run.stages["pay"]) == ("NEEDS_ATTENTION", "COMPENSATION_FAILED")
    assert (run.resume().status, run.stages["pay"]) == ("FAILED", "COMPENSATED")
    assert (run.retry().status, run.trace[9:]) == ("SUCCEEDED", ["order", "pay", "stock", "ship"])
    assert [attempt.key_epoch for attempt in run.attempts("pay")] == [0, 1]


def test_an_effect_that_fails_its_gate_is_compensated_and_never_repaired(engine):
    run = engine.run("\npay: {run: act pay short ok, gate: {min_chars: 5}, compensate: act refund ok}")
    assert (run.status, run.trace) == ("FAILED", ["pay", "refund"])


def test_doubt_can_be_met_by_compensating(engine):
    run = engine.run("\npay: {run: act pay dropped, compensate: act refund ok, in_doubt: compensate}")
    assert (run.status, run.stages, run.trace) == ("FAILED", {"pay": "COMPENSATED"}, ["pay", "refund"])


@pytest.mark.parametrize(
    ("verdict", "status"), [("approve", "SUCCEEDED"), ("refuse", "REJECTED"), ("ok", "REJECTED")]
)
def test_only_an_approval_publishes(engine, verdict, status):
    run = engine.run(f"""
        review: {{run: act review {verdict}}}
        publish: {{run: act publish ok, approved_by: review}}
    """)
    assert (run.status, "publish" in run.trace) == (status, status == "SUCCEEDED")


@pytest.mark.parametrize(
    ("reviews", "status"), [("refuse refuse approve", "SUCCEEDED"), ("refuse", "REJECTED")]
)
def test_a_refusal_sends_the_work_back(engine, reviews, status):
    run = engine.run(f"""
        plan: {{run: act plan ok}}
        write: {{run: act write ok}}
        review: {{run: act review {reviews}}}
        publish: {{run: act publish ok, approved_by: review, on_reject: {{redo: write, times: 2}}}}
    """)
    assert (run.status, run.trace[:7]) == (status, ["plan", *["write", "review"] * 3])


@pytest.mark.parametrize(
    ("action", "status"), [("approve", "SUCCEEDED"), ("reject", "REJECTED"), ("cancel", "CANCELLED")]
)
def test_a_person_decides(engine, action, status):
    run = engine.run(
        "\npublish: {run: act publish ok, approved_by: human}", when=("publish", "WAITING", action)
    )
    assert (run.status, "publish" in run.trace) == (status, action == "approve")


def test_a_wait_for_a_person_is_on_the_clock(engine):
    run = engine.run("\npublish: {run: act publish ok, approved_by: human}", deadline="4s")
    assert (run.status, run.trace) == ("TIMED_OUT", [])


def test_a_person_can_say_that_a_failed_effect_happened(engine):
    run = engine.run("""
        publish: {run: act publish throttled, effect: true}
        announce: {run: act announce ok}
    """)
    assert (run.reconcile("publish", True).status, run.trace) == ("SUCCEEDED", ["publish", "announce"])


def test_a_half_done_effect_is_compensated_only_if_doubt_is(engine):
    run = engine.run("""
        kept: {run: act kept throttled, compensate: act wrong ok, optional: true}
        pay: {run: act pay throttled, compensate: act refund ok, in_doubt: compensate}
    """)
    assert (run.status, run.trace) == ("FAILED", ["kept", "pay", "refund"])
    assert "kept may be half done" in explain.cause(run.state)
