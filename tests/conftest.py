import os
import sys
from weakref import WeakValueDictionary

import pytest

from headway.runtime import defined_steps


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a home of its own, and none inherits a store or an engine."""
    for name in ("HEADWAY_STORE", "HEADWAY_TEMPORAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True, scope="session")
def spare_home(tmp_path_factory):
    """Code that runs outside the `home` fixture must not reach the developer's own home."""
    os.environ["HEADWAY_HOME"] = str(tmp_path_factory.mktemp("spare-home"))


@pytest.fixture(autouse=True)
def own_steps_only(request, monkeypatch):
    """A program that defines a step gets the gateway, so no test may see the steps of another."""
    own = (f"{request.module.__name__}:", f"{request.path.stem}:")
    kept = {address: step for address, step in defined_steps.by_address.items() if address.startswith(own)}
    monkeypatch.setattr(defined_steps, "by_address", WeakValueDictionary(kept))


@pytest.fixture(autouse=True, scope="session")
def scripts_on_path():
    """Stages and examples say `python` and `headway`: those of the environment under test."""
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
