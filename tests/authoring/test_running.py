"""A `Pipeline`'s methods, on the real engine and workers."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import pydantic
import pytest

from headway import Pipeline, RunFailed, UsageError


@dataclass
class Line:
    count: int


class Order(pydantic.BaseModel):
    lines: list[Line]


def echoing(name="echo", **options):
    pipeline = Pipeline(name, deadline="1m", **options)
    pipeline.add("say", call=lambda text="hello": text)
    return pipeline


def test_inputs_reach_their_parameters():
    shop = Pipeline("shop", deadline="1m")

    @shop.stage
    def total(order: Order, extra: Line, times: int = 2) -> int:
        return (sum(line.count for line in order.lines) + extra.count) * times

    assert shop.run({"extra": Line(1)}, order=Order(lines=[Line(2)])).output == 6


def test_a_failure_says_why_and_what_to_type(tmp_path):
    pipeline = Pipeline("p", deadline="1m")
    pipeline.add("check", run="cat ready || exit 66", cwd=tmp_path)
    with pytest.raises(RunFailed, match="check failed") as caught:
        pipeline.run()
    run = caught.value.run
    assert f"\n  headway retry {run.run_id}" in str(caught.value)
    (tmp_path / "ready").write_text("준비")
    assert pipeline.retry(run.run_id).output == "준비"


def test_output_that_is_not_text_is_given_as_bytes_and_left_out_of_the_json():
    pipeline = Pipeline("picture", deadline="1m")
    pipeline.add("draw", run=r"printf '\211PNG\377'")
    run = pipeline.run()
    assert run.output == b"\x89PNG\xff"
    assert (run.to_dict()["output"], run.to_dict()["output_omitted"]) == (None, True)


def test_deep_output_is_masked_or_left_out_of_the_json(monkeypatch, write):
    monkeypatch.setenv("SOME_TOKEN", "a-secret-to-look-for")
    pipeline = Pipeline("deep", deadline="1m")
    deep = "[" * 600 + '"a-secret-to-look-for"' + "]" * 600
    pipeline.add("nest", run=["cat", write("deep.json", deep)], gate={"json": True})
    record = pipeline.run().to_dict()
    # How deep masking can go depends on the version of Python.
    assert record["output_omitted"] == (record["output"] is None)
    assert "a-secret-to-look-for" not in str(record)


def test_a_key_gives_the_first_run():
    pipeline = echoing()
    assert pipeline.run(run_key="k").run_id == pipeline.run(run_key="k").run_id
    assert pipeline.resume("last").output == "hello"


def test_it_follows_the_home(tmp_path, monkeypatch):
    pipeline = echoing()
    first = pipeline.run()
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "other"))
    with pytest.raises(UsageError, match="no runs yet"):
        pipeline.record()
    assert pipeline.run(text="there").run_id == pipeline.record().run_id
    assert echoing(home=tmp_path / "home").record().run_id == first.run_id


def test_last_is_this_pipelines_own_and_anothers_run_is_refused():
    ours, theirs = echoing("ours"), echoing("theirs")
    our_run, their_run = ours.run(), theirs.run()
    assert ours.record("last").run_id == our_run.run_id
    with pytest.raises(UsageError, match='belongs to "theirs"'):
        ours.retry(their_run.run_id)


def test_retry_reads_a_loaded_file_again(write):
    write("p.yaml", "deadline: 1m\nstages: {a: {run: exit 66}}")
    pipeline = Pipeline.load("p.yaml")
    with pytest.raises(RunFailed):
        pipeline.run()
    write("p.yaml", "deadline: 1m\nstages: {a: {run: echo mended}}")
    assert pipeline.retry("last").output == "mended\n"


@pytest.mark.parametrize(
    ("method", "status"), [("aapprove", "SUCCEEDED"), ("areject", "REJECTED"), ("acancel", "CANCELLED")]
)
def test_steering_a_run_that_waits(method, status):
    pipeline = Pipeline("p", deadline="1m")
    pipeline.add("post", run="true", approved_by="human")

    async def steer():
        running = asyncio.create_task(pipeline.arun())
        await asyncio.sleep(0)
        while pipeline.record().status != "WAITING":
            await asyncio.sleep(0.01)
        await getattr(pipeline, method)("last")
        await asyncio.gather(running, return_exceptions=True)

    asyncio.run(steer())
    assert pipeline.record().status == status


def test_a_person_reconciles():
    pipeline = Pipeline("p", deadline="1m")

    @pipeline.stage(effect=True)
    def post() -> dict:
        raise ConnectionResetError

    with pytest.raises(RunFailed, match="headway reconcile"):
        pipeline.run()
    assert pipeline.reconcile("last", "post", happened=True, output={"id": 7}).output == {"id": 7}


SCRIPT = """
from __future__ import annotations
import os
from dataclasses import dataclass
import headway
import helper

with open("top-level", "a") as marks:
    marks.write("x")

@dataclass
class Word:
    text: str

blog = headway.Pipeline("blog", deadline="1m")

@blog.stage
def first(count: int) -> Word:
    return Word(helper.SYLLABLE * count)

@blog.stage
def second(first: Word) -> str:
    if not os.path.exists("ready"):
        raise headway.PermanentError("not ready")
    return first.text

blog.run(count=2)
"""


def test_a_script_with_an_unguarded_run_can_be_run_and_retried_from_the_command_line(write, tmp_path):
    write("글/helper.py", "SYLLABLE = '하'")
    write("글/s.py", SCRIPT)

    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)

    assert "not ready" in python("글/s.py").stderr
    write("글/ready", "")
    assert python("-m", "headway", "retry", "last").stdout.strip() == "하하"
    assert python("-m", "headway", "run", "글/s.py", "--input", "count=3").stdout.strip() == "하하하"
    assert (tmp_path / "top-level").read_text() == "xxx"
    assert not (tmp_path / "글/top-level").exists()


@pytest.mark.parametrize("file", ["s.py", "p.yaml"])
def test_two_folders_run_their_own_modules(write, file):
    pipelines = []
    for folder in "ab":
        write(f"{folder}/steps.py", f"def name(): return {folder!r}")
        write(f"{folder}/p.yaml", "deadline: 1m\nstages: {a: {call: 'steps:name'}}")
        write(
            f"{folder}/s.py",
            "import headway, steps\np = headway.Pipeline('p', deadline='1m')\n"
            "p.add('a', call=lambda: steps.name())",
        )
        pipelines.append(Pipeline.load(f"{folder}/{file}"))
    assert [pipeline.run().output for pipeline in pipelines * 2] == ["a", "b", "a", "b"]


def test_a_stored_definition_reads_back_as_it_was_written():
    pipeline = Pipeline("typed", deadline="1m")

    @pipeline.stage
    def only(count: int, names: list[str], flag: bool = False) -> int:
        return count

    run = pipeline.run(count=1, names=[])
    assert pipeline.record(run.run_id).spec == pipeline.program.spec
