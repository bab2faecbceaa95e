"""Workers and servers that die, freeze or drain in the middle of a run."""

import signal
import time

import pytest

from headway.store import open_store
from tests.cluster.servers import LEASE_SECONDS, outage, until

pytestmark = pytest.mark.cluster

THREE_STAGES = """
    plan: {run: stage plan}
    write: {run: stage write go, budget: 15m}
    publish: {run: stage publish, effect: true}
"""
EFFECT = """
    publish: {run: stage publish go, effect: true}
    announce: {run: stage announce}
"""


def statuses(record, stage):
    return [attempt.status for attempt in record.stage(stage).attempts]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_workers_stage_moves_on_within_its_old_budget(site, fault):
    site.pipeline(THREE_STAGES)
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    lost = site.running("write")
    stage_deadline = site.record().stage("write").stage_deadline_at
    lost.send(fault)

    until(lambda: site.labels.count("write") == 2, seconds=LEASE_SECONDS + 30)
    assert site.record().status == "RUNNING"
    site.touch("go")
    client.wait()
    record = site.record()
    assert site.labels == ["plan", "write", "write", "publish"]
    assert statuses(record, "write") == ["INTERRUPTED", "SUCCEEDED"]
    assert record.stage("write").stage_deadline_at == stage_deadline
    assert record.stage("write").output.strip() != lost.name

    if fault is signal.SIGSTOP:
        lost.send(signal.SIGCONT)
        until(lambda: "could not renew its lease" in lost.said)
        assert (site.record().state, len(site.labels)) == (record.state, 4)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_workers_effect_is_in_doubt_and_never_repeated(site, fault):
    site.pipeline(EFFECT)
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    lost = site.running("publish")
    lost.send(fault)
    client.wait(code=4)
    site.touch("go")
    lost.send(signal.SIGCONT)
    assert site.record().stage("publish").status == "IN_DOUBT"

    site.headway("reconcile", "last", "publish", "--happened")
    assert site.labels == ["publish", "announce"]
    assert open_store().letters.find("last").status == "resolved"


def test_a_worker_that_wakes_with_a_finished_stage_starts_nothing(site):
    site.pipeline(THREE_STAGES)
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    frozen = site.running("write")
    frozen.send(signal.SIGSTOP)
    site.touch("go")
    client.wait()
    frozen.send(signal.SIGCONT)
    until(lambda: "could not renew its lease" in frozen.said)
    assert site.labels == ["plan", "write", "write", "publish"]


@pytest.mark.parametrize("server", ["temporal", "postgres"])
def test_an_effect_runs_on_through_a_servers_restart(site, server, monkeypatch):
    monkeypatch.setenv("HEADWAY_LEASE", "30s" if server == "postgres" else "4s")
    site.pipeline(EFFECT)
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    site.running("publish")
    until(lambda: "publish is running" in client.said)
    with outage(server):
        time.sleep(3)
        if server == "postgres":
            site.touch("go")
            time.sleep(1)
    time.sleep(2)
    site.touch("go")
    client.wait()
    assert (site.labels, statuses(site.record(), "publish")) == (["publish", "announce"], ["SUCCEEDED"])
    site.headway("run", "pipeline.yaml")


def test_an_outage_longer_than_the_lease_stops_the_stage_and_loses_no_run(site):
    site.pipeline(THREE_STAGES.replace("stage plan}", "stage plan, effect: true}"))
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    worker = site.running("write")
    time.sleep(LEASE_SECONDS / 2)
    with outage("postgres"):
        until(lambda: "was let go" in worker.said)
    until(lambda: site.labels.count("write") == 2)
    site.touch("go")
    client.wait()
    assert site.labels == ["plan", "write", "write", "publish"]


def test_a_verdict_given_while_temporal_is_down_is_acted_on(site):
    site.pipeline("publish: {run: stage publish, approved_by: human}")
    [worker] = site.workers()
    client = site.start("run", "pipeline.yaml")
    until(lambda: "waits" in worker.said)
    with outage("temporal"):
        assert "Temporal" in site.headway("approve", "last").said
    client.wait()
    assert site.labels == ["publish"]


def test_draining_lets_an_effect_finish_and_hands_the_rest_on(site):
    site.pipeline(EFFECT)
    site.workers(2, "--drain", "0s")
    client = site.start("run", "pipeline.yaml")
    draining = site.running("publish")
    draining.send(signal.SIGTERM)
    until(lambda: "Draining" in draining.said)
    time.sleep(1)
    site.touch("go")
    draining.wait()
    client.wait()
    assert site.labels == ["publish", "announce"]
    assert site.running("announce") is not draining
    assert statuses(site.record(), "announce") == ["SUCCEEDED"]


def test_draining_moves_a_stage_that_outlasts_its_patience(site):
    site.pipeline(THREE_STAGES)
    site.workers(2, "--drain", "1s")
    client = site.start("run", "pipeline.yaml")
    draining = site.running("write")
    draining.send(signal.SIGTERM)
    draining.wait()
    site.touch("go")
    client.wait()
    assert site.labels == ["plan", "write", "write", "publish"]


def test_a_second_signal_stops_an_effect_too(site):
    site.pipeline(EFFECT)
    site.workers(2)
    client = site.start("run", "pipeline.yaml")
    draining = site.running("publish")
    draining.send(signal.SIGINT)
    until(lambda: "Draining" in draining.said)
    time.sleep(0.3)
    draining.send(signal.SIGINT)
    draining.wait()
    client.wait(code=4)
    assert site.labels == ["publish"]


def test_without_temporal_another_machine_resumes_a_frozen_owners_run(shared):
    shared.pipeline(THREE_STAGES)
    frozen = shared.start("run", "pipeline.yaml")
    shared.running("write")
    frozen.send(signal.SIGSTOP)
    shared.reaches("INTERRUPTED")
    second = shared.start("resume", "last")
    until(lambda: shared.labels.count("write") == 2)
    frozen.send(signal.SIGCONT)
    assert "lease" in frozen.wait(code=1).said
    shared.touch("go")
    second.wait()
    assert shared.labels == ["plan", "write", "write", "publish"]
