from datetime import datetime, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headway.core.schedule import MOST_MISSED, due, slots_after
from headway.core.spec import Schedule
from tests.cli.shell import ask, headway, pipeline

ZONES = ["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago", "Asia/Seoul", "UTC"]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def between(schedule, after, until):
    return list(takewhile(lambda slot: slot <= until, slots_after(schedule, after)))


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("cron", ["30 2 * * *", "30 1 * * *", "0 0 * * *", "15 30 1 * * *", "15 30 2 * * *"])
def test_a_daily_slot_comes_once_on_every_day_of_a_year(cron, zone):
    local = ZoneInfo(zone)
    start = datetime(2026, 12, 31, 12, tzinfo=local)
    days = [
        datetime.fromtimestamp(slot, local).date()
        for slot in islice(slots_after(Schedule(cron, zone), start.timestamp()), 365)
    ]
    assert days == [start.date() + timedelta(days=n) for n in range(1, 366)]


def test_a_slot_that_is_over_does_not_return_in_the_repeated_hour():
    slots = slots_after(Schedule("30 1 * * *", "America/New_York"), at("2027-11-07T01:10-05:00"))
    assert next(slots) == at("2027-11-08T01:30-05:00")


@pytest.mark.parametrize("day", ["2027-03-14", "2027-11-07"])
def test_an_interval_keeps_its_pace_through_a_change_of_the_clocks(day):
    slots = islice(slots_after(Schedule("*/30 * * * *", "America/New_York"), at(f"{day}T00:00Z")), 48)
    assert {later - earlier for earlier, later in pairwise(slots)} == {1800}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    cron=st.sampled_from(
        ["30 2 * * *", "30 1 * * *", "15,45 1-3 * * *", "*/20 * * * *", "0,30 59 1,2 * * *"]
    ),
    zone=st.sampled_from(ZONES),
    eve=st.sampled_from(["2027-03-14", "2027-11-07", "2027-03-28", "2027-10-31", "2027-04-03", "2027-10-02"]),
    gaps=st.lists(st.floats(0.001, 20_000), min_size=1, max_size=25),
)
def test_whenever_a_scheduler_looks_each_slot_is_settled_once(cron, zone, eve, gaps):
    schedule, settled = Schedule(cron, zone), []
    first = now = at(f"{eve}T00:00Z")
    for gap in gaps:
        start, missed = due(schedule, now, now + gap)
        settled += [*missed, *filter(None, [start])]
        now += gap
    assert settled == between(schedule, first, now)


def test_only_the_latest_slot_starts_and_only_in_time():
    schedule, six = Schedule("0 * * * *", start_within=3 * 3600), at("2027-01-01T06:00Z")
    assert due(schedule, six - 1, six + 7300) == (six + 7200, [six, six + 3600])
    assert due(Schedule("0 * * * *", start_within=600), six - 1, six + 600) == (six, [])
    assert due(Schedule("0 * * * *", start_within=600), six - 1, six + 601) == (None, [six])
    assert due(schedule, six, six + 1) == (None, [])


def test_decades_of_sleep_give_a_few_missed_slots():
    now = at("2027-01-01T00:00Z")
    assert due(Schedule("* * * * * *"), 0, now) == (now, [now - n for n in range(MOST_MISSED, 0, -1)])


def test_the_command_lists_slots():
    file = pipeline(
        "a: {run: 'true'}", 'deadline: 1m\nschedule: {cron: "30 2 * * *", timezone: America/New_York}'
    )
    listed = ask("schedule", file, "--from", "2027-03-13T00:00:00Z", "--count", "3")
    assert list(map(at, listed)) == [
        at("2027-03-13T07:30Z"),
        at("2027-03-14T07:00Z"),
        at("2027-03-15T06:30Z"),
    ]
    # With no offset, --from is in the schedule's zone, where 03:00 is after that day's slot.
    table = headway("schedule", file, "--from", "2027-03-13T03:00", "-n", "1").stdout
    assert table.splitlines()[1].split() == ["Sun", "2027-03-14T03:00:00-04:00", "2027-03-14T07:00:00+00:00"]
    assert "--from takes" in headway("schedule", file, "--from", "soon", code=2).stderr
    assert "off the calendar" in headway("schedule", file, "--from", "9999-12-30", code=2).stderr
    assert "has no schedule" in headway("schedule", pipeline("a: {run: 'true'}"), code=2).stderr
