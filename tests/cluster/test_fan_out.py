"""Items and large artifacts, across workers that share no disk."""

import json
import signal

import psutil
import pytest

from tests.cluster.servers import until

pytestmark = pytest.mark.cluster

ITEMS = 12


def spread(site, options=""):
    """Starts a run, and returns once each item is running: its client, its owner and the other worker."""
    items = f"for_each: {list(range(ITEMS))}, concurrency: {ITEMS}"
    site.pipeline(f"plan: {{run: stage plan}}\neach: {{run: stage item go, {items}{options}}}")
    # Neither has room for all that is sent, so both get some.
    workers = site.workers(2, "--concurrency", ITEMS // 2, "--drain", "0s")
    client = site.start("run", "pipeline.yaml", "--json")
    until(lambda: len(site.labels) == 1 + ITEMS)
    owner = site.running("plan")
    [helper] = [worker for worker in workers if worker is not owner]
    assert on(site, helper), "no item was spread"
    return client, owner, helper


def on(site, worker):
    return [label for label, who in site.lines() if who == worker.name and label != "plan"]


def test_the_stages_of_rows_spread_and_see_their_own_row_and_round(site):
    first = """first: {run: 'echo "$HEADWAY_ITEM"'}"""
    second = """second: {run: 'stage item go >/dev/null; cat "$HEADWAY_IN/first" "$HEADWAY_IN/plan"'}"""
    rows = f"for_each: {list(range(ITEMS))}, concurrency: {ITEMS}, until: second is string, rounds: 1"
    site.pipeline(f"plan: {{run: stage plan}}\neach: {{{rows}, stages: {{{first}, {second}}}}}")
    workers = site.workers(2, "--concurrency", ITEMS // 2, "--drain", "0s")
    client = site.start("run", "pipeline.yaml", "--json")
    until(lambda: len(site.labels) == 1 + ITEMS)
    assert all(on(site, worker) for worker in workers)
    site.touch("go")
    outputs = [result["output"].split() for result in client.wait().json["output"]["results"]]
    assert outputs == [[str(index), site.lines()[0][1]] for index in range(ITEMS)]


def test_slow_items_spread_and_their_results_and_logs_come_together(site):
    client, _, helper = spread(site)
    site.touch("go")
    results = client.wait().json["output"]["results"]
    assert {f"item{r['index']}": r["output"].strip() for r in results} == dict(site.lines()[1:])
    assert f"{on(site, helper)[0]} is on {helper.name}" in site.headway("logs", "last").printed


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_a_lost_helpers_items_are_made_again_and_no_others(site, fault):
    client, _, helper = spread(site)
    lost = on(site, helper)
    helper.send(fault)
    until(lambda: len(site.labels) >= 1 + ITEMS + len(lost))
    site.touch("go")
    client.wait()
    assert sorted(site.labels[1 + ITEMS :]) == sorted(lost)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_owners_items_are_stopped_everywhere_before_any_starts_again(site, fault):
    client, owner, _ = spread(site)
    owner.send(fault)
    until(lambda: len(site.labels) >= 1 + 2 * ITEMS)
    site.touch("go")
    client.wait()
    assert sorted(site.labels[1 + ITEMS :]) == sorted(site.labels[1 : 1 + ITEMS])


def test_a_lost_helpers_effects_are_in_doubt_and_the_others_stand(site):
    client, _, helper = spread(site, ", effect: true")
    helper.send(signal.SIGKILL)
    helper.popen.wait()
    site.touch("go")
    items = client.wait(code=4).json["stages"]["each"]["items"]
    assert {f"item{item['index']}" for item in items if item["status"] == "IN_DOUBT"} == set(on(site, helper))
    assert len(site.labels) == 1 + ITEMS


def test_a_cancel_reaches_items_on_other_workers(site):
    client, _, _ = spread(site)
    site.headway("cancel", "last")
    items = client.wait(code=130).json["stages"]["each"]["items"]
    assert [item["attempts"][0]["processes_stopped"] > 0 for item in items] == [True] * ITEMS


LARGE = """
    import os
    from headway import Pipeline

    job = Pipeline("job", deadline="10m")

    @job.stage
    def numbers() -> list[int]:
        return list(range(20_000))

    @job.stage(for_each="numbers", concurrency=32)
    def square(item: int) -> list:
        if item == 10_000:
            with open("trace", "a") as trace:
                print("halfway", os.environ["WHO"], file=trace)
        return [item * item, os.environ["WHO"]]
"""


@pytest.mark.timeout(600)
def test_twenty_thousand_items_survive_a_change_of_owner(site):
    site.write(LARGE, "job.py")
    workers = site.workers(2, file="job.py")
    client = site.start("run", "job.py", "--quiet")
    site.running("halfway", seconds=300).send(signal.SIGTERM)
    outputs = [result["output"] for result in json.loads(client.wait(seconds=300).printed)["results"]]
    assert [square for square, _ in outputs] == [n * n for n in range(20_000)]
    assert {who for _, who in outputs} == {worker.name for worker in workers}
    assert site.labels == ["halfway"]


def test_a_hundred_megabytes_pass_between_workers_without_being_held(site):
    site.pipeline("""
        make: {run: 'head -c 100000000 /dev/urandom | tee made'}
        check: {run: 'cmp made $HEADWAY_IN/make && stage check', approved_by: human}
    """)
    [maker] = site.workers()
    resting = psutil.Process(maker.popen.pid).memory_info().rss
    client = site.start("run", "pipeline.yaml")
    site.reaches("WAITING")
    assert peak_memory(maker) < resting + 60_000_000
    maker.send(signal.SIGTERM)
    maker.wait()
    [checker] = site.workers()
    site.headway("approve", "last")
    assert client.wait().printed == f"{checker.name}\n"
    assert peak_memory(checker) < resting + 60_000_000


def peak_memory(worker):
    with open(f"/proc/{worker.popen.pid}/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
