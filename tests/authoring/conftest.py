import sys
from textwrap import dedent

import pytest

from headway import PipelineError
from headway.authoring import load


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves a file in the test's folder, which is also the current one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)

    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    yield save
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def spec_of(write):
    return lambda text: load(write("p.yaml", text)).spec


@pytest.fixture
def refusal(write):
    def message(text, name="p.yaml"):
        write(name, text)
        with pytest.raises(PipelineError) as caught:
            load(name)
        return str(caught.value)

    return message
