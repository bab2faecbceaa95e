"""Stated limits, with little memory to spare: below one a run succeeds, and past it there is a message."""

import json
import resource
import sys
from pathlib import Path

import pytest

from tests.cli.shell import headway, pipeline

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on data")


def run_capped(stages, *arguments, code=0, top="deadline: 170s"):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * 2**20, 300 * 2**20))

    return headway("run", pipeline(stages, top), "--quiet", *arguments, code=code, preexec_fn=cap)


def test_an_artifact_larger_than_memory_is_handed_on():
    stages = "large: {run: head -c 320000000 /dev/zero}\nsize: {run: wc -c < $HEADWAY_IN/large}"
    assert run_capped(stages).stdout.strip() == "320000000"


@pytest.mark.parametrize("command", ["cat /dev/zero", "truncate -s 5G $HEADWAY_OUT/file"])
def test_an_artifact_past_its_limit(command):
    assert "limit of 1 GiB" in run_capped(f"large: {{run: {command}}}", code=1).stderr


@pytest.mark.parametrize("items", [100_001, 10_000_000])
def test_a_fan_out_past_its_limit(items):
    Path("list").write_text("[" + "1," * (items - 1) + "1]")
    refused = run_capped("list: {run: cat list}\neach: {for_each: list, run: touch ran}", code=1)
    assert "100,000" in refused.stderr and not Path("ran").exists()


def test_few_items_with_many_commas_are_within_the_limit():
    Path("list").write_text(json.dumps([[1] * 600_000] * 2))
    Path("steps.py").write_text("def size(item):\n    return len(item)\n")
    ended = run_capped("list: {run: cat list}\neach: {for_each: list, call: 'steps:size'}")
    assert [result["output"] for result in json.loads(ended.stdout)["results"]] == [600_000] * 2


def test_endless_files_are_refused():
    assert "limit of 1 MB" in headway("run", "/dev/zero", code=2).stderr
    refused = run_capped("only: {run: date}", "--input-file", "/dev/zero", code=2)
    assert "limit of 64 MB" in refused.stderr
