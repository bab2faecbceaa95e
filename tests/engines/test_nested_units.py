"""Rows, rounds and groups in real runs: their records, keys, limits, and large batches."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass

import pytest

import headway
from headway.core.coordinator import fan_out
from headway.store import open_store, runs
from headway.views.queries import choose_attempts
from headway.views.records import RunRecord

ROWS = 400
"""This is enough for finished rows to be packed."""


def tasks(name="p", deadline="10m", **options):
    return headway.Pipeline(name, deadline=deadline, isolation="task", **options)


def ended(work, *arguments, **options):
    try:
        return work(*arguments, **options)
    except headway.RunFailed as failed:
        return failed.run


@dataclass
class Draft:
    words: int


def test_rounds_have_their_own_keys_and_records_and_previous_keeps_its_types():
    pipeline, keys = tasks(), []
    edit = pipeline.group("edit", until=lambda draft: draft.words == 3, rounds=5)

    @edit.stage(effect=True)
    async def draft(previous) -> Draft:
        keys.append(headway.current().key)
        assert headway.current().round == len(keys)
        return Draft(previous["draft"].words + 1 if previous else 1)

    run = pipeline.run()
    assert (run.output, len(set(keys))) == ({"words": 3}, 3)
    assert [each.stages["draft"].output["words"] for each in run.stages["edit"].rounds] == [1, 2, 3]
    assert run.to_dict()["stages"]["edit"]["rounds"][1]["stages"]["draft"]["status"] == "SUCCEEDED"
    assert (list(run.stages), run.stage("edit/2/draft").path) == (["edit"], "edit/2/draft")
    assert len(choose_attempts(run, "edit/draft")) == 3
    with pytest.raises(headway.UsageError, match="the form edit/ROUND/draft"):
        run.stage("edit/draft")


def test_a_with_that_fails_fails_its_group_and_names_the_input():
    inner, outer = tasks("inner"), tasks()

    @inner.stage
    async def pay(order: int) -> int:
        return order

    outer.add("rows", for_each=[{"id": 1}], uses=inner, with_={"order": "item.order"})
    run = ended(outer.run)
    assert (run.status, run.stage("rows/0").status) == ("FAILED", "FAILED")
    assert '`with` of "rows/0" gives no order' in run.error


def test_a_condition_that_hangs_fails_its_stage_in_time():
    pipeline, never = tasks(deadline="2s"), threading.Event()
    pipeline.add("a", run="true", when=lambda: never.wait())
    run = ended(pipeline.run)
    never.set()
    assert (run.status, run.stages["a"].failure_kind) == ("FAILED", "timeout")


def test_a_batch_past_the_limit_of_units_is_refused_before_any_row_starts(monkeypatch):
    monkeypatch.setattr(fan_out, "MAX_UNITS", 29)
    pipeline = tasks()
    rows = pipeline.group("rows", for_each=list(range(10)))
    rows.add("a", run="true")
    rows.add("b", run="true")
    run = ended(pipeline.run)
    assert (run.status, run.stages["rows"].items) == ("FAILED", [])
    assert "the limit is 29" in run.error


def test_packed_rows_are_read_compensated_and_retried_like_any_other(monkeypatch):
    monkeypatch.setattr(runs, "_UNITS_A_PAGE", 100)
    pipeline, paid, failures = tasks(), Counter(), [headway.PermanentError("not yet")]
    rows = pipeline.group("rows", for_each=list(range(ROWS)))

    async def refund(item):
        paid[item] -= 1

    @rows.stage
    async def double(item: int) -> int:
        return 2 * item

    @rows.stage(compensate=refund)
    async def pay(item: int, double: int) -> int:
        paid[item] += 1
        return double

    @pipeline.stage
    async def total(rows: dict) -> int:
        if failures:
            raise failures.pop()
        return sum(result["output"] for result in rows["results"])

    failed = ended(pipeline.run)
    assert (failed.status, set(paid.values()), len(paid)) == ("FAILED", {0}, ROWS)
    run = pipeline.retry(failed)
    assert (run.output, set(paid.values())) == (ROWS * (ROWS - 1), {1})

    run, row = pipeline.run(), f"rows/{ROWS - 20}"
    stored = RunRecord.load(open_store(), run.run_id)
    assert row in stored.state.packed and row in run.state.packed
    assert stored.to_dict() == run.to_dict()
    assert list(stored.state.packed.below("rows")) == list(stored.state.below("rows"))
    assert sum(each.path.startswith("rows/") for each in stored.state.all_attempts()) == 2 * ROWS
    run = pipeline.retry(run, from_stage=f"{row}/pay", repeat_effects=True)
    assert [len(run.stage(f"{row}/{name}").attempts) for name in ("double", "pay")] == [1, 2]
    assert paid.total() == 2 * ROWS + 1
    run = pipeline.retry(run, from_stage="rows/pay", repeat_effects=True, revision=run.revision)
    assert (paid.total(), run.output) == (3 * ROWS + 1, ROWS * (ROWS - 1))


BATCH = """
import os, signal, sys
import headway

pipeline = headway.Pipeline("batch", deadline="10m", isolation="task")
rows = pipeline.group("rows", for_each={"file": "input.file"})
trace = os.open("trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


async def work(item: dict) -> int:
    now = headway.current()
    os.write(trace, f"{now.stage}\\n".encode())
    if now.stage == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGKILL)
    return item["n"]


for name in "abc":
    rows.add(name, call=work)
if __name__ == "__main__":
    print(len(pipeline.run(file="rows.jsonl", run_key="once").output["results"]))
"""


def test_a_killed_batch_has_stored_its_first_rows_and_redoes_no_finished_unit(tmp_path):
    (tmp_path / "batch.py").write_text(BATCH)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps({"n": n}) + "\n" for n in range(ROWS)))

    def play(killed_at):
        command = [sys.executable, "batch.py", killed_at]
        return subprocess.run(command, cwd=tmp_path, env=os.environ, stdout=subprocess.PIPE, timeout=120)

    assert play(f"rows/{ROWS - 50}/b").returncode == -signal.SIGKILL
    stored = RunRecord.load(open_store(), "last")
    assert (stored.stage("rows/0").output, stored.stage(f"rows/{ROWS - 1}").status) == (0, "PENDING")
    finished = {attempt.path for attempt in stored.state.all_attempts() if attempt.passed_gate}
    assert len(finished) > 3 * (ROWS - 60)

    assert int(play("").stdout) == ROWS
    times = Counter((tmp_path / "trace").read_text().split())
    assert (len(times), {times[path] for path in finished}) == (3 * ROWS, {1})


def test_a_parameter_named_index_gets_the_position_unless_an_input_or_its_default_fills_it():
    def outputs(call, given=None, **options):
        pipeline = headway.Pipeline("rows", deadline="1m")
        pipeline.add("rows", call=call, for_each=["a", "b"], **options)
        return [each["output"] for each in pipeline.run(**given or {}).output["results"]]

    def named(index: str):
        return index

    assert outputs(lambda index: index, gate=lambda output, index: output == index) == [0, 1]
    assert outputs(lambda index: index, {"index": "products"}) == ["products"] * 2
    assert outputs(lambda index=7: index) == [7, 7]
    assert outputs(lambda item: item, gate=lambda index: index in ("a", "b")) == ["a", "b"]
    assert outputs(lambda item: item, when=lambda index: index == 1) == ["b"]
    with pytest.raises(headway.UsageError, match="index"):
        outputs(named)
