import json
import time

import msgspec
import pytest

from headway import Pipeline, insight
from headway.authoring import load
from headway.core.artifacts import Artifact, Blob
from headway.core.errors import RunFailed, UsageError
from headway.core.failures import Failure, FailureClass, FailureKind
from headway.core.state import Attempt, CallRecord, Run, Unit
from headway.core.status import Role, RunStatus, StageStatus
from headway.core.unit_parts import Approval, ApprovalPart
from headway.store import open_store
from tests.store.rows import save

OK, CUT, FAILED = StageStatus.SUCCEEDED, StageStatus.TIMED_OUT, StageStatus.FAILED
TIMEOUT = Failure(FailureClass.TRANSIENT, FailureKind.TIMEOUT)
PLAN = Artifact(Blob("a" * 64, 10))
NOW = float(int(time.time()))


@pytest.fixture
def journal(write):
    """Writes runs of a known shape: `plan`, then the effect `post`, within 100 s."""
    program = load(
        write(
            "known.yaml",
            """
            deadline: 100s
            stages:
              plan: {run: 'true', budget: 40s}
              post: {run: 'true', approved_by: plan, reconcile: 'true', settle: 5s}
            """,
        )
    )
    store = open_store()
    store.runs.define(program)

    def journal(status, seconds, units, attempts, *, days_ago=0):
        start = NOW - days_ago * 86400
        run = Run(f"run{time.monotonic_ns()}", "known", program.digest, start, start + 100, 1.0, status)
        run.finished_at = None if seconds is None else start + seconds
        for row in (*units, *attempts):
            row.started_at, row.finished_at = start + row.started_at, start + row.finished_at
        for row in units:
            verdicts = (Approval(v.approved, v.by, v.digest, start + v.at) for v in row.approval.verdicts)
            row.approval = ApprovalPart(verdicts=tuple(verdicts))
        with store.db.transaction():
            store.runs.create(run, b"{}")
        save(store, run, units, attempts)

    return journal


def unit(stage, start, end, status=OK, **more):
    return Unit(stage, status=status, started_at=start, finished_at=end, **more)


def attempt(stage, sequence, start, end, status=OK, **more):
    return Attempt(stage, sequence, sequence + 1, start, 0, status=status, finished_at=end, **more)


def approved_post(start, end):
    verdict = Approval(True, "plan", PLAN.fingerprint, start)
    return unit("post", start, end, approval=ApprovalPart(verdicts=(verdict,)))


def post(sequence, start, end, status=OK, **more):
    return attempt("post", sequence, start, end, status, approval=PLAN.fingerprint, **more)


def good_run(journal, seconds, *, size=10, calls=(), **more):
    units = [unit("plan", 0, seconds, input_bytes=size), approved_post(seconds, seconds + 2)]
    attempts = [
        attempt("plan", 0, 0, seconds, artifact=PLAN, calls=calls),
        post(0, seconds, seconds + 2, inputs=(PLAN.fingerprint,)),
    ]
    journal(RunStatus.SUCCEEDED, seconds + 2, units, attempts, **more)


def test_each_sli_matches_its_value_worked_out_by_hand(journal):
    fallback = (
        CallRecord("a/one", status="FAILED"),
        CallRecord("b/two", cost_usd=0.5, repeat=True),
        CallRecord("b/two", cost_usd=0.25),
    )
    good_run(journal, 10, calls=fallback)  # 3 calls for 2 requests
    good_run(journal, 20, size=5_000)
    retried = [
        attempt("plan", 0, 0, 15, CUT, termination_lag=0.25),
        attempt("plan", 1, 16, 30, artifact=PLAN),
        post(0, 30, 32, inputs=(PLAN.fingerprint,)),
    ]
    journal(RunStatus.SUCCEEDED, 32, [unit("plan", 0, 30), approved_post(30, 32)], retried)
    hung = attempt("plan", 0, 0, 41, CUT, termination_lag=1.0)
    journal(RunStatus.TIMED_OUT, 41, [unit("plan", 0, 41, CUT)], [hung])
    journal(RunStatus.MISSED, 0, [], [])
    journal(RunStatus.RUNNING, None, [], [])

    found = insight.report("known")
    assert (found.runs, found.end_to_end_completion_ratio) == (4, 3 / 4)
    assert found.runs_by_status == {"SUCCEEDED": 3, "TIMED_OUT": 1, "MISSED": 1, "INTERRUPTED": 1}
    plan = found.stage_latency_seconds["plan"]
    assert (plan.p50, plan.p95, plan.count, plan.cut_off, plan.at_least) == (20, 41, 4, 1, ["p95", "p99"])
    assert {size: (own.count, own.p50) for size, own in plan.by_input_size.items()} == {
        "up to 1 kB": (3, 30),
        "up to 10 kB": (1, 20),
    }
    assert [sum(part.finished for part in plan.histogram), plan.histogram[-1].cut_off] == [3, 1]
    assert found.stage_timeout_ratio == {"plan": 1 / 4, "post": 0}
    assert found.to_dict()["downstream_budget_preserved_seconds"] == {
        "plan": {"min": 59, "p50": 70},
        "post": {"min": 68, "p50": 78},
    }
    assert found.retry_amplification == (3 + 1 + 2 + 1 + 3) / (2 + 1 + 1 + 1 + 3)
    assert found.to_dict()["termination_lag_seconds"] == {"p50": 0.25, "p99": 1, "max": 1}
    assert (found.partial_artifact_leak_ratio, found.publisher_safety_violation) == (0, 0)
    assert (found.cost_usd.total, found.cost_usd.by_model) == (0.75, {"b/two": 0.75})
    assert dict(found.stages["plan"].completion_by_budget).items() >= {(10, 0.25), (20, 0.5), (30, 0.75)}


def test_a_late_success_is_not_a_completion(journal):
    good_run(journal, 99)
    assert insight.report().end_to_end_completion_ratio == 0


def test_no_data_gives_nulls_and_a_hint(journal, cli):
    good_run(journal, 1)
    found = json.loads(cli("report", "knwon", "--json").stdout)
    ratios = ("end_to_end_completion_ratio", "retry_amplification", "partial_artifact_leak_ratio")
    assert [found[name] for name in (*ratios, "publisher_safety_violation")] == [None] * 4
    assert 'Did you mean "known"?' in found["notes"][0]


def test_since_and_limit_keep_the_newest(journal):
    good_run(journal, 30, days_ago=10)
    good_run(journal, 10)
    yesterday = time.strftime("%Y-%m-%d", time.localtime(NOW - 86400))
    for only in ({"since": "7d"}, {"since": yesterday}, {"limit": 1}):
        assert insight.report(**only).stage_latency_seconds["plan"].p99 == 10
    with pytest.raises(UsageError, match="neither a duration nor a date"):
        insight.report(since="last-week")


def reconcile(sequence, at, happened):
    return attempt("post", sequence, at, at + 1, role=Role.RECONCILE, happened=happened)


@pytest.mark.parametrize(
    ("between", "violations"),
    [
        (list, 1),
        (lambda: [reconcile(1, 4, False)], 1),  # Its settle had not passed.
        (lambda: [reconcile(1, 8, True)], 1),
        (lambda: [reconcile(1, 8, False)], 0),
        (lambda: [attempt("post", 1, 4, 4, role=Role.ANSWER, happened=False)], 0),
    ],
)
def test_a_repeat_in_doubt_is_found(journal, between, violations):
    attempts = [attempt("plan", 0, 0, 1, artifact=PLAN), post(0, 1, 3, CUT, failure=TIMEOUT), post(2, 10, 11)]
    journal(RunStatus.SUCCEEDED, 11, [approved_post(1, 11)], attempts + between())
    assert insight.report().publisher_safety_violation == violations


def test_an_input_that_was_validated_only_later_is_a_leak(journal):
    attempts = [attempt("plan", 0, 0, 5, artifact=PLAN), post(0, 4, 6, inputs=(PLAN.fingerprint,))]
    journal(RunStatus.SUCCEEDED, 6, [approved_post(4, 6)], attempts)
    assert insight.report().partial_artifact_leak_ratio == 1


EVENTFUL = """
deadline: 60s
retry: {base: 1ms}
stages:
  plan: {run: 'test $HEADWAY_ATTEMPT != 1 || { echo half; exit 75; }; echo "plan $HEADWAY_ATTEMPT"'}
  parts: {for_each: [1, 2], run: 'echo "$HEADWAY_ITEM $HEADWAY_ATTEMPT"'}
  review:
    run: |
      test $HEADWAY_ATTEMPT = 1 && echo '{"approved": false}' || echo '{"approved": true}'
  post:
    run: 'test $HEADWAY_ATTEMPT != 1 || exit 75'
    approved_by: review
    on_reject: {redo: plan}
"""


@pytest.fixture
def eventful(write):
    """A real run with a retry, a fan-out and a redo."""
    pipeline = Pipeline.load(write("eventful.yaml", EVENTFUL))
    return pipeline, pipeline.run()


def test_real_reruns_and_redos_are_no_violations(eventful):
    pipeline, run = eventful
    pipeline.retry(run.run_id, from_stage="parts", repeat_effects=True)
    found = insight.report(pipeline)
    assert (found.findings, found.partial_artifact_leak_ratio, found.publisher_safety_violation) == ([], 0, 0)
    assert found.retry_amplification == (3 + 6 + 3 + 3) / 5


@pytest.mark.parametrize(
    ("table", "stage", "old", "new", "sli"),
    [
        ("attempts", "post", '"inputs":["', '"inputs":["0123456789abcdef","', "partial_artifact_leak_ratio"),
        ("attempts", "plan", '"SUCCEEDED"', '"TIMED_OUT"', "partial_artifact_leak_ratio"),
        ("attempts", "post", '"approval":', '"was":', "publisher_safety_violation"),
        ("attempts", "post", '"harmless":true', '"harmless":false', "publisher_safety_violation"),
        ("units", "post", '"approved":true', '"approved":false', "publisher_safety_violation"),
    ],
)
def test_a_doctored_journal_is_caught(eventful, table, stage, old, new, sli):
    db, encode = open_store().db, msgspec.json.encode

    def doctored(row):
        return json.loads(encode(row).decode().replace(old, new)) if row["path"] == stage else row

    for id, body in db.execute("SELECT id, body FROM journal_entries WHERE complete = 1"):
        entry = dict(zip(("units", "attempts"), json.loads(body), strict=True))
        entry[table] = list(map(doctored, entry[table]))
        db.execute("UPDATE journal_entries SET body = ? WHERE id = ?", (json.dumps(list(entry.values())), id))
    found = insight.report()
    assert getattr(found, sli) > 0
    assert {(finding.sli, finding.run_id) for finding in found.findings} == {(sli, eventful[1].run_id)}


def test_several_pipelines_keep_their_stages_apart(journal, write, cli):
    good_run(journal, 1)
    other = write("other.yaml", "deadline: 9s\nstages: {plan: {run: exit 64}}")
    with pytest.raises(RunFailed):
        Pipeline.load(other).run()
    assert list(insight.report().stage_timeout_ratio) == ["known/plan", "known/post", "other/plan"]
    assert cli("report", other).stdout.startswith("other: 1 FAILED")
