from contextlib import ExitStack, closing

import pytest

from tests.service.serving import Server


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture
def serve():
    with ExitStack() as servers:
        yield lambda *arguments: servers.enter_context(closing(Server(*arguments)))
