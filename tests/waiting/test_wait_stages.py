"""`wait_for` stages, and approvals, in runs that have no owner while they wait."""

import json
import signal

import psutil
import pytest

import headway
from headway.store import open_store
from tests.cli.shell import on_terminal, visible
from tests.cluster.servers import until
from tests.waiting.conftest import everywhere, on_both_stores
from tests.waiting.test_background import python

EDIT = """
draft: {run: stage draft}
edit: {wait_for: "What should change?", budget: 20s, %s}
final: {run: 'cat $HEADWAY_IN/edit'}
"""
SCHEMA = "gate: {schema: {type: object, required: [tone]}}"


def left_waiting(site, run="last"):
    record = site.reaches("WAITING", run)
    if site.engine != "temporal":
        until(lambda: not open_store().owners.is_owned(record.state.run))
    return site.record(record.run_id)


def processes_in(site):
    found = psutil.process_iter(["cwd", "status"])
    return [
        p for p in found if p.info["cwd"] == str(site.folder) and p.info["status"] != psutil.STATUS_ZOMBIE
    ]


@everywhere
def test_a_bad_answer_is_refused_a_good_one_is_the_artifact_and_a_second_is_refused(site):
    site.pipeline(EDIT % SCHEMA)
    job = site.load()
    run = job.start()
    [wait] = left_waiting(site).waits
    assert (wait.name, wait.question, wait.schema["required"]) == ("edit", "What should change?", ["tone"])
    for bad in ({"length": 1}, "{broken", "plain text", None):
        with pytest.raises(headway.UsageError, match="the wait goes on"):
            job.answer(run, "edit", bad)
    with pytest.raises(headway.UsageError, match='Did you mean "edit"'):
        job.answer(run, "edti", {"tone": "dry"})
    job.answer(run, "edit", {"tone": "dry"}, by="ann")
    with pytest.raises(headway.UsageError, match=r"already answered by ann|has ended"):
        job.answer(run, "edit", {"tone": "warm"})
    record = job.wait(run)
    assert record.stages["edit"].output == json.loads(record.output) == {"tone": "dry"}
    assert site.labels == ["draft"]


@on_both_stores
def test_a_detached_run_waits_with_no_process_and_the_command_line_carries_it_on(site):
    site.pipeline(EDIT % "gate: {run: 'grep -q Sun $HEADWAY_ARTIFACT || { echo Name the Sun.; exit 1; }'}")
    run = site.headway("run", "pipeline.yaml", "--detach").printed.strip()
    left_waiting(site)
    until(lambda: not processes_in(site))
    assert "What should change?" in site.headway("runs", "--status", "waiting").printed
    assert "Name the Sun." in site.headway("answer", run, "edit", "The Moon", code=2).said
    shown = site.headway("show", run).printed
    assert f"headway answer {run} edit --asking 1 VALUE" in shown and "Name the Sun." in shown
    site.write("The Sun\n", "answer.txt")
    site.headway("answer", run, "edit", "--file", "answer.txt", "--asking", "1")
    assert site.reaches("SUCCEEDED").output == "The Sun\n"


def test_a_foreground_run_says_what_is_asked_and_goes_on_itself(site):
    site.pipeline(EDIT % "")
    runner = site.start("run", "pipeline.yaml", "--quiet")
    until(lambda: "headway answer" in runner.said)
    assert "What should change?" in runner.said
    site.headway("answer", "last", "edit", "less")
    assert runner.wait().printed == "less"


def test_the_live_view_shows_the_question(site):
    site.pipeline(EDIT % "wait_limit: 1s")
    shown = visible(on_terminal("run", str(site.folder / "pipeline.yaml")))
    assert "What should change?" in shown and "Nobody answered in time." in shown


@everywhere
def test_an_early_answer_is_checked_and_kept(site):
    site.pipeline((EDIT % SCHEMA).replace("stage draft", "stage draft go"))
    job = site.load()
    run = job.start()
    with pytest.raises(headway.UsageError, match="tone"):
        job.answer(run, "edit", {})
    job.answer(run, "edit", '{"tone": "dry"}')
    with pytest.raises(headway.UsageError, match="already answered"):
        job.answer(run, "edit", {"tone": "warm"})
    site.touch("go")
    assert job.wait(run).stages["edit"].output == {"tone": "dry"}


def test_a_limit_holds_while_no_process_is_alive(site):
    site.pipeline(EDIT % "wait_limit: 200ms")
    site.headway("run", "pipeline.yaml", "--detach")
    site.reaches("INTERRUPTED")
    assert "too late" in site.headway("answer", "last", "edit", "less", code=2).said
    assert site.reaches("TIMED_OUT").stages["edit"].status == "TIMED_OUT"


@everywhere
def test_the_program_that_started_a_run_times_its_approval_out(site):
    site.pipeline("pay: {run: stage pay, approved_by: human, wait_limit: 200ms}")
    site.load().start()
    assert "Nobody approved it in time." in site.reaches("TIMED_OUT").error


@on_both_stores
def test_an_approval_stays_waiting_after_a_kill_and_a_script_that_approves_and_exits_finishes_it(site):
    site.pipeline("pay: {run: stage pay, approved_by: human}\nship: {run: stage ship, effect: true}")
    runner = site.start("run", "pipeline.yaml")
    site.reaches("WAITING")
    runner.send(signal.SIGKILL)
    assert left_waiting(site).status == "WAITING"
    assert python(site, "job.approve('last')").wait() == 0
    site.reaches("SUCCEEDED")
    assert site.labels == ["pay", "ship"]


def test_the_command_line_leaves_an_answered_run_to_a_live_program(site):
    site.pipeline("edit: {wait_for: Which}\nfinal: {run: stage final}")
    site.load().start()
    left_waiting(site)
    site.headway("answer", "last", "edit", "less")
    assert site.reaches("SUCCEEDED").output.strip() == "test"


@pytest.mark.parametrize(
    ("overlap", "first", "second"),
    [("forbid", "WAITING", "SKIPPED_OVERLAP"), ("replace", "CANCELLED", "WAITING")],
)
def test_a_waiting_run_overlaps(site, overlap, first, second):
    site.pipeline(EDIT % "", f"deadline: 1h\noverlap: {overlap}")
    job = site.load()
    run = left_waiting(site, job.start().run_id)
    site.reaches(second, job.start().run_id)
    assert job.record(run).status == first


def test_cancelling_a_waiting_run_compensates_it(site):
    site.pipeline("pay: {run: stage pay, compensate: stage undo}\nedit: {wait_for: Which}")
    site.headway("run", "pipeline.yaml", "--detach")
    left_waiting(site)
    site.headway("cancel", "last")
    assert (site.record().status, site.labels) == ("CANCELLED", ["pay", "undo"])


def test_each_item_asks_and_is_answered_by_its_path(site):
    site.pipeline(f"edit: {{wait_for: Which, for_each: {list(range(10))}}}")
    job = site.load()
    run = job.start()
    paths = [wait.path for wait in left_waiting(site).waits]
    assert paths == [f"edit/{index}" for index in range(10)]
    with pytest.raises(headway.UsageError, match="Several waits"):
        job.answer(run, "edit", "x")
    for path in reversed(paths):
        job.answer(run, path, path)
    assert [result["output"] for result in job.wait(run).output["results"]] == paths


def test_a_redo_asks_again_and_refuses_an_answer_to_the_first_asking(site):
    site.pipeline(
        "edit: {wait_for: Which}\n"
        "pay: {run: 'cat $HEADWAY_IN/edit', approved_by: human, on_reject: {redo: edit}}"
    )
    job = site.load()
    run = job.start()
    job.answer(run, "edit", "one")
    until(lambda: job.record(run).stages["pay"].status == "WAITING")
    job.reject(run)
    with pytest.raises(headway.UsageError, match="already answered"):
        job.answer(run, "edit", "one again", asking=1)
    job.answer(run, "edit", "two", asking=2)
    until(lambda: job.record(run).stages["pay"].status == "WAITING")
    job.approve(run)
    assert job.wait(run).output == "two"


@everywhere
def test_a_question_names_its_row_and_earlier_stages_and_hides_secrets(site, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-a-long-and-secret-key")
    site.pipeline(
        "key: {run: 'printf %s sk-a-long-and-secret-key'}\n"
        "rows:\n"
        "  for_each: [{order: A}, {order: '{{ B }}'}]\n"
        "  stages:\n"
        "    look-up: {run: 'printf $((HEADWAY_INDEX + 5))'}\n"
        "    ask: {wait_for: 'Row {{ index }}: pay {{ look_up }} for {{ item.order }}? {{ key }}'}"
    )
    job = site.load()
    run = job.start()
    until(lambda: len(site.record(run.run_id).waits) == 2)
    waits = sorted(left_waiting(site).waits, key=lambda wait: wait.path)
    assert [wait.question.split("?")[0] for wait in waits] == [
        "Row 0: pay 5 for A",
        "Row 1: pay 6 for {{ B }}",
    ]
    assert "secret-key" not in site.record(run.run_id).stage("rows/0/ask").row.wait.question
    for wait in waits:
        job.answer(run, wait.path, wait.path)
    assert [each["output"] for each in job.wait(run).output["results"]] == ["rows/0/ask", "rows/1/ask"]
