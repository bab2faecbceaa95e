"""Which stages are behind the gateway, and where their requests go from there."""

import json
import os
import sys
from pathlib import Path

import pytest

from headway import UsageError
from headway.runtime.gateway_variables import PROVIDER_OF, Upstreams, without_gateway
from tests.cli.shell import ask, headway
from tests.gateway.stages import ONE_CALL_USD, script
from tests.models.pipelines import run, write
from tests.models.provider import Provider, say

PRINT_VARIABLES = {"run": [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]}
KEYS = {"openai": "sk-proj-made-up", "anthropic": "sk-ant-made-up"}
LOADS = "import dotenv\ndotenv.load_dotenv()\nprint(ask(), end='')"
LOADS_UNSEEN = "getattr(__import__('dot' 'env'), 'load_dot' 'env')()\nprint(ask(), end='')"


@pytest.fixture
def other():
    with Provider() as server:
        server.on("*", say("from the other"))
        yield server


@pytest.mark.parametrize(
    ("pipeline", "stage", "is_on"),
    [
        ({}, {}, False),
        ({"models": ["openai/gpt-4o"]}, {}, False),
        ({"spend": {"day": 1}}, {}, True),
        ({}, {"spend": 1}, True),
        ({}, {"models": ["openai/gpt-4o"]}, True),
        ({"gateway": True}, {}, True),
        ({"gateway": False, "spend": {"run": 1}}, {}, False),
        ({"gateway": False}, {"gateway": "live"}, True),
        ({"spend": {"run": 1}}, {"gateway": False}, False),
    ],
)
def test_when_it_is_on(provider, tmp_path, pipeline, stage, is_on):
    variables = json.loads(run(tmp_path, {"env": PRINT_VARIABLES | stage}, **pipeline).output)

    assert variables["OPENAI_BASE_URL"].startswith(provider.url + "/") is not is_on
    assert (PROVIDER_OF.keys() <= variables.keys()) is is_on


def test_a_run_that_does_not_use_it_does_not_import_it(tmp_path):
    path = write(tmp_path, {"a": {"run": "true"}})

    printed = headway("run", path, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr

    assert "headway.execution.executor" in printed
    assert "aiohttp" not in printed and "models.gateway" not in printed


@pytest.mark.parametrize(
    ("given", "variable", "path", "url"),
    [
        ({}, "OPENAI_BASE_URL", "/v1/responses", "https://api.openai.com/v1/responses"),
        ({"OPENAI_API_BASE": "http://a/x/"}, "OPENAI_BASE_URL", "/v1/models", "http://a/x/models"),
        (
            {"OPENAI_API_BASE": "http://a", "OPENAI_BASE_URL": "http://b"},
            *("OPENAI_API_BASE", "/v1/models", "http://a/models"),
        ),
        ({}, "ANTHROPIC_BASE_URL", "/v1/messages", "https://api.anthropic.com/v1/messages"),
        ({}, "ANTHROPIC_BASE_URL", "/messages", "https://api.anthropic.com/v1/messages"),
        (
            {"ANTHROPIC_BASE_URL": "http://a/x/v1"},
            "ANTHROPIC_BASE_URL",
            "/messages",
            "http://a/x/v1/messages",
        ),
        ({"ANTHROPIC_BASE_URL": "http://a/x"}, "ANTHROPIC_BASE_URL", "/messages", "http://a/x/messages"),
        (
            {"ANTHROPIC_API_BASE": "http://a/v1/messages"},
            *("ANTHROPIC_API_BASE", "/v1/messages", "http://a/v1/messages"),
        ),
    ],
)
def test_the_address_is_the_one_that_the_client_would_have_used(given, variable, path, url):
    assert "".join(Upstreams.of(given).route(variable, path, KEYS[PROVIDER_OF[variable]])) == url


@pytest.mark.parametrize(
    "given", [{}, {"OPENAI_BASE_URL": "http://a", "no_proxy": "corp"}, {"NO_PROXY": "*", "OTHER": "x"}]
)
def test_its_variables_can_be_taken_back(given):
    behind = given | Upstreams.of(given).pointed_at("http://127.0.0.1:1/token")

    assert behind["NO_PROXY"] == behind["no_proxy"] in ("127.0.0.1", "corp,127.0.0.1", "*")
    assert without_gateway(behind) == given


def test_an_azure_client_is_given_no_second_address():
    variables = Upstreams.of({"AZURE_OPENAI_ENDPOINT": "http://a"}).pointed_at("http://127.0.0.1:1/token")

    assert "OPENAI_BASE_URL" not in variables and "ANTHROPIC_BASE_URL" in variables


@pytest.mark.parametrize(
    ("command", "is_on"),
    [
        ("docker run --rm \\\n -e OPENAI_BASE_URL image", False),
        ("docker run --network host -e OPENAI_BASE_URL image", True),
        ("docker build .", True),
    ],
)
def test_a_container_is_not_given_an_address_that_it_cannot_reach(provider, tmp_path, command, is_on):
    stage = {"run": f"docker() {{ :; }}\n{command}\nprintenv OPENAI_BASE_URL", "gateway": True}

    assert (run(tmp_path, {"a": stage}).output != f"{provider.url}/v1\n") is is_on


@pytest.mark.parametrize("url", ["localhost:8000/v1", "http://[bad", "http://", "http://a:99999"])
def test_an_address_that_is_none_is_named(url):
    with pytest.raises(UsageError, match="OPENAI_API_BASE is not an address"):
        Upstreams.of({"OPENAI_API_BASE": url}).route("OPENAI_BASE_URL", "/v1/models")


def test_a_script_among_the_env_files_is_read_silently():
    Path(".envrc").write_text("use nix\nif true; then\n  export A=1\nfi")

    assert headway("exec", "--deadline", "1m", "--gateway", "true").stderr == ""


def test_the_stages_own_address_and_proxy_are_used(provider, other, tmp_path):
    env = {"OPENAI_BASE_URL": "http://models.invalid/v1", "http_proxy": other.url, "no_proxy": "corp"}

    record = run(tmp_path, {"ask": script(gateway=True, env=env)})

    assert record.output == "from the other"
    assert [request.headers["host"] for request in other.requests] == ["models.invalid"]


@pytest.mark.parametrize(("code", "key_in_file"), [(LOADS, True), (LOADS, False), (LOADS_UNSEEN, True)])
def test_an_address_in_a_dot_env_that_it_loads(provider, other, tmp_path, monkeypatch, code, key_in_file):
    monkeypatch.delenv("OPENAI_BASE_URL")
    Path(".env").write_text(
        f"OPENAI_BASE_URL={other.url}/v1\n" + key_in_file * "OPENAI_API_KEY=the-files-key"
    )
    if key_in_file:
        monkeypatch.delenv("OPENAI_API_KEY")

    record = run(tmp_path, {"ask": script(code, gateway=True)})

    assert (record.output, provider.requests) == ("from the other", [])
    assert record.cost_usd == pytest.approx(ONE_CALL_USD)


def test_a_dot_env_that_it_does_not_load_is_left_alone(other, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name in (".env", ".env.example"):
        Path(name).write_text(f"OPENAI_BASE_URL={other.url}/v1\nOPENAI_API_KEY=the-files-key")

    [stage] = ask("check", write(tmp_path, {"ask": script(gateway=True)}))["stages"]

    assert stage["gateway"]["openai"] == "https://api.openai.com/v1"


@pytest.mark.parametrize(("key", "answer"), [("the-test-key", "from the other"), ("another", "error")])
def test_among_several_files_the_key_decides(provider, other, tmp_path, monkeypatch, key, answer):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    for name, server in (("live", provider), ("test", other), ("example", provider)):
        Path(f".env.{name}").write_text(f"OPENAI_BASE_URL={server.url}/v1\nOPENAI_API_KEY=the-{name}-key")
    code = (
        "# See .env.example, .env.live and .env.test\nprint(post('/chat/completions', {'model': 'gpt-4o'}))"
    )

    assert answer in run(tmp_path, {"ask": script(code, gateway=True)}).output
    assert provider.requests == []


def test_a_key_is_not_sent_on_a_guess(provider, other, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    Path(".env").write_text(f"OPENAI_BASE_URL={other.url}/v1")

    record = run(tmp_path, {"ask": script("print(post('/chat/completions', {}))", gateway=True)})

    assert "cannot tell whether the program takes its address from" in record.output
    assert provider.requests == other.requests == []


@pytest.mark.parametrize("key", [None, "ollama", "sk-or-v1-made-up", "sk-" + "0a" * 24, KEYS["anthropic"]])
def test_only_its_own_keys_go_to_a_provider_by_default(key):
    with pytest.raises(UsageError, match="Set OPENAI_BASE_URL to the address that the program uses"):
        Upstreams.of({}).route("OPENAI_BASE_URL", "/v1/chat/completions", key)


@pytest.mark.parametrize(
    ("command", "is_said"),
    [
        ("python -c 'load_dotenv(override=True)'", True),
        ("set -a; . ./.env; node agent.mjs", True),
        ("python -c 'load_dotenv()'", False),
    ],
)
def test_check_says_when_a_dot_env_would_go_round_the_cap(tmp_path, command, is_said):
    Path(".env").write_text("OPENAI_BASE_URL=https://models.invalid/v1")

    printed = headway("check", write(tmp_path, {"ask": {"run": command}}, spend={"run": 1})).stdout

    assert ("go round the gateway" in printed) is is_said


def test_check_prints_the_addresses_and_what_a_cap_cannot_see(provider, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    Path(".env").write_text("OPENAI_BASE_URL=https://me:hunter2@models.invalid/v1")
    stages = {"seen": script(LOADS, models=["openai/gpt-4o"]), "unseen": {"run": "true", "gateway": False}}

    printed = headway("check", write(tmp_path, stages, spend={"run": 1})).stdout

    assert (
        f"seen: gateway to https://models.invalid/v1 and {provider.url}, falls back to openai/gpt-4o"
        in printed
    )
    assert "unseen: with gateway: false" in printed and "cannot see a hard-coded address" in printed
    assert "hunter2" not in printed


def test_show_says_what_a_cap_did_not_see(provider, tmp_path):
    stages = {"seen": script(), "hard": script(f"ask(base_url='{provider.url}/v1')", "hard.py")}
    run(tmp_path, stages, spend={"run": 1})

    assert "The spend cap saw no model call from hard. It cannot see" in headway("show", "last").stdout
