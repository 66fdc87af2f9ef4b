import collections
import datetime as dt
import itertools

import pytest

import tick
from tick.values.times import DAY, SECOND, instant
from tickplant import Schedule

ZONES = ["America/New_York", "Europe/London", "America/Santiago", "Australia/Lord_Howe"]


def runs(schedule, start, count):
    when, found = start, []
    for _ in range(count):
        found.append((when := schedule.after(when)).strftime("%m-%d %H:%M:%S"))
    return found


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 0 17 ? * THU", ["01-01 17:00:00", "01-08 17:00:00"]),
        ("0 0 17 ? * 5", ["01-01 17:00:00", "01-08 17:00:00"]),
        ("0 17 * * 5", ["01-02 17:00:00", "01-09 17:00:00"]),
        ("0 15 12 ? * *", ["01-01 12:15:00", "01-02 12:15:00"]),
        ("0 0 0 ? * 1,7", ["01-03 00:00:00", "01-04 00:00:00"]),
        ("0 0 0 ? * sat-mon", ["01-03 00:00:00", "01-04 00:00:00", "01-05 00:00:00", "01-10 00:00:00"]),
        ("0 0 0 ? * 2/2", ["01-02 00:00:00", "01-05 00:00:00", "01-07 00:00:00"]),
        ("0 0 0 ? * 6#3", ["01-16 00:00:00", "02-20 00:00:00"]),
        ("0 0 0 ? * 6L", ["01-30 00:00:00", "02-27 00:00:00"]),
        ("0 0 0 LW * ?", ["01-30 00:00:00", "02-27 00:00:00", "03-31 00:00:00"]),
        ("0 0 0 L-2 * ?", ["01-29 00:00:00", "02-26 00:00:00"]),
        ("10/20 * * * * ? 2026", ["01-01 00:00:10", "01-01 00:00:30"]),
    ],
)
def test_quartz_and_cron_fire_on_their_own_weekdays(cron, expected):
    assert runs(Schedule(cron), "2026-01-01T00:00:00Z", len(expected)) == expected


@pytest.mark.parametrize(
    "cron",
    ["", "* * *", "0 0 25 * * ?", "0 0 30 2 *", "0 0 0 ? * 0", "0 0 0 1 * MON", "R * * * *", "0 0 0 ? * 2/0"],
)
def test_a_bad_expression_is_refused(cron):
    with pytest.raises(tick.DataError, match="schedule"):
        Schedule(cron)


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("cron", ["0 0 * * *", "0 30 1 * * ?", "30 2 * * *", "45 1 * * *", "30 23 * * *"])
def test_a_daily_job_runs_once_a_date_through_both_clock_changes(zone, cron):
    schedule, start = Schedule(cron, zone), instant("2025-12-31T23:59:59", zone)
    slots = list(itertools.islice(schedule.slots(start), 365))
    dates = collections.Counter(schedule.local(slot).date() for slot in slots)
    assert sorted(dates) == [dt.date(2026, 1, 1) + dt.timedelta(days) for days in range(365)]
    for earlier, later in itertools.pairwise(slots):
        assert later > earlier
        if later - earlier != DAY:  # a restart at any moment of such a day finds the same slot
            restarts = range(earlier, later, 600 * SECOND)
            assert {next(schedule.slots(moment)) for moment in restarts} == {later}


@pytest.mark.parametrize(("zone", "day"), list(zip(ZONES * 2, [
    "03-08", "03-29", "04-05", "04-05", "11-01", "10-25", "09-06", "10-04"], strict=True)))  # fmt: skip
def test_a_job_for_every_hour_keeps_its_pace_as_clocks_change(zone, day):
    start = instant(f"2026-{day}T00:00:00Z") - DAY
    slots = list(itertools.islice(Schedule("*/15 * * * *", zone).slots(start), 200))
    assert slots == [start + 900 * SECOND * step for step in range(1, 201)]


def test_the_two_passes_of_a_repeated_hour_compare_in_order():
    schedule = Schedule("30 * * * *", "America/New_York")
    first = schedule.after("2026-11-01T05:00:00Z")
    assert schedule.after(first) - first == dt.timedelta(hours=1)


def test_a_calendar_skips_holidays_and_past_its_end_only_weekends():
    schedule = Schedule("0 1 16 ? * *", "America/New_York", calendar="XNYS")
    assert runs(schedule, "2026-11-25T17:00:00", 2) == ["11-27 16:01:00", "11-30 16:01:00"]
    assert schedule.after("2060-12-23T17:00:00").isoformat() == "2060-12-27T16:01:00-05:00"
    unknown = Schedule("0 * * * *", "Asia/Shanghai", calendar="XSHG")
    assert runs(unknown, "2099-01-02T23:00:00", 1) == ["01-05 00:00:00"]
