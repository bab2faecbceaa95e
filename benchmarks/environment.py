"""The peers' own virtual environment, and the settings that every benchmark runs under."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / "benchmarks/peers.txt"
VENV = ROOT / ".venv-peers"
PYTHON = VENV / "bin/python"

_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
}
# These could point a benchmark at the user's own store, account or collector.
_OWN_SETTINGS = ("HEADWAY_", "PREFECT_", "DBOS_", "LANGCHAIN_", "LANGSMITH_", "TEMPORAL_", "OTEL_")


def keep_to_this_machine():
    for name in [name for name in os.environ if name.startswith(_OWN_SETTINGS)]:
        del os.environ[name]
    os.environ.update(_NO_TELEMETRY)


def install():
    """Makes the environment, unless it was made from the present pins."""
    # pip compiles the peers as it installs them, but not an editable install.
    compileall.compile_dir(ROOT / "src", quiet=1)
    stamp, pins = VENV / ".installed", PEERS.read_text() + (ROOT / "pyproject.toml").read_text()
    if stamp.exists() and stamp.read_text() == pins:
        return
    print(f"Installing Headway and its peers in {VENV.name}", flush=True)
    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", VENV], check=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--editable", f"{ROOT}[all]", "--requirement", PEERS], check=True)
    stamp.write_text(pins)
