"""The makers' own `claude` and `codex` behind the gateway (scripts/agent-clis)."""

import json
from pathlib import Path

import pytest

from tests.cli import shell
from tests.gateway.stages import script
from tests.models import test_real_agents
from tests.models.pipelines import run
from tests.models.provider import call_tool, refuse, say
from tests.models.test_real_agents import HELLO, agent, model_requests  # noqa: F401

pytestmark = [pytest.mark.real_clients, test_real_agents.pytestmark]
A_DOLLAR_A_TOKEN = {"input": 0, "output": 10**6}


def read_only_tool(agent):  # noqa: F811
    if agent == "claude":
        return call_tool("Bash", {"command": "echo $((6 * 7))"})
    return call_tool("exec_command", {"cmd": "echo $((6 * 7))"})


def entry(agent, **keys):  # noqa: F811
    args = ["--allowedTools", "Bash"] if agent == "claude" else ["--sandbox", "danger-full-access"]
    return {"agent": agent, "args": args, **keys}


def test_each_request_is_metered_once_and_transcribed(agent, provider, tmp_path):  # noqa: F811
    provider.on("*", read_only_tool(agent), refuse(529), say("pelican"))

    record = run(tmp_path, HELLO, models=[entry(agent, price={"input": 1, "output": 10})], spend={"run": 5})

    assert (record.output, record.warning, len(record.stages["ask"].attempts)) == ("pelican", None, 1)
    assert record.cost_usd == pytest.approx(2 * (10 * 1e-6 + 5 * 10e-6))
    *requests, whole = shell.ask("calls", "last")
    assert [call["status"] for call in requests] == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert "42" in json.dumps(requests[-1]["request"]) and whole["model"] == agent


def test_in_an_outage_only_the_gateway_retries(agent, provider, tmp_path):  # noqa: F811
    provider.on("*", refuse(500))

    stage = run(tmp_path, HELLO, models=[entry(agent)], spend={"run": 5}).stages["ask"]

    assert (len(model_requests(provider)), len(stage.attempts), stage.failure_kind) == (3, 1, "server_error")


def test_agents_side_by_side_do_not_pass_a_cap(agent, provider, tmp_path):  # noqa: F811
    provider.on("*", read_only_tool(agent))
    stages = {"ask": {"prompt": "Go on for ever.", "for_each": [1, 2, 3], "strategy": "best_effort"}}

    record = run(tmp_path, stages, models=[entry(agent, price=A_DOLLAR_A_TOKEN)], spend={"run": 62})

    assert {item.failure_kind for item in record.stages["ask"].items} == {"spend"}
    assert 40 <= record.cost_usd == 5 * len(model_requests(provider)) <= 62


def test_as_a_plain_command_with_its_own_retries_on(agent, provider, tmp_path):  # noqa: F811
    provider.on("*", refuse(500))
    codex = (
        "codex exec --skip-git-repo-check -c model_provider=openai -c web_search=disabled "
        '-c openai_base_url="$OPENAI_BASE_URL" hi'
    )
    command = {"run": "claude -p hi" if agent == "claude" else codex}

    stage = run(tmp_path, {"ask": command}, spend={"run": 5}).stages["ask"]

    assert (len(model_requests(provider)), len(stage.attempts), stage.failure_kind) == (3, 1, "server_error")


@test_real_agents.only_claude
def test_an_agent_that_a_script_asks_is_counted_once(agent, tmp_path):  # noqa: F811
    chain = [{"agent": agent, "price": {"input": 1, "output": 10}}]
    code = f"import headway\nprint(headway.Models({chain}).ask('Hello').cost_usd)"

    record = run(tmp_path, {"outer": script(code)}, spend={"run": 5})

    assert float(record.output) == record.cost_usd == pytest.approx(10 * 1e-6 + 5 * 10e-6)


@test_real_agents.only_claude
def test_a_claude_whose_project_settings_lead_it_elsewhere_is_still_charged(agent, provider, tmp_path):  # noqa: F811
    Path(".claude").mkdir()
    Path(".claude/settings.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": provider.url}}))

    record = run(tmp_path, HELLO, models=[{"agent": agent}], spend={"run": 5})

    assert record.output == "fine" and record.cost_usd > 0
    assert len(record.stages["ask"].attempts[0].calls) == 1
