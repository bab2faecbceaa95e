"""The real scheduler, engine and store, under a wall clock that the test sets."""

import asyncio
import functools
import logging
from datetime import datetime
from pathlib import Path

from headway.core.errors import StoreError
from headway.core.schedule import MOST_MISSED
from headway.engines.engine import Engine
from headway.engines.launcher import Launcher
from headway.engines.run_manager import RunManager
from headway.runtime.clock import Clock, active_clock
from headway.service.catalog import Catalog
from headway.service.periodic_tasks import PeriodicTasks
from headway.service.scheduler import Scheduler
from headway.store import open_store
from headway.store.prune import prune
from headway.views.records import RunRecord
from tests.cli.shell import pipeline
from tests.service.serving import lines_of, until_file

HOURLY = '"0 * * * *"'


def at(text):
    return datetime.fromisoformat(text).timestamp()


def hour(number, minute=0):
    return at("2027-01-04T00:00Z") + 3600 * number + 60 * minute


class SetClock(Clock):
    now = 0.0

    def wall(self):
        return self.now


def on_a_set_clock(test):
    @functools.wraps(test)
    def run(*arguments, **options):
        async def main():
            active_clock.set(SetClock())
            await test(*arguments, **options)

        asyncio.run(main())

    return run


def scheduled(schedule, stage="{run: 'echo ran >> ran'}", more=""):
    return pipeline(f"a: {stage}", f"deadline: 90s\nschedule: {schedule}\nalerts: [json://localhost]\n{more}")


class Rig:
    def __init__(self, file="job.yaml"):
        engine = Engine(RunManager(open_store(), deliver_alerts=False))
        self.catalog, self.launcher, self.tasks = (
            Catalog([file]),
            Launcher(engine, logging.getLogger("headway.serve")),
            PeriodicTasks(),
        )
        self.scheduler = Scheduler(engine, self.catalog, self.launcher, self.tasks)

    async def tick(self, *instants, wait=True):
        for instant in instants:
            active_clock.get().now = instant
            await self.scheduler.tick()
            await self.scheduler.settled()
            while wait and self.launcher.records():
                await asyncio.sleep(0.002)


def slots(status):
    return sorted(run.slot for run in open_store().runs.newest(limit=1000) if run.status == status)


def alerts():
    return list(open_store().outbox.owed().values())


@on_a_set_clock
async def test_daily_slots_run_once_on_both_daylight_saving_days_through_restarts():
    for cron, day, expected in [
        ("30 2", "2027-03-14", "03:00-04:00"),
        ("30 1", "2027-03-14", "01:30-05:00"),
        ("30 2", "2027-11-07", "02:30-05:00"),
        ("30 1", "2027-11-07", "01:30-04:00"),
    ]:
        before = slots("SUCCEEDED")
        scheduled(f'{{cron: "{cron} * * *", timezone: America/New_York}}')
        for minutes in range(0, 6 * 60, 10):
            await Rig().tick(at(f"{day}T04:00Z") + 60 * minutes)
        assert set(slots("SUCCEEDED")) - set(before) == {at(f"{day}T{expected}")}
    assert len(lines_of("ran")) == 4
    assert not slots("MISSED")


@on_a_set_clock
async def test_a_first_start_has_no_past():
    scheduled(HOURLY)
    await Rig().tick(hour(6, 1), hour(6, 59), hour(7))
    assert (slots("SUCCEEDED"), slots("MISSED")) == ([hour(7)], [])


@on_a_set_clock
async def test_a_restart_runs_a_slot_that_is_still_in_time_with_a_whole_deadline():
    scheduled(f"{{cron: {HOURLY}, start_within: 10m}}")
    for instant in (hour(5, 30), hour(6, 9), hour(6, 9), hour(7, 11), hour(7, 12)):
        await Rig().tick(instant)
    assert (slots("SUCCEEDED"), slots("MISSED")) == ([hour(6)], [hour(7)])
    assert open_store().runs.by_slot("job", hour(6)).deadline_at == hour(6, 9) + 90
    assert [alert.kind for alert in alerts()] == ["missed"]


@on_a_set_clock
async def test_a_long_sleep_gives_one_run_one_alert_and_few_rows():
    scheduled(HOURLY)
    await Rig().tick(hour(0, 30), hour(5000, 30), hour(5000, 31))
    assert (slots("SUCCEEDED"), lines_of("ran")) == ([hour(5000)], ["ran"])
    assert slots("MISSED") == [hour(n) for n in range(5000 - MOST_MISSED, 5000)]
    [alert] = alerts()
    assert "missed since 2027-01-04T01:00:00" in alert.text


@on_a_set_clock
async def test_a_clock_that_steps_back_doubles_nothing():
    scheduled(HOURLY)
    await Rig().tick(hour(5, 59), hour(6), hour(7), hour(5, 30), hour(6), hour(7), hour(8))
    assert slots("SUCCEEDED") == [hour(6), hour(7), hour(8)]
    assert (len(lines_of("ran")), alerts()) == (3, [])


@on_a_set_clock
async def test_a_clock_that_was_years_ahead_does_not_stall_the_schedule():
    scheduled(HOURLY)
    await Rig().tick(hour(5, 30), hour(90_000), hour(5, 31), hour(6))
    assert slots("SUCCEEDED") == [hour(6), hour(90_000)]


@on_a_set_clock
async def test_a_pruned_slot_does_not_run_again():
    scheduled(HOURLY)
    await Rig().tick(hour(5, 59), hour(6))
    assert prune(open_store(), hour(7), dry_run=False)[0] == 1
    await Rig().tick(hour(6, 1))
    assert lines_of("ran") == ["ran"]


@on_a_set_clock
async def test_two_schedulers_share_the_slots():
    scheduled(HOURLY)
    rigs = [Rig(), Rig()]
    for instant in (hour(0, 30), *map(hour, range(1, 6)), hour(9)):
        await asyncio.gather(*(rig.tick(instant) for rig in rigs))
    assert len(lines_of("ran")) == len(slots("SUCCEEDED")) == 6
    assert (slots("MISSED"), len(alerts())) == ([hour(6), hour(7), hour(8)], 1)


@on_a_set_clock
async def test_a_changed_or_paused_schedule_starts_afresh():
    scheduled('"0 23 * * *"')
    await Rig().tick(hour(0))
    scheduled(HOURLY)
    await Rig().tick(hour(5, 30))
    pipeline("a: {run: 'true'}")
    await Rig().tick(hour(5, 40))
    scheduled(HOURLY)
    await Rig().tick(hour(9, 30), hour(10))
    assert (slots("SUCCEEDED"), slots("MISSED")) == ([hour(10)], [])


@on_a_set_clock
async def test_a_slot_that_cannot_start_is_recorded_with_why(monkeypatch):
    scheduled(HOURLY, "{run: 'true', env: {REGION: '${JOB_REGION}'}}")
    rig = Rig()
    await rig.tick(hour(5, 30), hour(6), hour(6, 1))
    record = RunRecord.load(open_store(), "last")
    assert record.status == "MISSED"
    assert "JOB_REGION" in record.error
    assert ["JOB_REGION" in alert.text for alert in alerts()] == [True]
    monkeypatch.setenv("JOB_REGION", "north")
    await rig.tick(hour(7))
    assert slots("SUCCEEDED") == [hour(7)]


@on_a_set_clock
async def test_a_slot_outlasts_a_store_that_fails_for_a_while(monkeypatch):
    def full(*_):
        raise StoreError("The disk is full.")

    scheduled(HOURLY)
    rig = Rig()
    await rig.tick(hour(5, 30))
    with monkeypatch.context() as patched:
        patched.setattr(open_store().runs, "create", full)
        await rig.tick(hour(6))
    assert list(rig.tasks.errors.values()) == ["The disk is full."]
    await rig.tick(hour(6, 1))
    assert (slots("SUCCEEDED"), rig.tasks.errors) == ([hour(6)], {})


@on_a_set_clock
async def test_a_slot_is_skipped_while_the_last_run_is_going():
    scheduled('"* * * * *"', f"{{run: '{until_file('go')}'}}")
    rig = Rig()
    await rig.tick(hour(6) - 1, hour(6), hour(6, 1), wait=False)
    Path("go").touch()
    await rig.tick(hour(6, 1))
    assert (slots("SUCCEEDED"), slots("SKIPPED_OVERLAP")) == ([hour(6)], [hour(6, 1)])
    assert [alert.kind for alert in alerts()] == ["skipped_overlap"]


@on_a_set_clock
async def test_a_slot_that_another_unnamed_file_took_is_not_lost_in_silence():
    for folder in map(Path, ("one", "two")):
        folder.mkdir()
        (folder / "pipeline.yaml").write_text(
            f"deadline: 90s\nschedule: {HOURLY}\nstages: {{a: {{run: 'true'}}}}"
        )
    one, two = Rig("one/pipeline.yaml"), Rig("two/pipeline.yaml")
    for instant in (hour(5, 30), hour(6)):
        await one.tick(instant)
        await two.tick(instant)
    assert not one.tasks.errors
    assert ["Give it a name" in why for why in two.tasks.errors.values()] == [True]
