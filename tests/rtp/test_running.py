import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rtp
import tick

ROW = st.fixed_dictionaries(
    {
        "sym": st.sampled_from(["A", "B", "A LONG SYMBOL", None]),
        "venue": st.sampled_from(["X", "Y", None]),
        "side": st.sampled_from([0, 1, None]),
        "price": st.sampled_from([None, float("nan")]) | st.integers(-50, 50).map(lambda n: n / 4),
        "size": st.none() | st.integers(0, 3) | st.just(2**55 + 1),
    }
)
SCHEMA = pa.schema(
    {"sym": pa.string(), "venue": pa.string(), "side": pa.int8(), "price": pa.float64(), "size": pa.int64()}
)
PLAIN = {
    "min": min,
    "max": max,
    "sum": sum,
    "first": lambda v: v[0],
    "last": lambda v: v[-1],
    "mean": lambda v: sum(map(float, v)) / len(v),
}
SPECS = {
    f"{function}_{column}": (function, column)
    for function in [*PLAIN, "count"]
    for column in ("price", "size")
}
SPECS |= {"vwap": ("weighted_mean", "price", "size"), "rows": "count", "last_venue": ("last", "venue")}


def brute_force(rows, by):
    """The aggregates of the last row's group."""
    rows = [row for row in rows if all(row[key] == rows[-1][key] for key in by)]
    answer = {key: rows[-1][key] for key in by}
    for name, spec in SPECS.items():
        function, *columns = (spec,) if isinstance(spec, str) else spec
        present = [
            [row[c] for c in columns]
            for row in rows
            if all(row[c] is not None and row[c] == row[c] for c in columns)
        ]
        if function == "count":
            answer[name] = len(present)
        elif function == "weighted_mean":
            weight = sum(float(w) for _, w in present)
            answer[name] = sum(v * w for v, w in present) / weight if weight else None
        else:
            answer[name] = PLAIN[function]([v for (v,) in present]) if present else None
    return answer


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(st.lists(ROW, max_size=6), max_size=4),
    st.sampled_from([["sym"], ["sym", "side", "venue"], ["side"], []]),
)
def test_any_cut_into_batches_gives_the_brute_force_answer(batches, by):
    scanning, updating, seen, groups = rtp.Running(by, **SPECS), rtp.Running(by, **SPECS), [], {}
    for rows in batches:
        table, expected = pa.Table.from_pylist(rows, SCHEMA), []
        for row in rows:
            seen.append(row)
            expected.append(brute_force(seen, by))
        touched = {tuple(row[key] for key in by): row for row in expected}
        groups |= touched
        assert scanning.scan(table).to_arrow().to_pylist() == expected
        assert updating.update(table).to_arrow().to_pylist() == list(touched.values())
    assert updating.table().to_arrow().to_pylist() == list(groups.values())


def test_many_symbols_agree_with_pandas():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"sym": random.integers(50_000, size=200_000).astype(str), "price": random.random(200_000)}
    )
    frame.loc[150_000:, "sym"] = "A WIDER SYMBOL " + frame["sym"].str[:2]
    running = rtp.Running(high=("max", "price"))
    for start in range(0, len(frame), 30_000):
        running.update(frame[start : start + 30_000])
    expected = frame.groupby("sym", sort=False)["price"].max()
    assert dict(zip(running.table()["sym"], running.table()["high"], strict=True)) == expected.to_dict()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (("median", "price"), "no function 'median'"),
        (("max", "prize"), "no column 'prize'; did you mean 'price'"),
        (("sum", "sym"), "cannot take the sum of symbol 'sym'"),
        (("weighted_mean", "price"), "write x="),
        (("sum", "size"), "the sum of 'size' overflows"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(tick.DataError, match=message):
        rtp.Running(x=spec).update({"sym": ["A", "A"], "price": [1.0, 2.0], "size": [2**62, 2**62]})
