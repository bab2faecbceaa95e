"""Batches: the example, results as a table, retries, and what the terminal shows."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from headway.cli import tallies
from headway.core.state import Unit
from headway.core.status import StageStatus
from tests.cli.shell import ask, headway, on_terminal, pipeline, read_until, start, visible

EXAMPLE = Path(__file__).parents[2] / "examples/tickets"


def rows(stage):
    return [
        json.loads(line)
        for line in headway("artifact", "last", stage, "--format", "jsonl").stdout.splitlines()
    ]


def table(stage):
    printed = headway("artifact", "last", stage, "--format", "csv", text=False).stdout
    return list(csv.DictReader(io.StringIO(printed.decode("utf-8-sig"), newline="")))


def test_the_example_answers_each_ticket_and_makes_up_for_the_one_that_failed():
    shutil.copytree(EXAMPLE, "tickets")
    ledger = Path("ledger").absolute()
    ran = headway("run", "tickets/pipeline.yaml", "--input", f"ledger={ledger}")
    assert "--failed-items" in ran.stderr
    assert "tickets/0/" not in ran.stderr
    assert [(row["item.name"], row["status"]) for row in table("tickets")][2:] == [
        ("민지", "SUCCEEDED"),
        ("Dev", "SUCCEEDED"),
        ("Eva", "FAILED"),
    ]
    assert "no order A-999" in rows("tickets")[4]["error"]
    assert re.search(r"tickets/refund .* 2 succeeded, 1 failed, 2 skipped\n", headway("show", "last").stdout)

    paid = {entry: entry.stat().st_mtime_ns for entry in ledger.iterdir()}
    with Path("tickets/orders.csv").open("a") as orders:
        orders.write("A-999,7.00\n")
    headway("retry", "last", "--failed-items")
    assert rows("tickets")[4]["output"] == "Dear Eva: We are sorry. We have refunded $7.00."
    assert sorted(entry.read_text() for entry in ledger.iterdir()) == [
        "A-100 19.90\n",
        "A-102 42.50\n",
        "A-999 7.00\n",
    ]
    assert all(entry.stat().st_mtime_ns == at for entry, at in paid.items())
    assert [
        len(item["stages"]["classify"]["attempts"])
        for item in ask("show", "last")["stages"]["tickets"]["items"]
    ] == [1] * 5
    assert "no failed items" in headway("retry", "last", "--failed-items", code=2).stderr


def test_after_a_cap_only_the_missing_work_is_paid_for():
    stages = """
        rows:
          for_each: [0, 1, 2, 3]
          strategy: best_effort
          concurrency: 1
          stages:
            a: {run: &paid 'echo $HEADWAY_STAGE >> paid; echo "{\\"cost_usd\\": 1}" >> $HEADWAY_USAGE'}
            b: {run: *paid}
    """
    headway("run", pipeline(stages, top="deadline: 90s\nspend: {run: 3}"))
    assert [row["kind"] for row in rows("rows")] == [None, "spend", "spend", "spend"]
    pipeline(stages, top="deadline: 90s\nspend: {run: 20}")
    headway("retry", "last", "--failed-items")
    assert Path("paid").read_text().split() == [f"rows/{row}/{stage}" for row in range(4) for stage in "ab"]


def test_a_run_that_failed_lists_every_item_and_is_safe_in_a_spreadsheet():
    texts = ["=1+1", " @SUM(A1)", "-5", "a;=b\r\nc", "stop", "late"]
    Path("rows.jsonl").write_text("\n".join(json.dumps({"=key": text, "n": [1]}) for text in texts))
    stages = """
        say:
          for_each: {file: rows.jsonl}
          concurrency: 1
          run: '[ $HEADWAY_INDEX != 4 ] || exit 64; echo +cmd'
    """
    headway("run", pipeline(stages), code=1)
    cells = table("say")
    assert [row["item.=key"] for row in cells] == ["'=1+1", "' @SUM(A1)", "-5", "a;=b\r\nc", "stop", "late"]
    assert [row["status"] for row in cells[3:]] == ["SUCCEEDED", "FAILED", "PENDING"]
    assert (cells[0]["output"], cells[0]["item.n"], cells[4]["kind"]) == ("'+cmd\n", "[1]", "invalid_request")
    assert [row["item"]["=key"] for row in rows("say")] == texts


@pytest.mark.parametrize(
    ("ending", "status", "code"), [("kill -9 $$", "IN_DOUBT", 4), ("exit 64", "FAILED", 1)]
)
def test_the_stage_that_stopped_a_batch_is_not_shown_as_succeeded(ending, status, code):
    stages = f"""
        rows:
          for_each: [0, 1, 2]
          concurrency: 1
          stages:
            plan: {{run: date}}
            pay: {{run: '[ $HEADWAY_INDEX != 2 ] || {ending}', effect: true}}
    """
    headway("run", pipeline(stages), code=code)
    assert re.search(rf"rows/plan +SUCCEEDED .*\nrows/pay +{status} ", headway("show", "last").stdout)


def test_the_input_file_of_each_command_holds_its_own_rows_values():
    Path("used.yaml").write_text("deadline: 30s\ninputs: [n, ok]\nstages: {say: {run: cat $HEADWAY_INPUT}}")
    stages = """
        check: {run: echo yes}
        rows: {for_each: [1, 2, 3], concurrency: 1, uses: used.yaml, with: {n: item, ok: check == "yes"}}
        after: {run: cat $HEADWAY_INPUT}
    """
    ran = headway("run", pipeline(stages, top="deadline: 90s\ninputs: {n: 0}"))
    assert json.loads(ran.stdout) == {"n": 0}
    assert [json.loads(row["output"]) for row in rows("rows")] == [{"n": n, "ok": True} for n in (1, 2, 3)]


def test_a_stage_with_no_items_has_no_rows():
    headway("run", pipeline("many: {for_each: [1], run: date}\none: {run: date}"))
    assert "These have: many." in headway("artifact", "last", "--format", "csv", code=2).stderr


def test_the_terminal_shows_nested_progress():
    file = pipeline("""
        polish:
          until: previous is not none
          rounds: 3
          stages: {draft: {run: date}}
        rows:
          for_each: [1, 2, 3]
          stages: {odd: {run: date, when: item is odd}}
    """)
    frame = visible(on_terminal("run", file)).rpartition("✓ job")[2]
    assert re.search(r"✓ polish .* round 2 of 3\n✓   draft .*\n✓ rows +█+ .* 3/3 items\n", frame)
    assert re.search(r"✓   odd +2 succeeded, 1 skipped\n", frame)
    assert "polish/2/draft" in headway("show", "last").stdout


def test_the_time_left_goes_by_the_pace_of_this_runner(monkeypatch):
    tally, now = tallies.Tally(), 0.0
    monkeypatch.setattr(tallies.time, "monotonic", lambda: now)
    for index in range(60):
        if index == 50:
            tally.start_clock()
        tally.count(Unit(f"rows/{index}", StageStatus.SUCCEEDED))
    now = 5.0
    assert tally.seconds_left(100) == pytest.approx(20)


def test_check_shares_a_groups_time_out_among_its_stages():
    stages = """
        first: {run: date, budget: 10s}
        group:
          budget: 30s
          stages: {a: {run: date}, b: {run: date, reserve: 9s}}
        last: {run: date}
    """
    plan = ask("check", pipeline(stages, top="deadline: 100s\ngrace: 1s"))["stages"]
    figures = {
        each["name"]: [each[f"{key}_seconds"] for key in ("starts_by", "ends_by", "at_most")] for each in plan
    }
    assert figures == {
        "first": [0, 10, 10],
        "group": [11, 41, 30],
        "group/a": [11, 31, 20],
        "group/b": [32, 41, 30],
        "last": [42, 99, 99],
    }


def test_each_row_that_waits_is_shown_its_own_commands():
    file = pipeline("rows: {for_each: [1, 2], stages: {send: {run: date, approved_by: human}}}")
    with start("run", file) as running:
        for _ in range(2):
            path = read_until(running.stderr, "is waiting").split()[0]
            approve, reject = (next(running.stderr).split()[1:] for _ in range(2))
            assert approve[2] == reject[2] == path
            headway(*approve)
        running.communicate()
    assert running.returncode == 0


def test_a_stage_inside_a_batch_is_listed_for_every_row():
    Path("inner.yaml").write_text("""
deadline: 1m
stages:
  rows:
    for_each: [1, 2, 3]
    strategy: best_effort
    when: item != 3
    stages:
      first: {run: 'test $HEADWAY_ITEM = 1 && printf one', retry: {attempts: 1}}
      loop:
        until: previous is not none
        rounds: 2
        stages:
          draft: {run: 'test -e $HEADWAY_IN/previous && printf again || printf once'}
      each: {for_each: [a], stages: {deep: {run: printf deep}}}
""")
    headway("run", "inner.yaml")
    assert [(row["item"], row["status"], row["output"]) for row in table("rows/first")] == [
        ("1", "SUCCEEDED", "one"),
        ("2", "FAILED", ""),
        ("3", "SKIPPED_CONDITION", ""),
    ]
    assert [(row["status"], row["output"]) for row in rows("rows/loop/draft")] == [
        ("SUCCEEDED", "again"),
        ("SKIPPED_DEPENDENCY", None),
        ("SKIPPED_CONDITION", None),
    ]
    assert [row["output"] for row in rows("rows/0/each/deep")] == ["deep"]
    refused = headway("artifact", "last", "rows/each/deep", "--format", "csv", code=2)
    assert "rows/ITEM/each/ITEM/deep" in refused.stderr
