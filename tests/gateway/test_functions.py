"""Function stages behind the gateway, and code inside a stage that relays its own requests."""

import asyncio
import sys
from pathlib import Path

import pytest

from headway.authoring import load
from headway.engines import open_engine
from tests.gateway.stages import ONE_CALL_USD, script
from tests.models.pipelines import run, run_file, write

KEEPS_ITS_ADDRESS = """
ADDRESS = os.environ["OPENAI_BASE_URL"]

def stage():
    return [os.getpid(), ask(base_url=ADDRESS)]
"""


def costs(stage):
    return [call.cost_usd for attempt in stage.attempts for call in attempt.calls]


def test_a_warm_worker_keeps_its_address_and_each_run_pays_for_its_own_calls(tmp_path):
    script(KEEPS_ITS_ADDRESS, "steps.py")
    path = write(tmp_path, {"ask": {"call": "steps:stage"}}, spend={"run": 1})

    first, second = run_file(path), run_file(path)

    assert first.output == second.output and first.output[1] == "fine"
    assert [first.cost_usd, second.cost_usd] == pytest.approx([ONE_CALL_USD] * 2)


def test_a_worker_does_not_pass_between_stages_with_and_without_it(tmp_path):
    script(KEEPS_ITS_ADDRESS, "steps.py")
    stages = {name: {"call": "steps:stage", "gateway": "on" in name} for name in ("off", "on", "off2", "on2")}

    record = run(tmp_path, stages)

    assert [len(costs(stage)) for stage in record.stages.values()] == [0, 1, 0, 1]


def test_runs_side_by_side_are_kept_apart(tmp_path):
    script(KEEPS_ITS_ADDRESS, "steps.py")
    stage = {"call": "steps:stage", "for_each": list(range(6)), "concurrency": 3}
    program = load(write(tmp_path, {"ask": stage}, spend={"run": 1}))

    async def both():
        return await asyncio.gather(*(open_engine().run(program, {}) for _ in range(2)))

    for record in asyncio.run(both()):
        assert [costs(item) for item in record.stages["ask"].items] == [[pytest.approx(ONE_CALL_USD)]] * 6


def test_a_library_that_reads_the_address_as_it_is_imported_is_not_shared(tmp_path, monkeypatch):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "eager.py").write_text("import os\nSETTINGS = {'url': os.environ['OPENAI_BASE_URL'] + ''}")
    monkeypatch.syspath_prepend(library)
    code = """
        import time, eager

        def stage():
            open(f"{os.getpid()}.pid", "w").close()
            while sum(name.endswith(".pid") for name in os.listdir()) < 4:
                time.sleep(0.02)
            return ask(base_url=eager.SETTINGS["url"])
    """
    script(code, "steps.py")

    record = run(tmp_path, {"ask": {"call": "steps:stage", "for_each": [1, 2, 3, 4]}}, spend={"run": 1})

    assert [item.output for item in record.stages["ask"].items] == ["fine"] * 4
    assert record.cost_usd == pytest.approx(4 * ONE_CALL_USD)


RELAYED_ONCE = {
    "Models": "headway.Models(['openai/gpt-4o']).ask('Hello')",
    "govern": "headway.govern(openai.OpenAI()).chat.completions.create(model='gpt-4o', messages=[])",
    "a child's prompt": "os.system('headway run child/pipeline.yaml')",
    "a child's command": "os.system('headway exec --deadline 1m python ask.py </dev/null')",
}


@pytest.mark.parametrize("inside", RELAYED_ONCE)
def test_a_request_is_relayed_once(provider, tmp_path, inside):
    Path("child").mkdir()
    write(tmp_path / "child", {"ask": {"prompt": "Hello"}}, name="child", models=["openai/gpt-4o"])
    code = f"import headway{', openai' * (inside == 'govern')}\n{RELAYED_ONCE[inside]}"

    record = run(tmp_path, {"outer": script(code)}, spend={"run": 1})

    assert record.error is None
    assert costs(record.stages["outer"]) == pytest.approx([ONE_CALL_USD])
    assert len(provider.requests) == 1


def test_a_blocking_run_under_gevent(tmp_path):
    stage = script()
    code = f"""
        from gevent import monkey; monkey.patch_all()
        import headway
        pipeline = headway.Pipeline("green", deadline="1m", spend={{"run": 1}})
        pipeline.add("ask", run={stage["run"]!r})
        print(pipeline.run().output, pipeline.run().output, end="")
    """
    Path("host.py").write_text(code.replace("\n        ", "\n"))

    assert run(tmp_path, {"host": {"run": [sys.executable, "host.py"]}}).output == "fine fine"
