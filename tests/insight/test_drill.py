import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from headway import Pipeline, insight
from headway.core import backoff, ledger
from headway.core.coordinator import attempts
from headway.core.graph import Graph
from headway.core.status import ArtifactState
from headway.engines.jobs import JobMaker, StageInputs
from headway.execution.executor import AttemptExecutor
from headway.insight import drills
from headway.insight.drills.stand_ins import Fault
from headway.store import open_store

BLOG = Path(__file__).parents[2] / "examples" / "blog" / "pipeline.yaml"


def failures(pipeline, **options):
    conditions = insight.drill(pipeline, **options).conditions
    return {name: found.evidence for name, found in conditions.items() if found.verdict == "fail"}


@pytest.fixture
def only(monkeypatch):
    """Keeps a test to the faults that it is about."""
    return lambda *faults: monkeypatch.setattr(drills, "Fault", faults)


def dump():
    db = open_store().db
    tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {name: db.execute(f"SELECT * FROM {name}") for (name,) in tables}


def test_the_blog_example_passes_and_its_history_is_untouched(cli, tmp_path):
    cli("run", BLOG, "--input", f"out={tmp_path / 'out'}")
    before = dump()
    found = json.loads(cli("drill", BLOG, "--json").stdout)
    verdicts = {name: condition["verdict"] for name, condition in found["conditions"].items()}
    assert verdicts.pop("amplification_measured") == "unknown"
    assert verdicts.pop("normal_runs_fit") == "unknown"  # One run has no p95.
    assert list(verdicts.values()) == ["pass"] * 5, found
    assert "Gates refused half" in found["conditions"]["no_partial_leak"]["evidence"]
    assert found["trials"] == 25
    assert dump() == before


def test_no_code_of_a_stage_runs_whatever_its_kind(write, tmp_path):
    write("steps.py", "open('ran', 'w')\ndef go(): pass")
    pipeline = write(
        "all.yaml",
        """
        deadline: 1h
        alerts: ["${UNSET_ALERT_URL}"]
        models: [{model: openai/gpt-4o, base_url: "${UNSET_MODEL_URL}"}]
        stages:
          ask: {prompt: Hello, idle_timeout: 1m, min_attempt: 10s}
          each: {for_each: ask.list, strategy: best_effort, call: "steps:go", reset: touch ran}
          maybe: {run: touch ran, optional: true, needs: [ask]}
          post:
            needs: [each, maybe]
            run: touch ran
            approved_by: human
            reconcile: touch ran
            settle: 30s
            compensate: touch ran
          tidy: {run: touch ran, always: true}
        """,
    )
    found = insight.drill(pipeline)
    assert found.passed, found
    assert found.conditions["stops_on_time"].verdict == "pass"
    assert not (tmp_path / "ran").exists()


def test_a_p95_over_the_limit_for_one_input_size(chain, latencies, only):
    only()
    source = latencies([(1, "ok", 100)] * 98 + [(50, "ok", 90_000)] * 2)
    found = failures(chain(1, "1h", "budget: 30s"), latencies=source)
    assert "p95 on inputs up to 90 kB is 50s, and its limit is 30s" in found["normal_runs_fit"]
    assert failures(chain(1, "1h", "budget: {1kB: 5s, else: 1m}"), latencies=source) == {}


@pytest.mark.parametrize(
    ("deadline", "slow", "verdict", "words"),
    [
        ("1h", 100, "fail", "p95 is 1m 40s, and its limit is 10s"),
        ("1m", 100, "pass", "allowed only because"),
        ("1m", (10, "timeout"), "unknown", "too many were cut off"),
        ("1m", (7, "timeout"), "unknown", "too many were cut off"),
    ],
)
def test_a_p95_past_the_attempt_timeout(chain, latencies, only, deadline, slow, verdict, words):
    only()
    drill = insight.drill(
        chain(1, deadline, "attempt_timeout: 10s"), latencies=latencies([4] * 90 + [slow] * 10)
    )
    found = drill.conditions["normal_runs_fit"]
    assert (found.verdict, words in found.evidence) == (verdict, True), found


def test_a_timeout_that_cuts_off_sound_attempts(chain, latencies, only):
    only()
    source = latencies([6, 8, 9.5, (10, "timeout"), (10, "timeout")] * 10)
    assert (
        "p95 is over 10s"
        in failures(chain(1, "5m", "attempt_timeout: 10s"), latencies=source)["normal_runs_fit"]
    )


def test_limits_that_lower_completion(chain, latencies, cli):
    done = cli("drill", chain(1, "1h", "attempt_timeout: 1s"), "--latencies", f"*={latencies([5])}", code=1)
    assert "FAIL     normal_runs_fit\n         0.0% of runs complete, and 100.0% with no" in done.stdout


def test_a_task_cannot_be_stopped_by_force(only):
    only()
    pipeline = Pipeline("p", deadline="1m")

    @pipeline.stage(isolation="task")
    async def fetch():
        pass

    assert list(failures(pipeline)) == ["stops_on_time"]


def test_a_stage_left_less_than_its_usual_time(chain, latencies, only):
    only()
    source = latencies([20])
    found = failures(chain(2, "100s", top="grace: 1s"), latencies=source)
    assert found == {"downstream_reserved": found["downstream_reserved"]}
    assert "After a slow s0, s1 is left 11s, and usually takes 20s" in found["downstream_reserved"]
    assert failures(chain(2, "100s", "reserve: 20s"), latencies=source) == {}
    assert failures(chain(2, "100s", "budget: 40s"), latencies=source) == {}


@pytest.mark.parametrize(
    ("gate", "complaint"),
    [
        ("{min_chars: 3}", "passes its gate"),
        ("{}", "it has no gate"),
        ("{contains: END}", None),
        ("""{run: 'grep -q "$(cat $HEADWAY_IN/mark)" $HEADWAY_ARTIFACT'}""", None),
    ],
)
def test_half_of_a_real_artifact(write, only, gate, complaint):
    only()
    stages = f"""
      mark: {{run: printf END, gate: {{contains: END}}}}
      draft: {{run: echo a long draft END, gate: {gate}}}
      post: {{run: echo done}}"""
    pipeline = write("p.yaml", f"deadline: 1m\nstages:{stages}")
    Pipeline.load(pipeline).run()
    found = insight.drill(pipeline).conditions["no_partial_leak"]
    assert found.verdict == ("fail" if complaint else "pass")
    assert (complaint or "Gates refused half") in found.evidence


def test_calls_in_history_that_pass_the_policy(write, only):
    only()
    usage = """printf '{"calls": 1}\\n{"calls": 11, "repeat": true}\\n' >> $HEADWAY_USAGE"""
    pipeline = write("p.yaml", f"deadline: 1m\nstages:\n  ask:\n    run: |\n      {usage}")
    Pipeline.load(pipeline).run()
    assert "12 calls for a request; 5 are allowed" in failures(pipeline)["amplification_measured"]


def test_an_engine_that_stops_late(chain, only, monkeypatch):
    only(Fault.HANG)
    execute = AttemptExecutor.execute

    def late(self, job):
        job.context.ends_at += 0.9
        return execute(self, job)

    monkeypatch.setattr(AttemptExecutor, "execute", late)
    assert "past its limit and grace" in failures(chain(1, "1h", "budget: 1m"))["stops_on_time"]


def test_an_engine_that_renews_the_budget_for_each_attempt(chain, only, monkeypatch):
    only(Fault.HANG)
    advance = attempts.advance

    def renewing(book, unit):
        unit.deadline_at = min(book.now + ledger.budget_of(book.stage_of(unit), 0), book.run.deadline_at - 1)
        advance(book, unit)

    monkeypatch.setattr(attempts, "advance", renewing)
    assert "of its budget" in failures(chain(1, "1h", "budget: 1m, attempt_timeout: 50s"))["budget_shared"]


def test_an_engine_that_reserves_nothing(chain, only, monkeypatch):
    only(Fault.SLOW)
    reserve = Graph._reserve

    def forgetful(graph, *arguments):
        reserve(graph, *arguments)
        for node in graph.nodes.values():
            node.reserved_downstream = 0.0

    monkeypatch.setattr(Graph, "_reserve", forgetful)
    assert "With a slow reply in s0, s1 was left" in failures(chain(2, "1h"))["downstream_reserved"]


def test_an_engine_that_hands_on_partial_output(chain, only, monkeypatch):
    only(Fault.CUT_OFF)

    def careless(self, stage):
        unit = self._scopes._state.stages[stage]
        return None if unit.artifact_state is ArtifactState.NONE else unit.artifact

    monkeypatch.setattr(StageInputs, "get", careless)
    found = failures(chain(1, "1h", "optional: true, budget: 1m"))
    assert "half of its output reached a later stage" in found["no_partial_leak"]


def test_an_engine_that_retries_past_the_policy(chain, only, monkeypatch):
    only(Fault.RATE_LIMIT)
    may_retry = backoff.may_retry
    monkeypatch.setattr(
        backoff, "may_retry", lambda policy, *rest: may_retry(replace(policy, attempts=4), *rest)
    )
    found = failures(chain(1, "1h", "retry: {attempts: 2}"))
    assert "called 4 times, and its policy allows 2" in found["amplification_measured"]


def test_an_engine_that_mixes_up_runs(chain, only, monkeypatch):
    only(Fault.SLOW, Fault.CUT_OFF)
    make, first = JobMaker.make, {}

    def shared_by_stage(self, *arguments):
        job = make(self, *arguments)
        if job.inputs.all():
            artifacts, given = first.setdefault(job.stage.name, (job.artifacts, job.inputs.all()))
            for artifact in given.values():
                job.artifacts.put(artifacts.read(artifact.body))
            job.inputs.all = lambda: given
        return job

    monkeypatch.setattr(JobMaker, "make", shared_by_stage)
    assert "another run" in failures(chain(2, "1h", "attempt_timeout: 1m"))["runs_isolated"]
