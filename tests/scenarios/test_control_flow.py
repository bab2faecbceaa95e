"""`when`, groups, `uses` and `until`, alone and together: the same on every engine."""

import pytest

from headway import UsageError

OK, SKIPPED = "SUCCEEDED", "SKIPPED_CONDITION"


def test_a_false_condition_skips_its_stage_and_blocks_nothing(engine):
    run = engine.run("""
        check: {run: act check refuse}
        send: {run: act send ok, when: check.approved}
        mend: {run: act mend ok, when: not check.approved}
        last: {run: act last ok, needs: [send, mend]}
    """)
    assert (run.status, run.trace, run.stages["send"]) == (OK, ["check", "mend", "last"], SKIPPED)


@pytest.mark.parametrize("condition", ["check.aproved", "check"])
def test_a_condition_that_fails_or_is_no_boolean_fails_its_stage(engine, condition):
    run = engine.run(f"\ncheck: {{run: act check approve}}\nsend: {{run: act send ok, when: {condition}}}")
    assert (run.status, run.stages["send"], run.trace) == ("FAILED", "FAILED", ["check"])


def test_a_skipped_reviewer_approves_nothing(engine):
    run = engine.run("""
        review: {run: act review approve, when: 1 > 2}
        send: {run: act send ok, approved_by: review}
    """)
    assert (run.status, run.trace) == ("REJECTED", [])


def test_a_condition_on_the_item_filters_a_fan_out(engine):
    run = engine.run("\nf: {run: act f ok, for_each: [a, b, c], when: item != 'b', concurrency: 1}")
    assert (run.status, run.trace, run.items("f")) == (OK, ["f0", "f2"], [OK, SKIPPED, OK])


def test_each_row_goes_at_its_own_pace_and_a_slow_one_leaves_later_stages_their_time(engine):
    run = engine.run(
        """
        rows:
          for_each: [x, y]
          strategy: best_effort
          budget: 7s
          stages:
            a: {run: act a hang/ok}
            b: {run: act b ok, reserve: 1s}
        after: {run: act after ok}
        """
    )
    assert (run.status, run.items("rows")) == (OK, ["TIMED_OUT", OK])
    [slow], [quick], rows = run.attempts("rows/0/a"), run.attempts("rows/1/b"), run.state.stages["rows"]
    assert quick.finished_at < slow.finished_at
    assert rows.deadline_at - slow.limit_at == pytest.approx(1 + 2)


def test_a_failure_in_a_group_fails_the_run_and_one_saga_undoes_all_newest_first(engine):
    run = engine.run("""
        book: {run: act book ok, compensate: act unbook ok}
        g:
          stages:
            pay: {run: act pay ok, compensate: act refund ok}
            ship: {run: act ship broken}
            tidy: {run: act tidy ok, always: true}
        after: {run: act after ok}
    """)
    assert (run.status, run.trace) == ("FAILED", ["book", "pay", "ship", "tidy", "refund", "unbook"])
    assert run.statuses("g", "g/pay", "after") == ["FAILED", "COMPENSATED", "SKIPPED_DEPENDENCY"]


def test_an_optional_group_that_fails_is_undone_and_the_run_goes_on(engine):
    run = engine.run("""
        g:
          optional: true
          stages:
            pay: {run: act pay ok, compensate: act refund ok}
            ship: {run: act ship broken}
        after: {run: act after ok}
    """)
    assert (run.status, run.trace) == (OK, ["pay", "ship", "after", "refund"])


def test_only_a_failed_row_is_undone_and_only_it_is_retried(engine):
    run = engine.run("""
        rows:
          for_each: [x, y]
          strategy: best_effort
          concurrency: 1
          stages:
            read: {run: act read ok}
            pay: {run: act pay ok, compensate: act refund ok}
            ship: {run: act ship ok/broken ok}
        sum: {run: act sum ok}
    """)
    assert (run.status, run.trace[6:]) == (OK, ["sum", "refund1"])
    assert (run.retry(failed_items=True).status, run.trace[8:]) == (OK, ["pay1", "ship1", "sum"])
    assert [attempt.key_epoch for attempt in run.attempts("rows/1/pay")] == [0, 1]
    with pytest.raises(UsageError, match="no failed items"):
        run.retry(failed_items=True)


def test_retry_from_an_inner_stage_redoes_it_in_every_row_or_in_one(engine):
    run = engine.run("""
        rows:
          for_each: [x, y]
          concurrency: 1
          stages:
            a: {run: act a ok}
            b: {run: act b ok, effect: true}
            c: {run: act c ok}
        sum: {run: act sum ok}
    """)
    assert (run.retry(from_stage="rows/c").status, run.trace[7:]) == (OK, ["c0", "c1", "sum"])
    assert (run.retry(from_stage="rows/1/c").status, run.trace[10:]) == (OK, ["c1", "sum"])
    with pytest.raises(UsageError, match="rows/0/b has already happened"):
        run.retry(from_stage="rows/a")
    with pytest.raises(UsageError, match='has no "rows/2/c"'):
        run.retry(from_stage="rows/2/c")


def test_doubt_in_a_row_holds_the_batch_until_it_is_answered_by_its_path(engine):
    run = engine.run("""
        rows:
          for_each: [x, y, z]
          concurrency: 1
          stages:
            pay: {run: act pay ok/dropped/ok, effect: true}
            tell: {run: act tell ok}
    """)
    assert (run.status, run.items("rows")) == ("NEEDS_ATTENTION", [OK, "IN_DOUBT"])
    with pytest.raises(UsageError, match="Name it: rows/1/pay"):
        run.reconcile("rows", True)
    assert (run.reconcile("rows/1/pay", True).status, run.trace[3:]) == (OK, ["tell1", "pay2", "tell2"])


@pytest.mark.parametrize(
    ("work", "path", "trace"),
    [
        (
            "run: act pay dropped+approve, until: '\"true\" in pay | string | lower', rounds: 2",
            "pay/1",
            ["pay", "tidy"],
        ),
        ("run: act pay dropped/ok, for_each: [x, y], concurrency: 1", "pay/0", ["pay1", "tidy"]),
        ("run: act pay ok/dropped, for_each: [x, y], concurrency: 1", "pay/1", []),
    ],
    ids=["round", "item", "nothing"],
)
def test_cleanup_runs_again_after_the_work_that_an_answer_lets_go_on(engine, work, path, trace):
    run = engine.run(f"\npay: {{{work}, effect: true}}\ntidy: {{run: act tidy ok, always: true}}")
    before = len(run.trace)
    assert (run.status, run.trace[-1]) == ("NEEDS_ATTENTION", "tidy")
    assert (run.reconcile(path, True).status, run.trace[before:]) == (OK, trace)


@pytest.mark.parametrize(
    ("verdict", "status", "trace"), [("approve", OK, ["send"]), ("reject", "REJECTED", [])]
)
def test_a_person_decides_on_an_effect_in_a_group(engine, verdict, status, trace):
    stages = "\ng: {stages: {send: {run: act send ok, approved_by: human}}}"
    run = engine.run(stages, when=("g/send", "WAITING", verdict))
    assert (run.status, run.trace) == (status, trace)


def test_a_reviewer_sends_work_back_within_its_own_row(engine):
    run = engine.run("""
        rows:
          for_each: [x, y]
          concurrency: 1
          stages:
            draft: {run: act draft ok}
            review: {run: act review approve/refuse approve}
            send: {run: act send ok, approved_by: review, on_reject: {redo: draft}}
    """)
    assert (run.status, run.trace[3:]) == (OK, ["draft1", "review1", "draft1", "review1", "send1"])


def test_a_cancel_reaches_into_groups_and_their_cleanup_still_runs(engine):
    stages = """
        g:
          stages:
            h: {stages: {work: {run: act work hang}}}
            tidy: {run: act tidy ok, always: true}
        after: {run: act after ok}
    """
    run = engine.run(stages, when=("g/h/work", "RUNNING", "cancel"))
    assert (run.status, run.trace) == ("CANCELLED", ["work", "tidy"])
    assert run.statuses("g", "g/h", "g/h/work", "after") == ["CANCELLED"] * 4


def test_a_loop_ends_when_its_condition_holds(engine):
    run = engine.run("\npoll: {run: act poll refuse+refuse+approve, until: poll.approved, rounds: 5}")
    assert (run.status, run.items("poll")) == (OK, [OK] * 3)


def test_a_loop_that_reaches_its_limit_fails_and_its_rounds_are_undone(engine):
    run = engine.run("\nask: {run: act ask refuse, until: ask.approved, rounds: 2, compensate: act undo ok}")
    assert (run.status, run.trace) == ("FAILED", ["ask", "ask", "undo", "undo"])
    assert "still false after 2 rounds" in run.state.stages["ask"].failure.message


def test_a_retry_goes_on_from_the_round_that_failed(engine):
    run = engine.run("""
        edit:
          until: review.approved
          rounds: 3
          stages:
            draft: {run: act draft ok}
            review: {run: act review refuse+broken refuse+approve}
    """)
    assert (run.status, run.statuses("edit/1", "edit/2")) == ("FAILED", [OK, "FAILED"])
    assert (run.retry().status, run.trace[4:]) == (OK, ["review"])


def test_a_loop_never_eats_the_reserve_of_a_later_stage(engine):
    stages = """
        poll: {run: act poll refuse+hang, until: poll.approved, rounds: 2, optional: true}
        report: {run: act report ok, reserve: 10s}
    """
    run = engine.run(stages, deadline="17s")
    assert (run.status, run.stages["poll"]) == (OK, "TIMED_OUT")
    assert run.attempts("report")[0].remaining_global > 10


def test_rows_branch_into_another_pipeline_and_then_loop(engine):
    engine.add("refund.yaml", "deadline: 1m\ninputs: {order: }", "\npay: {run: act pay ok, effect: true}")
    run = engine.run("""
        tickets:
          for_each: [7, 8]
          concurrency: 1
          stages:
            classify: {run: act classify refuse/approve}
            refund: {when: classify.approved, uses: refund.yaml, with: {order: item}}
            reply:
              until: review.approved
              rounds: 3
              stages:
                draft: {run: act draft ok}
                review: {run: act review refuse+approve/approve}
              output: draft
    """)
    first, second = ["classify0", *["draft0", "review0"] * 2], ["classify1", "pay", "draft1", "review1"]
    assert (run.status, run.trace) == (OK, first + second)
    assert run.statuses("tickets/0/refund", "tickets/1/refund/pay") == [SKIPPED, OK]
    refund = run.state.unit("tickets/1/refund")
    assert refund.deadline_at - refund.started_at == pytest.approx(60)
    assert run.state.unit("tickets/0").artifact == run.state.unit("tickets/0/reply/2/draft").artifact
