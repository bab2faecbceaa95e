"""A server that is not there, or an extra that is not installed, is named."""

import socket
import subprocess
import sys

import pytest

from headway.store import open_store
from tests.cluster.servers import Site

PIPELINE = "write: {run: stage write}"


@pytest.fixture
def alone(tmp_path):
    site = Site(tmp_path)
    site.pipeline(PIPELINE)
    return site


@pytest.fixture(params=["refuses", "says nothing"])
def dead_port(request):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        if request.param == "says nothing":
            ours.listen()
        yield ours.getsockname()[1]


def without(module, site, *arguments):
    code = f"import sys; sys.modules[{module!r}] = None; from headway.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *arguments], cwd=site.folder, capture_output=True)
    assert done.returncode == 2
    return done.stderr.decode()


def test_an_unreachable_postgresql(alone, dead_port):
    url = f"postgresql://me:hunter@127.0.0.1:{dead_port}/jobs"
    said = alone.headway("run", "pipeline.yaml", code=2, HEADWAY_STORE=url).said
    assert f"Cannot connect to PostgreSQL at 127.0.0.1:{dead_port}/jobs" in said
    assert "hunter" not in said


@pytest.mark.parametrize("password", ["hun@ter", "hun/ter", "hun%ter", "hun ter", "hun?ter"])
def test_an_address_with_an_unescaped_password_does_not_show_it(alone, password):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"postgresql://localhost:{password}@127.0.0.1:{ours.getsockname()[1]}/jobs"
        said = alone.headway("runs", code=2, HEADWAY_STORE=url).said
    assert "hun" not in said and "ter@" not in said


def test_a_missing_postgres_extra(alone, monkeypatch):
    monkeypatch.setenv("HEADWAY_STORE", "postgresql:///jobs")
    assert '"postgres" extra' in without("psycopg", alone, "runs")


def test_a_missing_temporal_extra(alone, monkeypatch):
    monkeypatch.setenv("HEADWAY_TEMPORAL", "127.0.0.1:1")
    assert '"temporal" extra' in without("temporalio", alone, "run", "pipeline.yaml")


def test_temporal_without_a_shared_store(alone):
    assert (
        "HEADWAY_STORE" in alone.headway("run", "pipeline.yaml", code=2, HEADWAY_TEMPORAL="127.0.0.1:1").said
    )


def test_a_worker_without_temporal(alone):
    assert "HEADWAY_TEMPORAL" in alone.headway("worker", "pipeline.yaml", code=2).said


@pytest.mark.cluster
@pytest.mark.parametrize("command", ["run", "worker"])
def test_an_unreachable_temporal_leaves_no_run(site, dead_port, command):
    site.pipeline(PIPELINE)
    said = site.headway(command, "pipeline.yaml", code=2, HEADWAY_TEMPORAL=f"127.0.0.1:{dead_port}").said
    assert f"Cannot use Temporal at 127.0.0.1:{dead_port}" in said
    assert open_store().runs.newest() == []


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"TEMPORAL_NAMESPACE": "nowhere"}, "TEMPORAL_NAMESPACE"),
        ({"TEMPORAL_TLS": "true"}, "TEMPORAL_TLS"),
        ({"TEMPORAL_API_KEY": "a-key-implies-tls"}, "does not speak TLS"),
    ],
)
def test_temporals_own_settings_are_used(site, setting, advice):
    site.pipeline(PIPELINE)
    assert advice in site.headway("run", "pipeline.yaml", code=2, **setting).said
