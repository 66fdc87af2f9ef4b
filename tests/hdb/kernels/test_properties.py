"""Every option of every kernel against brute force, on small tables cut into many pieces."""

import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdb import kernels

examples = settings(max_examples=120, derandomize=True, deadline=None, database=None)
# Threads, and the fewest rows in a piece.
pieces = st.sampled_from([(1, 65_536), (1, 2), (2, 2), (5, 2)])
keys = st.sampled_from([None, "sym", "sym", ["sym", "venue"], "venue"])
offsets = st.integers(-8, 8)
tolerances = st.none() | st.integers(0, 6)


@st.composite
def tables(draw, null_times=True):
    """Ties, nulls and NaN; in any order, chunking and encoding."""
    random = draw(st.randoms(use_true_random=True))
    gaps, no_time = draw(st.booleans()), null_times and draw(st.integers(0, 4)) == 0

    def maybe(value, *missing):
        return random.choice([None, *missing]) if gaps and random.random() < 0.2 else value

    rows = [
        {
            "time": None if no_time and random.random() < 0.2 else random.randint(-10, 20),
            "sym": maybe(random.choice(["A", "B", "a long symbol"])),
            "venue": maybe(random.randint(1, 2)),
            "x": maybe(random.randint(-20, 20) / 4, math.nan),
            "y": maybe(random.randint(0, 9)),
            "id": row,
        }
        for row in range(draw(st.sampled_from([0, 1, 3, 10, 25, 60])))
    ]
    order = draw(st.sampled_from(["time", "time", "parted", "shuffled"]))
    if order != "shuffled":
        rows.sort(key=lambda row: (str(row["sym"]) if order == "parted" else "", row["time"] or 0))
    types = [pa.int64(), pa.string(), pa.int16(), pa.float64(), pa.int32(), pa.int64()]
    table = pa.Table.from_pylist(
        rows, pa.schema(zip(["time", "sym", "venue", "x", "y", "id"], types, strict=True))
    )
    cut = draw(st.integers(0, len(rows)))
    chunks = [table[:cut], table[cut:]]
    if draw(st.booleans()):
        chunks = [chunk.set_column(1, "sym", chunk["sym"].dictionary_encode()) for chunk in chunks]
    return pa.concat_tables(chunks)


def key_of(row, by):
    return tuple(row[name] for name in ([by] if isinstance(by, str) else by or []))


def partners(row, right, by):
    """The right rows of this row's key, by time and then arrival."""
    if row["time"] is None or None in key_of(row, by):
        return []
    same = [other for other in right if key_of(other, by) == key_of(row, by) and other["time"] is not None]
    return sorted(same, key=lambda other: other["time"])


def present(rows, *names):
    values = [[row[name] for name in names] for row in rows]
    values = [row for row in values if all(value is not None and value == value for value in row)]
    return [row[0] for row in values] if len(names) == 1 else values


def mean(values):
    return sum(values) / len(values)


def aggregate(function, values):
    functions = {
        "sum": sum,
        "min": min,
        "max": max,
        "mean": mean,
        "first": lambda v: v[0],
        "last": lambda v: v[-1],
    }
    return len(values) if function == "count" else functions[function](values) if values else None


def weighted_mean(pairs):
    weight = sum(weight for _, weight in pairs)
    return sum(value * weight for value, weight in pairs) / weight if weight else None


def assert_rows(table, expected):
    table.validate(full=True)
    assert table.to_pylist() == [pytest.approx(row) for row in expected]


@examples
@given(
    tables(),
    tables(),
    keys,
    st.sampled_from(["backward", "forward", "nearest"]),
    st.booleans(),
    tolerances,
    pieces,
)
def test_asof_join_agrees_with_brute_force(split, left, right, by, direction, strict, tolerance, pieces):
    def match(row, others):
        others = [other for other in others if not (strict and other["time"] == row["time"])]
        before = [other for other in others if other["time"] <= row["time"]][-1:]
        after = [other for other in others if other["time"] >= row["time"]][:1]
        candidates = {"backward": before, "forward": after, "nearest": before + after}[direction]
        distances = [(abs(other["time"] - row["time"]), other) for other in candidates]
        within = [pair for pair in distances if tolerance is None or pair[0] <= tolerance]
        return min(within, key=lambda pair: pair[0])[1] if within else dict.fromkeys(row)

    with split(*pieces):
        joined = kernels.asof_join(left, right, "time", by, direction, strict, tolerance, right_time="at")
    rights = right.to_pylist()
    matches = [(row, match(row, partners(row, rights, by))) for row in left.to_pylist()]
    assert_rows(
        joined.select(["id", "id_right", "y_right", "at"]),
        [{"id": row["id"], "id_right": m["id"], "y_right": m["y"], "at": m["time"]} for row, m in matches],
    )


@examples
@given(tables(), tables(), keys, offsets, st.integers(0, 12), st.booleans(), pieces)
def test_window_join_agrees_with_brute_force(split, left, right, by, opens, width, prevailing, pieces):
    functions = ["count", "sum", "mean", "min", "max", "first", "last"]
    aggs = {f"{function}_{name}": (function, name) for function in functions for name in ("x", "y", "id")}
    with split(*pieces):
        all_aggs = {**aggs, "wmean": ("weighted_mean", "x", "y")}
        joined = kernels.window_join(left, right, (opens, opens + width), all_aggs, prevailing, by=by)
    expected, rights = [], right.to_pylist()
    for row in left.to_pylist():
        others = partners(row, rights, by)
        inside = [other for other in others if 0 <= other["time"] - row["time"] - opens <= width]
        in_force = [other for other in others if other["time"] <= row["time"] + opens][-1:]
        if prevailing and in_force and in_force[0]["time"] < row["time"] + opens:
            inside = in_force + inside
        expected.append(
            {name: aggregate(function, present(inside, column)) for name, (function, column) in aggs.items()}
            | {"wmean": weighted_mean(present(inside, "x", "y"))}
        )
    assert_rows(joined.select(list(all_aggs)), expected)


@examples
@given(tables(), tables(), keys, st.lists(offsets, min_size=1, max_size=3, unique=True), tolerances, pieces)
def test_markouts_agree_with_brute_force(split, trades, quotes, by, horizons, tolerance, pieces):
    rows = quotes.to_pylist()
    end = max(present(rows, "time"), default=0)

    def mid(trade, horizon):
        quote = [other for other in partners(trade, rows, by) if other["time"] <= trade["time"] + horizon][
            -1:
        ]
        if not present(quote, "x", "y") or trade["time"] + horizon > end:
            return None
        stale = tolerance is not None and trade["time"] + horizon - quote[0]["time"] > tolerance
        return None if stale else (quote[0]["x"] + quote[0]["y"]) / 2

    with split(*pieces):
        marked = kernels.markouts(trades, quotes, horizons, tolerance, by=by, bid="x", ask="y")
    expected = [
        {f"mid_{horizon}": mid(trade, horizon) for horizon in horizons} for trade in trades.to_pylist()
    ]
    assert_rows(marked.drop_columns(trades.column_names), expected)


def groups(table, by, width):
    """The key columns, the bucket's start, its rows, and its key's earlier rows; in order, null keys last."""
    rows, names = (
        sorted(table.to_pylist(), key=lambda row: row["time"]),
        [by] if isinstance(by, str) else by or [],
    )
    for key in sorted({key_of(row, by) for row in rows}, key=lambda key: [(v is None, v) for v in key]):
        own = [row for row in rows if key_of(row, by) == key]
        for start in sorted({row["time"] // width * width for row in own}) if width else [None]:
            inside = [row for row in own if not width or start <= row["time"] < start + width]
            yield (
                dict(zip(names, key, strict=True)),
                start,
                inside,
                [r for r in own if width and r["time"] < start],
            )


@examples
@given(tables(null_times=False), keys, st.integers(1, 12), st.booleans(), pieces)
def test_bars_agree_with_brute_force(split, trades, by, width, fill, pieces):
    expected = []
    for key, start, rows, earlier in groups(trades, by, width):
        for empty in range(expected[-1]["end"], start, width) if fill and earlier else []:
            flat = dict.fromkeys(["open", "high", "low", "close"], aggregate("last", present(earlier, "x")))
            expected.append(
                {**key, "time": empty, "end": empty + width, **flat, "volume": 0, "vwap": None, "count": 0}
            )
        prices = {"open": "first", "high": "max", "low": "min", "close": "last"}
        expected.append(
            {**key, "time": start, "end": start + width}
            | {name: aggregate(function, present(rows, "x")) for name, function in prices.items()}
            | {"volume": aggregate("sum", present(rows, "y")), "vwap": weighted_mean(present(rows, "x", "y"))}
            | {"count": len(rows)}
        )
    with split(*pieces):
        assert_rows(kernels.bars(trades, width, fill=fill, by=by, price="x", size="y"), expected)


@examples
@given(tables(null_times=False).filter(len), keys, st.none() | st.integers(1, 12), pieces)
def test_quote_stats_agree_with_brute_force(split, quotes, by, width, pieces):
    expected = []
    for key, start, rows, earlier in groups(quotes, by, width):
        bids, asks, pairs = present(rows, "x"), present(rows, "y"), present(rows, "x", "y")
        moments = range(start, start + width) if width else range(rows[0]["time"], rows[-1]["time"])
        standing = [row for now in moments for row in [r for r in earlier + rows if r["time"] <= now][-1:]]
        expected.append(
            {
                **key,
                **({"time": start, "end": start + width} if width else {}),
                "max_bid": aggregate("max", bids),
                "min_ask": aggregate("min", asks),
                "avg_mid": aggregate("mean", [(bid + ask) / 2 for bid, ask in pairs]),
                "avg_spread": aggregate("mean", [ask - bid for bid, ask in pairs]),
                **{f"{end}_bid": aggregate(end, bids) for end in ("first", "last")},
                **{f"{end}_ask": aggregate(end, asks) for end in ("first", "last")},
                "count": len(rows),
                "twa_spread": aggregate("mean", [ask - bid for bid, ask in present(standing, "x", "y")]),
            }
        )
    with split(*pieces):
        assert_rows(
            kernels.quote_stats(quotes, by, every=width, time_weighted=True, bid="x", ask="y"), expected
        )


@examples
@given(
    st.randoms(use_true_random=True),
    st.sampled_from(["ab", "aaaaaaaab", "aAbB@`", "aéÉ€😀", "abcdefghijklmnopqrstuvwxyz"]),
    st.sampled_from([3, 40, 200, 40_000]),
    st.sampled_from([1, 2, 3, 4, 7, 12, 24, 25, 90]),
    st.sampled_from([pa.string(), pa.large_string(), pa.string_view(), "symbol"]),
    st.booleans(),
    pieces,
)
def test_search_agrees_with_python(
    split, random, alphabet, longest, needle_length, kind, ignore_case, pieces
):
    rows = [
        "".join(random.choices(alphabet, k=random.randint(0, longest)))
        for _ in range(2 + 20_000 // (longest + 20))
    ]
    start = random.randint(0, longest)
    needle = "".join(rows)[start : start + needle_length] or "a"
    rows[random.randrange(len(rows))] = None
    column = pa.array(rows, pa.string()).dictionary_encode() if kind == "symbol" else pa.array(rows, kind)
    column, rows = pa.chunked_array([column[1:2], column[2:]]), rows[1:]

    def positions(row):
        text, wanted = (row.lower(), needle.lower()) if ignore_case else (row, needle)
        found, place = [], text.find(wanted)
        while place >= 0:
            found.append(place)
            place = text.find(wanted, place + len(wanted))
        return found

    expected = [None if row is None else positions(row) for row in rows]
    with split(pieces[0], 50 * pieces[1]):
        assert kernels.find(column, needle, ignore_case).to_pylist() == expected
        assert kernels.contains(column, needle, ignore_case).tolist() == [bool(row) for row in expected]
