import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hdb
import tick
from tickplant.export import export

SCHEMA = tick.schema(
    time="timestamp", sym="symbol", day="date", wait="duration", price="float64", n="int64", ok="bool"
)
ROWS = pa.table(
    [
        [1, None],
        pa.array(["NA", 'a,"b"\nc']).dictionary_encode(),
        [3, None],
        [-5, None],
        [0.1 + 0.2, None],
        [2**62 + 1, None],
        [True, None],
    ],
    schema=SCHEMA,
)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_an_exported_file_reads_back_exactly(tmp_path, suffix):
    export(ROWS, tmp_path / f"rows.{suffix}")
    assert hdb.read(tmp_path / f"rows.{suffix}", SCHEMA).to_pylist() == ROWS.to_pylist()


def test_text_does_not_become_a_formula(tmp_path):
    risky = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    export(
        pa.table({"=name": pa.array([*risky, "-5", "a=b"]).dictionary_encode(), "n": [-1] * 8}),
        tmp_path / "t.csv",
    )
    with open(tmp_path / "t.csv", newline="") as file:
        texts, numbers = zip(*csv.reader(file), strict=True)
    assert texts == ("'=name", *(f"'{text}" for text in risky), "-5", "a=b")
    assert set(numbers[1:]) == {"-1"}


def test_json_is_valid_with_nan(capsys):
    export(pa.table({"x": [float("nan"), 1.5]}), format="json")
    assert json.loads(capsys.readouterr().out) == [{"x": None}, {"x": 1.5}]


def test_the_terminal_gets_the_first_rows_and_no_control_characters(capsys):
    export(pa.table({"text": ["\x1b[2J", "b", "c"], "n": [1, 22, 3]}), max_rows=2)
    assert capsys.readouterr().out.splitlines() == [
        "text      n",
        "-------  --",
        r"\x1b[2J   1",
        "b        22",
        "(first 2 of 3 rows)",
    ]


def test_a_failure_leaves_the_old_file(tmp_path):
    def batches():
        yield from ROWS.to_batches()
        raise tick.Error("the server went away")

    export(ROWS[:1], tmp_path / "t.parquet")
    with pytest.raises(tick.Error, match="went away"):
        export(pa.RecordBatchReader.from_batches(SCHEMA, batches()), tmp_path / "t.parquet")
    assert [len(pq.read_table(path)) for path in tmp_path.iterdir()] == [1]
