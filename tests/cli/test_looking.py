import re
import subprocess
from pathlib import Path

import pytest

from tests.cli.shell import HEADWAY, ask, headway, pipeline, read_until, start

SECOND_TRY = "only: {run: 'n=$HEADWAY_ATTEMPT; echo out $n; echo log $n >&2; [ $n = 2 ] || exit 75'}"


def test_runs_are_listed_newest_first_and_filtered():
    assert ask("runs") == []
    good, bad = pipeline("a: {run: 'true'}", name="좋은"), pipeline("a: {run: exit 64}", name="bad")
    records = [ask("run", good), ask("run", bad, code=1), ask("run", good)]
    assert ask("runs") == records[::-1]
    assert ask("runs", "좋은", "--limit", "1") == [records[2]]
    assert ask("runs", "--status", "FAILED") == [records[1]]
    listed = headway("runs", "--limit", "2")
    assert [line.split()[1] for line in listed.stdout.splitlines()] == ["PIPELINE", "좋은", "bad"]
    assert "--limit" in listed.stderr


def test_partial_output_is_given_only_on_request():
    headway("run", pipeline("only: {run: 'echo half; exit 64'}"), code=1)
    refused = headway("artifact", "last", "only", code=2)
    assert refused.stdout == "" and "--partial" in refused.stderr
    assert headway("artifact", "last", "only", "--partial").stdout == "half\n"
    assert 'Did you mean "only"' in headway("artifact", "last", "onyl", code=2).stderr


def test_an_earlier_attempts_output_and_log_can_be_read():
    headway("run", pipeline(SECOND_TRY))
    assert headway("artifact", "last", "only").stdout == "out 2\n"
    assert headway("artifact", "last", "only", "--partial").stdout == "out 1\n"
    assert (
        headway("logs", "last").stdout == "==> only, attempt 1 <==\nlog 1\n==> only, attempt 2 <==\nlog 2\n"
    )
    assert headway("logs", "last", "only", "--attempt", "2").stdout == "log 2\n"
    assert [entry["log"] for entry in ask("logs", "last")] == ["log 1\n", "log 2\n"]
    assert "only, attempt 1, failed" in headway("show", "last").stdout


def test_items_of_a_fan_out():
    headway(
        "run", pipeline("each: {for_each: [a, b], run: 'echo $HEADWAY_ITEM; echo log $HEADWAY_INDEX >&2'}")
    )
    assert headway("artifact", "last", "each", "--item", "1").stdout == "b\n"
    assert headway("logs", "last", "each", "--item", "0").stdout == "log 0\n"
    assert "It has 2" in headway("artifact", "last", "each", "--item", "2", code=2).stderr
    assert "2/2 items" in headway("show", "last").stdout


def test_files_of_an_artifact():
    headway("run", pipeline("only: {run: 'cd $HEADWAY_OUT; mkdir 그림; printf abc > 그림/a.txt'}"))
    assert ask("artifact", "last", "only")["files"]["그림/a.txt"]["bytes"] == 3
    assert "그림/a.txt" in headway("artifact", "last", "only", "--files").stdout
    assert headway("artifact", "last", "only", "--file", "그림/a.txt").stdout == "abc"
    headway("artifact", "last", "only", "--save-files", "copy")
    assert Path("copy/그림/a.txt").read_text() == "abc"
    assert "exists" in headway("artifact", "last", "only", "--save-files", "copy", code=2).stderr


def test_no_byte_of_an_altered_artifact_is_printed(home):
    digest = ask("run", pipeline("only: {run: seq 500000}"))["stages"]["only"]["digest"]
    [stored] = home.rglob(digest)
    stored.chmod(0o600)
    stored.write_bytes(stored.read_bytes()[:-2] + b"7\n")
    refused = headway("artifact", "last", code=1)
    assert refused.stdout == "" and "was changed" in refused.stderr


def test_a_reader_that_leaves_early_causes_no_complaint():
    headway("run", pipeline("only: {run: seq 500000}"))
    command = ["sh", "-c", '"$@" | head -1', "-", *HEADWAY, "artifact", "last"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("1\n", "")


def test_follow_prints_logs_as_they_come_and_ends_with_the_run():
    file = pipeline("""
        first: {run: 'echo one >&2; until [ -e go ]; do sleep 0.05; done; echo two >&2'}
        second: {run: 'echo three >&2'}
    """)
    with start("run", file) as runner:
        read_until(runner.stderr, "first is running")
        with start("logs", "last", "--follow") as follower:
            read_until(follower.stdout, "one")
            Path("go").touch()
            assert follower.stdout.read() == "two\n==> second, attempt 1 <==\nthree\n"
        runner.communicate()
    assert follower.returncode == 0


def test_check_gives_the_ledger_worked_out_by_hand():
    file = pipeline(
        """
        planner: {run: date, budget: 15m}
        writer: {prompt: hi, models: [{model: openai/a}, {model: openai/b}], attempt_timeout: 90, reserve: 5m}
        publisher: {run: date, reserve: 10m}
        """,
        top="deadline: 1h",
    )
    figures = ("reserved_downstream_seconds", "at_least_seconds", "at_most_seconds", "ends_by_seconds")
    stages = ask("check", file)["stages"]
    assert [[stage[figure] for figure in figures] for stage in stages] == [
        [920, 900, 900, 900],
        [610, 2070, 2980, 2980],
        [0, 600, 3590, 3590],
    ]
    assert "openai/a (1m 0s) then openai/b (30s)" in headway("check", file).stdout


def test_the_schema_accepts_the_starter():
    import jsonschema
    from ruamel.yaml import YAML

    headway("init")
    jsonschema.validate(YAML(typ="safe").load(Path("pipeline.yaml")), ask("schema"))


def test_a_breaker_opened_elsewhere_is_listed_and_can_be_reset():
    from headway import CircuitBreaker

    assert ask("breakers") == []

    @CircuitBreaker("search", failures=1, recovery="1h", shared=True)
    def search():
        raise ConnectionError("down")

    with pytest.raises(ConnectionError):
        search()
    assert headway("breakers").stdout.splitlines()[1].split()[:4] == ["search", "open", "1", "network"]
    assert 'Did you mean "search"' in headway("breakers", "--reset", "serch", code=2).stderr
    assert ask("breakers", "--reset", "search")[0]["state"] == "closed"


def test_every_field_of_every_record_is_documented():
    file = pipeline("only: {run: 'echo log >&2; echo half; exit 64'}")
    run = ask("run", file, code=1)
    stage, letter, plan = run["stages"]["only"], ask("dlq", "show", "last"), ask("check", file)
    records = [
        *(run, stage, stage["attempts"][0], letter, letter["error_history"][0], plan, plan["stages"][0]),
        *(ask("logs", "last")[0], ask("artifact", "last", "--partial"), ask("prune", "--older-than", "1d")),
    ]
    page = (Path(__file__).parents[2] / "docs" / "records.md").read_text()
    assert [field for record in records for field in record if f"`{field}`" not in page] == []


def test_large_partial_output_is_no_omitted_output():
    record = ask("run", pipeline("only: {run: 'head -c 17000000 /dev/zero; exit 64'}"), code=1)
    assert record["stages"]["only"]["artifact_state"] == "PARTIAL_UNVERIFIED"
    assert (record["output"], record["output_omitted"]) == (None, False)


def test_a_quota_that_cuts_attempts_short_is_named_and_the_newest_are_shown():
    stage = "only: {run: exit 75, retry: {attempts: 100, base: 0}}"
    assert "retry_quota" not in headway("check", pipeline(stage, "deadline: 90s\nretry_quota: 99")).stdout
    file = pipeline(stage, "deadline: 90s\nretry_quota: 22")
    assert "only: retry_quota allows only 23 of its 100 attempts" in headway("check", file).stdout
    why = "only stopped after 23 of 100 attempts: the run had used up its `retry_quota` of 22."
    assert why in headway("run", file, code=1).stderr
    assert why in headway("dlq", "show", "last").stdout
    shown = headway("show", "last").stdout
    assert why in shown and "3 earlier attempts" in shown
    assert re.findall(r"attempt (\d+),", shown) == [str(number) for number in range(4, 24)]


def test_piped_columns_line_up_after_wide_letters():
    headway("run", pipeline("초안쓰기: {run: 'true'}\nreview: {run: 'true'}"))
    shown = headway("show", "last").stdout
    assert "\n초안쓰기  SUCCEEDED" in shown and "\nreview    SUCCEEDED" in shown
