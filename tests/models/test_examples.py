import json
import shutil
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from tests.cli.shell import ask, headway
from tests.cluster.servers import until
from tests.models.provider import refuse, say

EXAMPLES = Path(__file__).parents[2] / "examples"


def headway_run(path, **inputs):
    given = [word for name, value in inputs.items() for word in ("--input", f"{name}={value}")]
    ended = subprocess.run(["headway", "run", path, "--json", *given], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def answering_models(record):
    attempts = [
        attempt
        for stage in record["stages"].values()
        for unit in (stage, *stage["items"])
        for attempt in unit["attempts"]
    ]
    return [
        call["model"] for attempt in attempts for call in attempt["calls"] if call["status"] == "SUCCEEDED"
    ]


@pytest.mark.local_model
@pytest.mark.timeout(660)
def test_five_python_stages_write_a_post_with_the_local_model(local_model, tmp_path):
    record = headway_run(EXAMPLES / "blog_local_model/blog.py", topic="ocean tides", out=tmp_path)

    post = (tmp_path / "post.md").read_text()
    assert [stage["status"] for stage in record["stages"].values()] == ["SUCCEEDED"] * 5
    assert post.startswith("# ") and post.count("\n## ") >= 2 and "tid" in post.lower()
    assert len(answering_models(record)) >= 5


@pytest.mark.local_model
@pytest.mark.timeout(960)
@pytest.mark.parametrize("local", ["ollama/smollm2", "anthropic/smollm2"])
def test_with_the_first_entry_down_the_local_model_finishes_the_blog(
    local_model, provider, tmp_path, monkeypatch, local
):
    provider.on("*", refuse(529, "Overloaded", code="overloaded_error"))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    path = Path(shutil.copytree(EXAMPLES / "blog_prompts", tmp_path / "blog"), "pipeline.yaml")
    text = path.read_text().replace("model: ollama/smollm2", f"model: {local}\n    base_url: {local_model}")
    path.write_text(text.replace("stop:", "stop_sequences:") if local.startswith("anthropic") else text)

    record = headway_run(path, topic="ocean tides", out=tmp_path)

    assert set(answering_models(record)) == {local}
    assert (tmp_path / "post.md").read_text() == record["output"] and "tid" in record["output"].lower()
    assert 0 < len(provider.asked("claude-sonnet-5-6")) <= 3


def test_the_blog_of_prompts_runs_on_its_first_entry(provider, tmp_path, monkeypatch):
    provider.on("*", say("Tides are the rise and fall of the sea, and the Moon is what mostly drives them."))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)

    record = headway_run(EXAMPLES / "blog_prompts/pipeline.yaml", topic="tides", out=tmp_path)

    assert answering_models(record) == ["anthropic/claude-sonnet-5-6"] * 4
    assert record["cost_usd"] > 0


def use_tool(name, **arguments):
    async def behave(request, http):
        call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": name}
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        head = {"id": "resp_1", "object": "response", "model": "gpt-6.2-sol", "created_at": 1}
        output = [{**call, "arguments": json.dumps(arguments)}]
        return web.json_response({**head, "status": "completed", "output": output, "usage": usage})

    return behave


def test_an_agent_waits_for_approval_and_is_replayed_without_asking_again(provider, tmp_path, monkeypatch):
    pytest.importorskip("pydantic_ai")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("REFUNDS", str(refunds := tmp_path / "refunds.txt"))
    tools = use_tool("look_up", order=1042), use_tool("refund", order=1042, reason="broken")
    provider.on("gpt-6.2-sol", *tools, say("You have been refunded."))

    headway("run", EXAMPLES / "agent/support.py", "--input", "message=Broken", "--detach")
    until(lambda: ask("show", "last")["stages"]["agent"]["status"] == "WAITING")
    assert not refunds.exists()
    headway("approve", "last")

    assert headway("resume", "last").stdout == "You have been refunded."
    assert (refunds.read_text(), len(provider.requests)) == ("refund 1042 24.00 broken\n", 3)
