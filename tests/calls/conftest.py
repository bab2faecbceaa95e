import pytest

from tests.models.conftest import local_model, no_real_provider, provider  # noqa: F401


@pytest.fixture(autouse=True)
def pointed_at_the_provider(no_real_provider, provider, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "the-openai-key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-anthropic-key")
