import pytest

from tests.models.conftest import local_model, no_real_provider, provider  # noqa: F401


@pytest.fixture(autouse=True)
def pointed_at_the_provider(no_real_provider, provider, tmp_path, monkeypatch):  # noqa: F811
    """As the proxy too, the loopback server would get anything that was meant for elsewhere."""
    monkeypatch.chdir(tmp_path)
    variables = {
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "OPENAI_API_KEY": "the-openai-key",
        "ANTHROPIC_API_KEY": "the-anthropic-key",
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "HTTPS_PROXY", "https_proxy"), provider.url),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
