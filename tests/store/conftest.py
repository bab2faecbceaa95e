"""One suite for every store: each test that takes `url` or `store` runs on SQLite and on PostgreSQL."""

import os
import subprocess
import sys
import textwrap

import pytest

from headway.store import open_store
from tests.cluster.servers import fresh_database


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.cluster)])
def url(request, monkeypatch):
    if request.param == "sqlite":
        yield ""
        return
    with fresh_database() as fresh:
        monkeypatch.setenv("HEADWAY_STORE", fresh)
        yield fresh


@pytest.fixture
def store(url):
    return open_store()


@pytest.fixture
def spawn(url):
    """Runs code in another process, where `store` is the same store."""
    children = []

    def start(code, *arguments):
        script = "import sys\nfrom headway.store import open_store\nstore = open_store()\n" + textwrap.dedent(
            code
        )
        command = [sys.executable, "-c", script, *map(str, arguments)]
        pipe, env = subprocess.PIPE, {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        children.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=env))
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.communicate()
