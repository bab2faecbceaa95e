import pytest

from tests.cluster.servers import LEASE_SECONDS, Site, fresh_database, setting


@pytest.fixture
def shared(tmp_path, monkeypatch):
    """The local engine on PostgreSQL."""
    with fresh_database() as url:
        monkeypatch.setenv("HEADWAY_STORE", url)
        monkeypatch.setenv("HEADWAY_LEASE", str(LEASE_SECONDS))
        site = Site(tmp_path)
        yield site
        site.close()


@pytest.fixture
def site(shared, monkeypatch):
    monkeypatch.setenv("HEADWAY_TEMPORAL", setting("CLUSTER_TEMPORAL"))
    return shared
