import pytest

import headway
from tests.cluster.servers import Site, fresh_database, setting

ON_SERVERS = [pytest.param(name, marks=pytest.mark.cluster) for name in ("postgres", "temporal")]


class SharedSite(Site):
    """Its processes use the test's home, as those on one machine do."""

    def __init__(self, folder, home, engine):
        super().__init__(folder)
        self.engine, self._home = engine, home

    def start(self, *arguments, **env):
        return super().start(*arguments, **{"HEADWAY_HOME": str(self._home), **env})

    def load(self, file="pipeline.yaml"):
        """On Temporal, this also starts a worker for the file."""
        if self.engine == "temporal":
            self.workers(file=file)
        return headway.Pipeline.load(self.folder / file)

    def close(self):
        self.write("deadline: 1s\nstages: {a: {run: 'true'}}", "any.yaml")
        headway.Pipeline.load(self.folder / "any.yaml").drain(0)
        super().close()


@pytest.fixture
def site(request, tmp_path, home, monkeypatch):
    engine = getattr(request, "param", "sqlite")
    if engine != "sqlite":
        database = fresh_database()
        monkeypatch.setenv("HEADWAY_STORE", database.__enter__())
        request.addfinalizer(lambda: database.__exit__(None, None, None))
    if engine == "temporal":
        monkeypatch.setenv("HEADWAY_TEMPORAL", setting("CLUSTER_TEMPORAL"))
    monkeypatch.setenv("WHO", "test")
    site = SharedSite(tmp_path, home, engine)
    yield site
    site.close()


everywhere = pytest.mark.parametrize("site", ["sqlite", *ON_SERVERS], indirect=True)
on_both_stores = pytest.mark.parametrize("site", ["sqlite", ON_SERVERS[0]], indirect=True)
