"""Order, time, retries and gates: the same on every engine."""


def test_stages_run_in_order(engine):
    run = engine.run("""
        a: {run: act a ok}
        b: {run: act b ok}
        c: {run: act c ok}
    """)
    assert (run.status, run.trace) == ("SUCCEEDED", ["a", "b", "c"])


def test_branches_run_side_by_side(engine):
    run = engine.run("""
        a: {run: act a slow}
        b: {run: act b slow, needs: []}
        c: {run: act c ok, needs: [a, b]}
    """)
    [a], [b], [c] = run.attempts("a"), run.attempts("b"), run.attempts("c")
    assert b.started_at < a.finished_at
    assert c.started_at >= max(a.finished_at, b.finished_at)


def test_a_hang_is_stopped_at_its_budget_and_cleanup_runs(engine):
    run = engine.run("""
        planner: {run: act planner hang, budget: 2s}
        writer: {run: act writer ok}
        cleanup: {run: act cleanup ok, always: true}
    """)
    assert run.status == "TIMED_OUT"
    assert run.stages == {"planner": "TIMED_OUT", "writer": "SKIPPED_DEPENDENCY", "cleanup": "SUCCEEDED"}
    assert run.state.stages["planner"].artifact_state == "PARTIAL_UNVERIFIED"


def test_attempts_share_one_budget(engine):
    run = engine.run("\na: {run: act a hang, budget: 2500ms, attempt_timeout: 1500ms}")
    first, second = run.attempts("a")
    assert run.status == "TIMED_OUT"
    assert abs(second.limit_at - first.started_at - 2.5) < 0.001


def test_a_cut_off_attempt_is_retried(engine):
    run = engine.run("\na: {run: act a hang ok, attempt_timeout: 2s}")
    assert [attempt.status for attempt in run.attempts("a")] == ["TIMED_OUT", "SUCCEEDED"]


def test_only_transient_failures_are_retried(engine):
    run = engine.run("""
        flaky: {run: act flaky busy busy dropped ok}
        stuck: {run: act stuck busy, retry: {attempts: 3}, needs: []}
        broken: {run: act broken broken ok, needs: []}
        odd: {run: act odd odd, needs: []}
    """)
    assert [run.trace.count(name) for name in ("flaky", "stuck", "broken", "odd")] == [4, 3, 1, 2]
    assert run.stages == {"flaky": "SUCCEEDED", "stuck": "FAILED", "broken": "FAILED", "odd": "FAILED"}


def test_retries_stop_at_the_runs_quota(engine):
    run = engine.run("\na: {run: act a busy, retry: {attempts: 50, cap: 10ms}}")
    assert (run.status, len(run.trace)) == ("FAILED", 11)


def test_no_backoff_is_slept_after_which_no_attempt_fits(engine):
    run = engine.run("\na: {run: act a busy, budget: 50s, retry: {base: 60s, jitter: false}}")
    assert (run.status, run.stages, run.trace) == ("TIMED_OUT", {"a": "BUDGET_EXHAUSTED"}, ["a"])
    assert run.state.run.finished_at - run.state.run.started_at < 50


def test_a_gate_failure_is_repaired_and_not_retried(engine):
    run = engine.run("""
        mended: {run: act mended short ok, gate: {min_chars: 5, repairs: 1}}
        lost: {run: act lost short ok, gate: {min_chars: 5}}
        after: {run: act after ok}
    """)
    assert run.trace == ["mended", "mended", "lost"]
    assert run.state.stages["lost"].failure.kind == "gate"


def test_an_optional_failure_blocks_nothing(engine):
    run = engine.run("""
        extra: {run: act extra broken, optional: true}
        late: {run: act late ok, optional: true, min_attempt: 119s}
        main: {run: act main ok}
    """)
    assert run.status == "SUCCEEDED"
    assert run.stages == {"extra": "FAILED", "late": "SKIPPED_BUDGET", "main": "SUCCEEDED"}


def test_after_a_failure_only_independent_stages_without_effects_go_on(engine):
    run = engine.run("""
        bad: {run: act bad broken}
        side: {run: act side hang ok, attempt_timeout: 2s, needs: []}
        more: {run: act more ok}
        publish: {run: act publish ok, effect: true}
    """)
    assert run.status == "FAILED"
    assert (run.stages["more"], run.stages["publish"]) == ("SUCCEEDED", "CANCELLED")


def test_reset_runs_before_each_retry_and_its_failure_ends_them(engine):
    run = engine.run("\na: {run: act a busy, reset: act reset ok broken}")
    assert (run.status, run.trace) == ("FAILED", ["a", "reset", "a", "reset"])


def test_cancel_stops_the_run_and_cleans_up(engine):
    stages = """
        a: {run: act a hang}
        b: {run: act b ok}
        cleanup: {run: act cleanup ok, always: true}
    """
    run = engine.run(stages, when=("a", "RUNNING", "cancel"))
    assert run.status == "CANCELLED"
    assert run.stages == {"a": "CANCELLED", "b": "CANCELLED", "cleanup": "SUCCEEDED"}


def test_retry_keeps_finished_stages(engine):
    run = engine.run("""
        a: {run: act a ok}
        b: {run: act b broken ok}
        c: {run: act c ok}
    """)
    first_deadline = run.state.run.deadline_at
    assert (run.retry().status, run.trace) == ("SUCCEEDED", ["a", "b", "b", "c"])
    assert run.state.run.deadline_at > first_deadline
    assert run.retry(from_stage="b").trace[4:] == ["b", "c"]
