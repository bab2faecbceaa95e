"""`for_each` and its strategies: the same on every engine."""

from itertools import pairwise

import pytest

from tests.scenarios.conftest import ON_SERVERS


def test_items_keep_to_their_concurrency_and_retry_alone(engine):
    run = engine.run("\nf: {run: act f ok/busy/ok/ok ok, for_each: [a, b, c, d], concurrency: 1}")
    assert (run.status, run.trace) == ("SUCCEEDED", ["f0", "f1", "f1", "f2", "f3"])


def test_items_keep_to_their_rate(engine):
    run = engine.run("\nf: {run: act f busy/ok/ok ok, for_each: [a, b, c], rate: 5/s}")
    starts = sorted(attempt.started_at for item in range(3) for attempt in run.attempts("f", item))
    assert len(starts) == 4
    assert all(later - earlier > 0.199 for earlier, later in pairwise(starts))


def test_fail_fast_stops_the_rest(engine):
    run = engine.run("\nf: {run: act f hang/broken/ok, for_each: [a, b, c], concurrency: 2}")
    assert (run.status, run.items("f")) == ("FAILED", ["CANCELLED", "FAILED"])


def test_best_effort_keeps_what_it_has_when_time_runs_out(engine):
    run = engine.run(
        "\nf: {run: act f ok/broken/hang, for_each: [a, b, c], strategy: best_effort, budget: 3s}"
    )
    assert (run.status, run.items("f")) == ("SUCCEEDED", ["SUCCEEDED", "FAILED", "TIMED_OUT"])


def test_a_quorum_does_not_wait_for_hung_items(engine):
    run = engine.run("\nf: {run: act f ok/hang/ok, for_each: [a, b, c], strategy: quorum, quorum: 2}")
    assert (run.status, run.items("f")) == ("SUCCEEDED", ["SUCCEEDED", "CANCELLED", "SUCCEEDED"])


def test_a_quorum_gives_up_once_it_is_out_of_reach(engine):
    run = engine.run("\nf: {run: act f broken/hang/broken, for_each: [a, b, c], strategy: quorum, quorum: 2}")
    assert (run.status, run.items("f")) == ("FAILED", ["FAILED", "CANCELLED", "FAILED"])


def test_a_strategy_never_cuts_an_effect_short_and_items_are_compensated(engine):
    run = engine.run("""
        f: {run: act f slow/busy, for_each: [a, b], compensate: act undo ok, retry: {attempts: 1}}
    """)
    assert (run.status, run.items("f"), run.trace[2:]) == ("FAILED", ["COMPENSATED", "FAILED"], ["undo0"])


def test_doubt_is_per_item(engine):
    run = engine.run("\nf: {run: act f ok/dropped/ok, for_each: [a, b, c], concurrency: 1, effect: true}")
    assert (run.status, run.items("f")) == ("NEEDS_ATTENTION", ["SUCCEEDED", "IN_DOUBT"])
    assert (run.reconcile("f", True, item=1).status, run.trace) == ("SUCCEEDED", ["f0", "f1", "f2"])


def test_retry_keeps_finished_items(engine):
    run = engine.run("\nf: {run: act f ok/broken/ok ok, for_each: [a, b, c], concurrency: 1}").retry()
    assert (run.status, run.trace) == ("SUCCEEDED", ["f0", "f1", "f1", "f2"])


def test_an_empty_list_succeeds(engine):
    assert engine.run("\nf: {run: act f broken, for_each: []}").status == "SUCCEEDED"


@pytest.mark.parametrize("engine", ["local", *ON_SERVERS], indirect=True)
@pytest.mark.parametrize("padding", [1, 90_000])
def test_rows_are_read_from_the_runs_copy_of_a_file(engine, padding):
    file = engine.folder / "rows.csv"
    file.write_text("id,text\n" + "".join(f"{row:02},{'x' * padding}\n" for row in range(13)))
    run = engine.run("""
        f:
          for_each: {file: rows.csv}
          strategy: best_effort
          concurrency: 1
          run: '[ -e rows.csv -a $HEADWAY_INDEX = 11 ] && exit 64; echo ${HEADWAY_ITEM:7:2} >> trace'
    """)
    file.unlink()
    assert run.retry(failed_items=True).trace == [f"{row:02}" for row in (*range(11), 12, 11)]
