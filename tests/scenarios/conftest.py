import pytest

from tests.cluster.servers import Site, fresh_database, setting
from tests.scenarios.runners import RealRunner, SimulatedRunner

ON_SERVERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("postgres", "temporal")]


@pytest.fixture(params=["simulated", "local", *ON_SERVERS])
def engine(request, tmp_path, monkeypatch):
    if request.param in ("simulated", "local"):
        yield (SimulatedRunner if request.param == "simulated" else RealRunner)(tmp_path)
        return
    with fresh_database() as url:
        monkeypatch.setenv("HEADWAY_STORE", url)
        runner, site = RealRunner(tmp_path), Site(tmp_path)
        if request.param == "temporal":
            monkeypatch.setenv("HEADWAY_TEMPORAL", setting("CLUSTER_TEMPORAL"))
            runner.serve = site.workers
        yield runner
        site.close()
