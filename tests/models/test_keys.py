import subprocess
import sys

import pytest

from headway import AllModelsFailed, Models
from headway.core.errors import PermanentError
from headway.core.spec import ModelEntry
from headway.models.callers import CallContext
from headway.models.endpoints import endpoint_of
from tests.models.provider import Provider, refuse

SECRETS = {
    "OPENAI_API_KEY": "secret-openai",
    "OPENAI_ADMIN_KEY": "secret-admin",
    "OPENAI_ORG_ID": "secret-organization",
    "OPENAI_PROJECT_ID": "secret-project",
    "OPENAI_CUSTOM_HEADERS": "X-Gateway: secret-header\nAuthorization: Bearer secret-gateway",
    "ANTHROPIC_API_KEY": "secret-anthropic",
    "ANTHROPIC_AUTH_TOKEN": "secret-token",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: secret-header",
    "GEMINI_API_KEY": "secret-gemini",
    "OPENROUTER_API_KEY": "secret-router",
}


@pytest.mark.parametrize("name", ["openai", "anthropic", "ollama", "gemini", "openrouter"])
def test_nothing_of_a_providers_goes_to_another_base_url(provider, monkeypatch, name):
    for variable, value in SECRETS.items():
        monkeypatch.setenv(variable, value)

    Models([provider.entry(f"{name}/m")]).ask("Hello")

    assert "secret" not in str(provider.requests[0].headers)


def test_a_key_goes_where_api_key_env_or_the_sdks_own_variable_points(provider, monkeypatch):
    monkeypatch.setenv("MINE", " my-key\n")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "my-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("OLLAMA_HOST", provider.url.removeprefix("http://"))

    for entry in (provider.entry("openai/m", api_key_env="MINE"), "anthropic/m", "ollama/m"):
        Models([entry]).ask("Hello")

    assert [(request.path, request.headers["authorization"]) for request in provider.requests] == [
        ("/v1/chat/completions", "Bearer my-key"),
        ("/v1/messages", "Bearer my-token"),
        ("/v1/chat/completions", "Bearer none"),
    ]


@pytest.mark.parametrize("name", ["openai", "anthropic", "gemini", "openrouter"])
def test_each_provider_takes_only_its_own_key_and_names_it_when_missing(name):
    entry, variable = ModelEntry(model=f"{name}/m"), f"{name.upper()}_API_KEY"
    others = {other: value for other, value in SECRETS.items() if not other.startswith(name.upper())}

    assert endpoint_of(entry, SECRETS).key == SECRETS[variable]
    with pytest.raises(PermanentError, match=f"{variable} is not set"):
        endpoint_of(entry, others)


def test_an_entry_without_its_key_is_passed_over(provider):
    chain = [provider.entry("openai/a", api_key_env="UNSET_KEY"), provider.entry("openai/b")]

    assert Models(chain).ask("Hello").model == "openai/b"
    with pytest.raises(AllModelsFailed, match="UNSET_KEY is not set"):
        Models(chain[:1]).ask("Hello")
    assert not provider.asked("a")


def test_a_key_that_the_server_repeats_is_masked(provider, monkeypatch):
    monkeypatch.setenv("GATEWAY", "abcdef123456")

    with pytest.raises(AllModelsFailed, match=r"Wrong key: \*\*\*"):
        Models(
            [provider.entry("openai/m", refuse(401, "Wrong key: abcdef123456"), api_key_env="GATEWAY")]
        ).ask("Hi")


def test_a_redirect_is_not_followed(provider):
    with Provider() as elsewhere, pytest.raises(AllModelsFailed, match="307"):
        moved = refuse(307, headers={"location": f"{elsewhere.url}/v1/messages"})
        Models([provider.entry("anthropic/m", moved)], attempts=1).ask("Hello")

    assert not elsewhere.requests


def test_a_chain_needs_no_sdk_and_leaves_nothing_on_stderr(provider):
    entries = [provider.entry("anthropic/m"), provider.entry("openai/m")]
    code = f"""
import sys, headway
sys.modules.update(dict.fromkeys(["anthropic", "openai"]))
for entry in {entries}:
    print(headway.Models([entry]).ask("Hi"))
"""

    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert (ended.stdout, ended.stderr) == ("fine\nfine\n", "")


def test_the_sdks_own_settings_go_to_the_address_that_the_sdk_would_use(provider, monkeypatch):
    for variable, value in {
        **SECRETS,
        "OPENAI_BASE_URL": provider.url,
        "ANTHROPIC_BASE_URL": provider.url,
    }.items():
        monkeypatch.setenv(variable, value)

    Models("openai/m").ask("Hello")
    Models("anthropic/m").ask("Hello")

    to_openai, to_anthropic = (request.headers for request in provider.requests)
    assert (
        to_openai.items()
        >= {
            "openai-organization": "secret-organization",
            "openai-project": "secret-project",
            "x-gateway": "secret-header",
            "authorization": "Bearer secret-gateway",
        }.items()
    )
    assert to_anthropic.items() >= {"x-api-key": "secret-anthropic", "x-gateway": "secret-header"}.items()
    assert "secret-organization" not in str(to_anthropic)


def test_the_repr_of_a_call_context_has_no_variables():
    unused = dict.fromkeys(
        ("store", "stage_context", "supervisor", "policy", "is_cut_off", "time_for_retries")
    )

    assert "sk-secret" not in repr(CallContext(environment={"OPENAI_API_KEY": "sk-secret"}, **unused))
