"""Any run of uploads, against a dict of what was known at each moment."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

import hdb
from hdb.datasets import dataset

FIRST = dt.date(2024, 1, 8)
# Monday the 15th is a holiday, and New York opens at 14:30 UTC.
OPENS = [dt.datetime(2024, 1, day, 14, 30, tzinfo=dt.UTC) for day in (8, 9, 10, 11, 12, 16, 17, 18, 19)]
CELLS = st.dictionaries(
    st.tuples(st.sampled_from("CAB"), st.integers(0, 3)), st.sampled_from([1, 2, None]), min_size=1
)
HALF_HOURS = st.sampled_from([1, 28, 29, 48])
SCHEMA = pa.schema({"day": pa.date32(), "ticker": pa.string(), "value": pa.int64()})


def known(table):
    return {(row["sid"], (row["asof_date"] - FIRST).days): row["value"] for row in table.to_pylist()}


@settings(max_examples=15, derandomize=True, deadline=None)
@given(CELLS, st.lists(st.tuples(CELLS, HALF_HOURS, st.booleans()), min_size=2, max_size=6))
def test_no_upload_changes_what_was_known_before_it(tmp_path_factory, history, uploads):
    data = hdb.Database(tmp_path_factory.mktemp("db"), create=True).dataset("d", date="day", asset="ticker")

    def upload(cells, **options):
        rows = [
            {"day": FIRST + dt.timedelta(day), "ticker": sid, "value": v} for (sid, day), v in cells.items()
        ]
        data.upload(pa.Table.from_pylist(rows, SCHEMA), **options)

    upload(history)
    midnights = [dt.datetime(2024, 1, 8 + day, tzinfo=dt.UTC) for day in range(5)]
    states = {at: {key: v for key, v in history.items() if key[1] < day} for day, at in enumerate(midnights)}
    answers, now = {at: data.as_of(at).to_pylist() for at in states}, midnights[-1]
    for cells, half_hours, complete in uploads:
        before, now = states[now], now + dt.timedelta(minutes=30 * half_hours)
        upload(cells, known_at=now, complete=complete)
        states[now], answers[now] = cells if complete else before | cells, data.as_of(now).to_pylist()
        assert {at: data.as_of(at).to_pylist() for at in answers} == answers
    assert {at: known(data.as_of(at)) for at in states} == states

    expected = []
    for opening in OPENS:
        state = states[max(at for at in states if at < opening)]
        for sid in sorted({sid for cells in states.values() for sid, _ in cells}):
            day = max((day for each, day in state if each == sid), default=None)
            expected.append(
                (
                    opening.date(),
                    sid,
                    None if day is None else FIRST + dt.timedelta(day),
                    state.get((sid, day)),
                )
            )
    panel = data.panel(FIRST, "2024-01-21").select(["date", "sid", "asof_date", "value"])
    assert [tuple(row.values()) for row in panel.to_pylist()] == expected


def test_a_large_panel_equals_an_as_of_join(db):
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", "2024-12-31")
    frame = pd.MultiIndex.from_product([days, map(str, range(600))], names=["date", "ticker"]).to_frame(
        index=False
    )
    frame = frame.assign(value=random.random(len(frame))).sample(frac=0.7, random_state=0)
    data = db.dataset("d", date="date", asset="ticker")
    data.upload(frame)
    ours = data.panel("2024-01-01", "2024-12-31").to_pandas(date_as_object=False).astype({"sid": str})
    grid = ours[["date", "sid"]].astype({"date": frame["date"].dtype})
    right = frame.rename(columns={"ticker": "sid"}).sort_values("date")
    theirs = pd.merge_asof(grid, right, on="date", by="sid", allow_exact_matches=False)
    assert len(ours) == 252 * 600
    np.testing.assert_array_equal(ours["value"], theirs["value"])


def test_many_uploads_are_merged_into_few_parts_in_order(db, monkeypatch):
    monkeypatch.setattr(dataset, "_MAX_PARTS", 2)
    data = db.dataset("d", date="asof_date", asset="ticker")
    for value in range(6):
        data.upload([{"asof_date": FIRST, "ticker": "A", "value": value}])
    assert data.deltas()["value"].to_pylist() == [1, 2, 3, 4, 5]
    assert len(db.files("d_deltas")) <= 2
