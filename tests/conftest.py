import os
import sys

import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a home of its own, and none inherits a store or an engine."""
    for name in ("HEADWAY_STORE", "HEADWAY_TEMPORAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True, scope="session")
def scripts_on_path():
    """Stages and examples say `python` and `headway`: those of the environment under test."""
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
