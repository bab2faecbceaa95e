import json
import subprocess

import pytest

from tests.effects.services import counting_server, serving


@pytest.fixture
def service(monkeypatch):
    with serving(counting_server()) as server:
        monkeypatch.setenv("SERVICE", server.url)
        yield server


@pytest.fixture
def cli(tmp_path):
    """Runs `headway ... --json` in the test's folder, and gives the exit code and the record."""

    def run(*words):
        done = subprocess.run(["headway", *words, "--json"], cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        run.stderr = done.stderr
        return done.returncode, json.loads(done.stdout or "null")

    return run
