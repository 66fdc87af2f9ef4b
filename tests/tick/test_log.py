"""Recovery, repair and the calendar, on real files."""

import datetime as dt
import errno
import os
import shutil

import pytest
from typer.testing import CliRunner

import tick
from tests.tick.streams import NOON, TABLES, Writer, sizes, trades
from tick.log import repair
from tick.log.reading import LogReader
from tick.record import decode, layout
from tick.values.times import DAY, SECOND, as_datetime, date_of, instant
from tickplant.cli import build


def logged(directory):
    log = LogReader(directory)
    records = log.records({"kinds": layout.ROWS}, log.first)
    return sizes(
        (None, section) for _, record in records for section in decode.sections(record, log.ledger.tables)
    )


def write(directory, numbers, **options):
    """Gives the file and offset of each record."""
    places = []
    with Writer(directory, **options) as writer:
        for number in numbers:
            writer.publish(("trade", trades(number, number + 1)))
            places.append((writer.files.describe(writer.log.segment), writer.log.size - 128))
    return places


def flip(path, offset):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 0x10]), offset)


def test_a_log_cut_at_any_byte_of_its_last_record_recovers_unattended(tmp_path):
    path, offset = write(tmp_path / "whole", range(3))[-1]
    for kept in range(128):
        copy = shutil.copytree(tmp_path / "whole", tmp_path / str(kept))
        os.truncate(copy / os.path.basename(path), offset + kept)
        write(copy, [7])
        write(copy, [8])
        assert logged(copy) == [0, 1, 7, 8]


def test_zeros_after_the_last_record_are_cut_off(tmp_path):
    with open(write(tmp_path, range(3))[-1][0], "ab") as file:
        file.write(bytes(4_096))
    write(tmp_path, [3])
    assert (logged(tmp_path), repair.verify(tmp_path)) == ([0, 1, 2, 3], [])


@pytest.mark.parametrize(
    ("record", "byte"), [(500, 3), (500, 9), (500, 11), (500, 120), (999, 120), (999, 9)]
)
def test_a_flipped_byte_is_no_torn_tail_and_a_repair_loses_one_record(tmp_path, record, byte):
    path, offset = write(tmp_path, range(1_000))[record]
    flip(path, offset + byte)
    with open(path, "rb") as file:
        damaged = file.read()
    with pytest.raises(tick.Corrupt, match=f"byte {offset}.*log repair"):
        Writer(tmp_path)
    cli = CliRunner()
    assert cli.invoke(build(), ["log", "verify", str(tmp_path)]).exit_code == 1
    assert f"128 bytes at byte {offset}" in cli.invoke(build(), ["log", "repair", str(tmp_path)]).output
    with open(f"{path}.damaged", "rb") as file:
        assert file.read() == damaged
    write(tmp_path, [1_000])
    assert logged(tmp_path) == [number for number in range(1_001) if number != record]
    assert cli.invoke(build(), ["log", "verify", str(tmp_path)]).exit_code == 0


def test_a_lost_checkpoint_or_segment_is_found_and_repaired(tmp_path):
    files = [path for path, _ in write(tmp_path, range(40), segment_bytes=2_000)]
    flip(files[-1], 100)
    os.unlink(gone := sorted(set(files))[1])
    assert len(repair.repair(tmp_path)) == 2
    write(tmp_path, [40])
    assert logged(tmp_path) == [number for number, path in enumerate([*files, ""]) if path != gone]


def test_a_full_disk_leaves_no_half_record(tmp_path, monkeypatch):
    outcomes = iter([50, OSError(errno.ENOSPC, "No space left on device")])

    def failing(descriptor, data, offset, pwrite=os.pwrite):
        if isinstance(outcome := next(outcomes, len(data)), OSError):
            raise outcome
        return pwrite(descriptor, data[:outcome], offset)

    with Writer(tmp_path) as writer:
        monkeypatch.setattr(os, "pwrite", failing)
        with pytest.raises(OSError, match="No space"):
            writer.publish(("trade", trades(0, 5)))
        writer.publish(("trade", trades(5, 6)))
    assert (logged(tmp_path), repair.verify(tmp_path)) == ([5], [])


def test_after_one_failed_sync_nothing_more_counts_as_synced(tmp_path, monkeypatch):
    def fail_once(descriptor):
        monkeypatch.undo()
        raise OSError(errno.EIO, "Input/output error")

    write(tmp_path, [0])
    writer = Writer(tmp_path)
    writer.publish(("trade", trades(1, 2)))
    synced = writer.log.synced
    monkeypatch.setattr("tick.log.files.sync_descriptor", fail_once)
    for _ in range(2):
        with pytest.raises(tick.Halted, match="restart"):
            writer.log.sync()
    assert writer.log.synced == synced
    writer.files.close()
    write(tmp_path, [2])
    assert logged(tmp_path) == [0, 2]


def rolls(directory):
    notes = [layout.note(record) for _, record in LogReader(directory).records({"kinds": layout.DAY}, 0)]
    return [(date_of(note["date"]), note["ends"]) for note in notes]


@pytest.mark.parametrize("start", ["2026-03-06T12:00Z", "2026-10-30T12:00Z"])
@pytest.mark.parametrize("local", ["17:10:42", "01:30", "02:30"])
def test_each_date_rolls_once_through_a_clock_change(tmp_path, start, local):
    now = [instant(start)]
    with Writer(tmp_path, lambda: now[0], f"{local} America/New_York") as writer:
        for step in range(4 * 24 * 6):
            now[0] += (600 + 7_200 * {0: -1, 1: 1}.get(step % 7, 0)) * SECOND  # with steps back
            writer.sequencer.roll_if_due()
    first = dt.date.fromisoformat(start[:10])
    assert [date for date, _ in rolls(tmp_path)] == [first + dt.timedelta(days) for days in range(4)]
    shown = {
        as_datetime(ends).astimezone(tick.values.times.time_zone("America/New_York")).time()
        for _, ends in rolls(tmp_path)
    }
    assert shown - {dt.time(3, 30)} == {dt.time.fromisoformat(local)}


def test_only_the_clock_moves_the_date_and_stamps_rise_across_a_restart(tmp_path):
    with Writer(tmp_path) as writer:
        writer.publish(("trade", (NOON + 999 * DAY, "A", 1.0, 1)), ("trade", ("A", 1.0, 2)))
    with Writer(tmp_path, lambda: NOON - DAY) as writer:
        writer.publish(("trade", ("A", 1.0, 3)))
        assert (date_of(writer.ledger.date), writer.ledger.time) == (dt.date(2026, 1, 5), NOON + 3)
    assert rolls(tmp_path) == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"price": "float32", "size": "int64"},
            "column 'price' is float64 in the log and cannot become float32",
        ),
        ({"price": "float64"}, "column 'size' is in the log and cannot be dropped"),
        ({"size": "int64", "price": "float64"}, "column 'size' cannot come before 'price'"),
        ({"price": "float64", "size": "int64", "Size": "int8"}, "differ only in case"),
    ],
)
def test_an_incompatible_schema_is_refused_by_name(tmp_path, columns, message):
    write(tmp_path, [0])
    with pytest.raises(tick.DataError, match=f"table 'trade'.*{message}"):
        Writer(tmp_path, tables={**TABLES, "trade": tick.schema(time="timestamp", sym="symbol", **columns)})


def test_old_days_go_only_when_every_writer_is_done_with_them(tmp_path):
    now = [NOON]
    with Writer(tmp_path, lambda: now[0]) as writer:
        for day in range(4):
            now[0] = NOON + day * DAY
            writer.publish(("trade", trades(day, day + 1)))
            if day == 1:
                writer.sequencer.record(layout.STATE, op="hold", name="db", position=writer.log.head)
        writer.sequencer.delete_old(keep_days=0)
        assert logged(tmp_path) == [1, 2, 3]
        writer.sequencer.record(layout.STATE, op="forget", name="db")
        writer.sequencer.delete_old(keep_days=1)
        assert logged(tmp_path) == [2, 3]
        with pytest.raises(tick.PositionLost, match="deleted"):
            writer.log.locate(1)
