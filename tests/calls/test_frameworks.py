"""Real agent frameworks survive being killed. ALL_FRAMEWORK_CASES=1 runs every pairing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.calls.replies import answer
from tests.cli import shell
from tests.models.provider import hang

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".cache/real-clients/venv/bin/python"
GPT, CLAUDE = "openai:gpt-4o", "anthropic:claude-haiku-4-5"
MODELS = {
    "bare": [GPT],
    "pydantic_ai": [GPT, CLAUDE, "openai-chat:gpt-4o"],
    "langchain": [CLAUDE, GPT],
    "openai_agents": [GPT],
}
EVERY_CASE = bool(os.environ.get("ALL_FRAMEWORK_CASES"))
CASES = [
    (framework, model, stream)
    for framework, models in MODELS.items()
    for stream in (False, True)
    for model in (models if EVERY_CASE else [models[stream % len(models)]])
]

pytestmark = [
    pytest.mark.real_clients,
    pytest.mark.skipif(not PYTHON.exists(), reason="run scripts/real-clients"),
    pytest.mark.timeout(600),
]


def turn_of(request):
    return {0: 1, 2: 2, 3: 3}.get(json.dumps(request.body).count("RESULT:"), 4)


def support_model(request):
    """It words the refund anew each time that it is asked."""
    return [
        [("look_up", {"order": 1}), ("look_up", {"order": 2})],
        [("refund", {"order": 1, "reason": f"Damaged, case {os.urandom(4).hex()}"})],
        [("look_up", {"order": 3})],
        "Order 1 was refunded.",
    ][turn_of(request) - 1]


class Runner:
    """Runs the agent, and gets SIGKILL when its model is first asked at one of the `fatal` turns."""

    def __init__(self, fatal=(), serve=None, turn_of=turn_of):
        shutil.copy(Path(__file__).with_name("agents.py"), "support.py")
        self.fatal, self.process = set(fatal), None
        self._serve, self._turn_of = serve or answer(support_model), turn_of

    async def __call__(self, request, http):
        if (turn := self._turn_of(request)) not in self.fatal:
            return await self._serve(request, http)
        self.fatal.remove(turn)
        self.process.kill()
        await hang(request, http)

    def start(self, *arguments):
        env = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
        command = [PYTHON, "-m", "headway", *arguments]
        self.process = subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        return self.process

    def run(self, **inputs):
        return self.start(
            "run", "support.py:support", *(f"-i{name}={value}" for name, value in inputs.items())
        )

    def resume_after_each_kill(self):
        while True:
            output, errors = self.process.communicate()
            if self.process.returncode != -9:
                return output, errors
            self.start("resume", "last")


def traced():
    return sorted(Path("trace").read_text().splitlines())


@pytest.mark.parametrize(("framework", "model", "stream"), CASES)
def test_killed_at_every_turn_it_repeats_only_the_call_in_flight(provider, framework, model, stream):
    provider.on("*", runner := Runner(fatal=[1, 2, 3, 4]))
    runner.run(framework=framework, model=model, stream=str(stream).lower())
    output, errors = runner.resume_after_each_kill()

    assert output.strip() == "Order 1 was refunded.", errors
    assert list(map(turn_of, provider.requests)) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert {bool(request.body.get("stream")) for request in provider.requests} == {stream}
    assert traced() == ["look_up 1", "look_up 2", "look_up 3", "refund 1"]
    steps = shell.ask("show", "last")["stages"]["agent"]["steps"]
    names = ["call" if step["kind"] == "call" else step["name"] for step in steps]
    assert names == ["call", "look_up", "look_up", "call", "refund", "call", "look_up", "call"]
    assert [step["replayed"] for step in steps] == [True] * 7 + [False]


def usually(framework):
    return pytest.mark.parametrize("framework", list(MODELS) if EVERY_CASE else [framework])


@usually("pydantic_ai")
def test_with_a_timestamp_in_the_prompt_a_person_is_asked_and_there_is_one_refund(provider, framework):
    provider.on("*", runner := Runner(fatal=[3]))
    runner.run(framework=framework, model=GPT, timestamp="true").communicate()
    shell.read_until(runner.start("resume", "last").stderr, "--use earlier")
    shown = " ".join(shell.headway("show", "last").stdout.split())
    shell.headway("approve", "last", "--use", "earlier")

    assert "first differed at model call 1" in shown and shown.count("Damaged, case") == 2
    assert shown.count("It is now") == 2, "The changed prompt is shown, and did not get the old answer."
    assert runner.process.communicate()[0].strip() == "Order 1 was refunded."
    assert traced() == ["look_up 1", "look_up 2", "look_up 3", "refund 1"]
    assert list(map(turn_of, provider.requests)) == [1, 2, 3, 1, 2, 3, 4]


@usually("openai_agents")
def test_a_tool_that_refunds_and_then_raises_is_not_tried_again(provider, monkeypatch, framework):
    """openai-agents would tell the model of the error, and this model would then refund again."""
    monkeypatch.setenv("REFUND_RAISES", "1")
    provider.on("*", runner := Runner())
    runner.run(framework=framework, model=GPT).communicate()

    assert "may be half done" in shell.ask("show", "last")["error"]
    assert "--repeat-effects" in runner.start("retry", "last").communicate()[1]
    assert list(map(turn_of, provider.requests)) == [1, 2] and traced().count("refund 1") == 1


@usually("langchain")
def test_a_bad_reply_is_asked_afresh_and_the_refund_before_it_is_kept(provider, framework):
    endings = ["Order 1 was refunded.", "Oops"]
    model = answer(lambda request: endings.pop() if turn_of(request) == 4 else support_model(request))
    provider.on("*", runner := Runner(serve=model))
    output, errors = runner.run(framework=framework, model=GPT).communicate()

    assert output.strip() == "Order 1 was refunded.", errors
    assert list(map(turn_of, provider.requests)) == [1, 2, 3, 4, 3, 4] and traced().count("refund 1") == 1


@pytest.mark.local_model
def test_it_survives_the_same_on_the_real_local_model(provider, local_model):
    async def forward(request, _):
        async with aiohttp.request("POST", local_model + request.path, json=request.body) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)

    def turn_by_replies(request):
        return 1 + sum(message["role"] == "assistant" for message in request.body["messages"])

    provider.on("*", runner := Runner(fatal=[1, 2, 3], serve=forward, turn_of=turn_by_replies))
    runner.run(framework="without_tool_calls", model=f"openai-chat:{os.environ['LOCAL_MODEL']}")
    output, errors = runner.resume_after_each_kill()

    assert "text" in output, errors
    assert list(map(turn_by_replies, provider.requests)) == [1, 1, 2, 2, 3, 3]
    assert [line.split()[0] for line in traced()] == ["look_up", "refund"]
