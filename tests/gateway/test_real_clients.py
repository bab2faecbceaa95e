"""Other projects' clients, unedited and with their default settings (scripts/real-clients)."""

import asyncio
import shutil
from pathlib import Path

import pytest

from headway.models.relay.relay import KEEP_ALIVE_SECONDS
from tests.cli import shell
from tests.gateway.stages import PROGRAMS
from tests.gateway.tool_use import use_the_weather_tool
from tests.models.pipelines import run
from tests.models.provider import disconnect, refuse

INSTALLED = Path(__file__).parents[2] / ".cache/real-clients"
GPT, CLAUDE = ("gpt-4.1", "gpt-4o"), ("claude-sonnet-4-6", "claude-haiku-4-5")
"""Of each pair, the first answers and the second is down."""
USD_A_CALL = {"gpt-4.1": 0.0028, "claude-sonnet-4-6": 0.0045}
CLIENTS = [
    ("clients.py", "openai_chat", [GPT]),
    ("clients.py", "openai_responses", [GPT]),
    ("clients.py", "anthropic_sdk", [CLAUDE]),
    ("clients.py", "langchain", [GPT, CLAUDE]),
    ("clients.py", "lite_llm", [GPT, CLAUDE]),
    ("clients.mjs", "openai_node", [GPT]),
    ("clients.mjs", "anthropic_node", [CLAUDE]),
    ("clients.mjs", "vercel", [GPT, CLAUDE]),
]
DOWN = refuse(500, "The model is down.")
QUIET = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}

pytestmark = [
    pytest.mark.real_clients,
    pytest.mark.skipif(not (INSTALLED / "node_modules").exists(), reason="run scripts/real-clients"),
    pytest.mark.parametrize(("program", "client", "pairs"), CLIENTS, ids=[each[1] for each in CLIENTS]),
]


def slowly(behaviour):
    """The client then gets a keep-alive, after which an error can only be an event."""

    async def behave(request, http):
        await asyncio.sleep(KEEP_ALIVE_SECONDS + 0.2)
        return await behaviour(request, http)

    return behave


def stage(program, client, models):
    shutil.copy(PROGRAMS / program, ".")
    Path("node_modules").symlink_to(INSTALLED / "node_modules")
    interpreter = INSTALLED / ("venv/bin/python" if program.endswith(".py") else "node/bin/node")
    return {"ask": {"run": [str(interpreter), program, client, *models], "env": QUIET}}


def test_it_is_metered_transcribed_and_retried_by_one_layer(provider, tmp_path, program, client, pairs):
    working, down = zip(*pairs, strict=True)
    for model in working:
        provider.on(model, refuse(503), *[use_the_weather_tool] * 2, slowly(disconnect), use_the_weather_tool)
    for model in down:
        provider.on(model, DOWN, DOWN, slowly(DOWN), DOWN)
    stages = stage(program, client, working + down)

    record = run(tmp_path, stages, spend={"run": 5}, retry={"attempts": 2, "base": "1ms"})

    lines, conversations = record.output.splitlines(), 2 * len(pairs)
    assert lines[:conversations] == ["It is sleeting."] * conversations
    assert [line.startswith("error:") and "The model is down." in line for line in lines[conversations:]] == [
        True
    ] * conversations
    assert record.cost_usd == pytest.approx(sum(4 * USD_A_CALL[model] for model in working))
    for model in working:
        streamed = [bool(request.body.get("stream")) for request in provider.asked(model)]
        assert streamed == [False] * 3 + [True] * 3
    for model in down:
        streamed = [bool(request.body.get("stream")) for request in provider.asked(model)]
        assert streamed == [False] * 2 + [True] * 2
    answered = [call for call in shell.ask("calls", "last") if call["status"] == "SUCCEEDED"]
    assert len(answered) == 2 * conversations
    for asking, answering in zip(answered[::2], answered[1::2], strict=True):
        assert "What is the weather in Oslo?" in str(asking["request"]) and "weather" in str(asking["reply"])
        assert "sleet in Oslo" in str(answering["request"]) and "It is sleeting." in str(answering["reply"])


def test_it_is_capped(provider, tmp_path, program, client, pairs):
    stages = stage(program, client, [working for working, _ in pairs])

    record = run(tmp_path, stages, spend={"run": 0.0001})

    assert ["spend cap" in line for line in record.output.splitlines()] == [True] * 2 * len(pairs)
    assert provider.requests == []
