import time
from pathlib import Path

import pytest

import headway
from tests.cluster.servers import fresh_database


class Trace:
    """What really ran, in any process."""

    def __init__(self, path):
        self.path = str(path)

    def __call__(self, *words):
        with open(self.path, "a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    @property
    def lines(self):
        return Path(self.path).read_text().splitlines() if Path(self.path).exists() else []


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "trace")


@pytest.fixture(params=["process", "task", pytest.param("postgres", marks=pytest.mark.cluster)])
def pipeline(request, monkeypatch):
    """A pipeline for async stages, in each isolation and store."""
    options = {"deadline": "2m", "grace": "2s", "retry": {"base": "1ms"}, "gateway": False}
    if request.param != "postgres":
        yield headway.Pipeline("agent", isolation=request.param, **options)
        return
    with fresh_database() as url:
        monkeypatch.setenv("HEADWAY_STORE", url)
        yield headway.Pipeline("agent", isolation="task", **options)


def outage_until(attempt):
    """Ends the attempt in a way that keeps everything."""
    if headway.current().attempt < attempt:
        raise headway.TransientError("The provider is down.", kind="overloaded")


def failed(start, *arguments, **options):
    with pytest.raises(headway.RunFailed) as raised:
        start(*arguments, **options)
    return raised.value.run


def waiting_step(pipeline, run, other_than=()):
    """Returns the record of the next step that asks a person."""
    give_up_at = time.monotonic() + 60
    while time.monotonic() < give_up_at:
        record = pipeline.record(run)
        assert record.finished_at is None, record.error
        for unit in record.state.units():
            if unit.spec and unit.status == "WAITING" and unit.approval.review_digest not in other_than:
                return record.stage(unit.path)
        time.sleep(0.02)
    raise AssertionError("No step came to wait.")
