"""Real agent frameworks survive being killed. ALL_FRAMEWORK_CASES=1 runs every pairing."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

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
CASES = [
    (framework, model, stream)
    for framework, models in MODELS.items()
    for stream in (False, True)
    for model in (models if os.environ.get("ALL_FRAMEWORK_CASES") else [models[stream % len(models)]])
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

    def __init__(self, fatal=()):
        shutil.copy(Path(__file__).with_name("agents.py"), "support.py")
        self.fatal, self.process = set(fatal), None

    async def __call__(self, request, http):
        if turn_of(request) not in self.fatal:
            return await answer(support_model)(request, http)
        self.fatal.remove(turn_of(request))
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
