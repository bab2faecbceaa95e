import pytest

from tests.cluster.servers import Site, fresh_database, setting, until

pytestmark = pytest.mark.cluster
AGENTS = """
import os, time, headway

pipeline = headway.Pipeline("agents", deadline="10m", retry={"base": 0})

def note(*words):
    with open("trace", "a") as trace:
        print(*words, os.environ["WHO"], file=trace)

@headway.step
def think(item: int) -> str:
    note("think", item)
    time.sleep(1.5)
    return os.urandom(4).hex()

@headway.step(effect=True)
def charge(item: int, wording: str) -> dict:
    note("charge", item)
    return {"receipt": item}

@headway.step(approved_by="human")
def refund(item: int):
    note("refund", item)

@pipeline.stage(for_each=[0, 1, 2, 3])
def agent(item: int):
    receipt = charge(item, think(item))
    time.sleep(1.5)
    if headway.current().attempt == 1:
        raise ValueError("a bad reply")
    if item == 3:
        refund(item)
    return receipt
"""


def test_items_on_other_workers_replay_and_ask_their_runs_owner(tmp_path, monkeypatch):
    with fresh_database() as url:
        monkeypatch.setenv("HEADWAY_STORE", url)
        monkeypatch.setenv("HEADWAY_TEMPORAL", setting("CLUSTER_TEMPORAL"))
        site = Site(tmp_path)
        try:
            site.write(AGENTS, "agents.py")
            site.workers(2, file="agents.py")
            client = site.start("run", "agents.py", "--json")
            until(lambda: site.record().steps_to_decide, 120)
            site.headway("approve", "last", "agent/3/@refund-1")
            results = client.wait().json["output"]["results"]
        finally:
            site.close()
    assert [each["output"] for each in results] == [{"receipt": item} for item in range(4)]
    done = sorted((what, int(item)) for what, item, _ in site.lines())
    assert done == sorted(
        [("refund", 3), *((what, item) for what in ("think", "charge") for item in range(4))]
    )
    assert len({who for what, _, who in site.lines() if what == "charge"}) == 2
