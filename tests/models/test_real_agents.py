"""The makers' own `claude` and `codex` (scripts/agent-clis), pointed at the loopback server."""

import os
from pathlib import Path

import pytest

from tests.models.pipelines import calls_of, run
from tests.models.provider import hang, refuse, say, use_a_tool

CLIS = Path(__file__).parents[2] / ".cache/agent-clis/node_modules/.bin"
CODEX_SETTINGS = """
model = "gpt-5"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = {apps = false, plugins = false, remote_plugin = false, daemon_updates = false}
"""
CODEX_PROVIDERS = {
    "built in": 'openai_base_url = "URL"',
    "custom": 'model_provider = "mine"\nmodel_providers.mine = {name = "mine", base_url = "URL"}',
}
HELLO = {"ask": {"prompt": "Say the word pelican."}}

pytestmark = pytest.mark.skipif(not (CLIS / "codex").exists(), reason="install them with scripts/agent-clis")


@pytest.fixture(params=["claude", "codex, built in", "codex, custom"])
def agent(request, provider, tmp_path, monkeypatch):
    name, _, codex_provider = request.param.partition(", ")
    home = tmp_path / "user"
    home.mkdir()
    chosen = CODEX_PROVIDERS[codex_provider or "custom"].replace("URL", f"{provider.url}/v1")
    (home / "config.toml").write_text(chosen + CODEX_SETTINGS)
    settings = {
        "PATH": f"{CLIS}{os.pathsep}{os.environ['PATH']}",
        **dict.fromkeys(("HOME", "CODEX_HOME"), str(home)),
        **dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY"), "not-a-real-key"),
        **dict.fromkeys(
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY"), "1"
        ),
        # As the proxy too, the server would get anything that was meant for elsewhere.
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "HTTPS_PROXY", "https_proxy"), provider.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
    }
    for variable, value in settings.items():
        monkeypatch.setenv(variable, value)
    return name


def model_requests(provider):
    return [request for request in provider.requests if request.body.get("model") not in (None, "spare")]


def test_it_answers(agent, provider, tmp_path):
    provider.on("*", say("pelican", tokens=(1000, 100)))
    entry = {"agent": agent} if agent == "claude" else {"agent": agent, "price": {"input": 1, "output": 10}}

    record = run(tmp_path, HELLO, models=[entry], spend={"run": 5})

    assert (record.output, record.stages["ask"].error) == ("pelican", None)
    assert record.cost_usd > 0
    assert "Say the word pelican." in str(model_requests(provider)[0].body)


@pytest.mark.parametrize(
    ("behaviour", "kinds"),
    [(refuse(500), ("server_error", "overloaded")), (refuse(401, "Invalid API key"), ("auth",))],
)
def test_its_own_retries_are_off(agent, provider, tmp_path, behaviour, kinds):
    provider.on("*", behaviour)

    record = run(tmp_path, HELLO, models=[{"agent": agent}, provider.entry("openai/spare", say("hi"))])

    [[(_, kind), spare]] = calls_of(record.stages["ask"])
    assert kind in kinds and spare == ("openai/spare", "ok")
    assert len(model_requests(provider)) == 1


def test_it_is_stopped_when_its_provider_hangs(agent, provider, tmp_path):
    provider.on("*", hang)
    chain = [{"agent": agent, "timeout": "1s"}, provider.entry("openai/spare", say("hi"))]

    assert calls_of(run(tmp_path, HELLO, models=chain).stages["ask"]) == [
        [(agent, "timeout"), ("openai/spare", "ok")]
    ]


@pytest.mark.parametrize("agent", ["codex, built in", "codex, custom"], indirect=True)
def test_codex_is_stopped_by_the_request_that_uses_up_the_cap(agent, provider, tmp_path):
    provider.on("*", *[use_a_tool] * 20, say("done"))
    two_cents_a_request = [{"agent": agent, "price": {"input": 10, "output": 100}}]

    first, second = (run(tmp_path, HELLO, models=two_cents_a_request, spend={"day": 0.07}) for _ in range(2))

    assert [record.stages["ask"].failure_kind for record in (first, second)] == ["spend", "spend"]
    assert len(model_requests(provider)) == 4


@pytest.mark.parametrize("agent", ["codex, custom"], indirect=True)
def test_a_free_codex_runs_under_a_cap(agent, provider, tmp_path):
    free = [{"agent": agent, "price": {"input": 0, "output": 0}}]

    assert run(tmp_path, HELLO, models=free, spend={"run": 1}).output == "fine"
