import datetime as dt

import pandas as pd
import pytest

import hdb
from hdb.checks import results

DAYS = [day.date() for day in pd.bdate_range("2026-03-02", periods=20)]  # no holiday among them


@pytest.fixture
def db(tmp_path):
    return hdb.Database(tmp_path / "db", create=True)


def price_rule(check, **more):
    return {"table": "prices", "metric": "last", "column": "price", "by": "sym", "check": check, **more}


def run(db, prices, rule, days=DAYS, **options):
    """Saves each symbol's price for each day, where None is no row, and gives the trading days' results."""
    rows = [
        {"date": day, "sym": sym, "price": float(price)}
        for sym, series in prices.items()
        for day, price in zip(days, series, strict=False)
        if price is not None
    ]
    db.save("prices", rows)
    last = days[max(map(len, prices.values())) - 1]
    found = hdb.check(db, [rule], (days[0], last), **options).to_pandas()
    return found[found.date.isin(days)]


def letters(found, key="A"):
    return "".join(status[0] for status in found[found.key == key].status)


@pytest.mark.parametrize(
    ("check", "statuses"),
    [
        ("> 2", "ffp"),
        (">= 2", "fpp"),
        ("<2", "pff"),
        ("== 2", "fpf"),
        ("Between 1 and 2", "ppf"),
        ((2, 3), "fpp"),
    ],
)
def test_fixed_limits(db, check, statuses):
    assert letters(run(db, {"A": [1, 2, 3]}, price_rule(check))) == statuses


@pytest.mark.parametrize("centre", ["median", "mean", "ema", "std"])
def test_bounds_come_from_earlier_trading_days_and_never_the_day_itself(db, centre):
    prices = pd.Series([100, 104, 99, 107, 101, 103, 98, 105.0])
    check = "within 4 std" if centre == "std" else f"within 20% of {centre}"
    found = run(db, {"A": prices}, price_rule(check, lookback=4, alpha=0.3 if centre == "ema" else None))
    earlier = prices.shift().rolling(4)
    middle = {
        "median": earlier.median(),
        "ema": earlier.apply(lambda w: w.ewm(alpha=0.3, adjust=False).mean().iloc[-1]),
    }
    middle = middle.get(centre, earlier.mean())
    reach = 4 * earlier.std() if centre == "std" else 0.2 * middle
    assert letters(found) == "ttttpppp"
    assert list(found.low) == pytest.approx(list(middle - reach), nan_ok=True)
    assert list(found.high) == pytest.approx(list(middle + reach), nan_ok=True)


def test_a_bad_day_does_not_bend_later_bounds_but_a_lasting_change_becomes_the_norm(db):
    prices = {"A": [1, 1, 1, 100, 1, 1, 1, 1, 1], "SPLIT": [8, 8, 8, 2, 2, 2, 2, 2, 2]}
    found = run(db, prices, price_rule("within 0.1 of mean", lookback=3))
    assert (letters(found), letters(found, "SPLIT")) == ("tttfppppp", "tttffpppp")


def test_a_symbol_that_vanishes_fails_until_it_is_forgotten_and_a_new_one_is_undecided(db):
    prices = {"A": [1] * 8, "GONE": [1] * 4, "BACK": [1, 1, 1, None, 1, 1, 1, 1], "NEW": [None] * 6 + [1, 1]}
    found = run(db, prices, price_rule("within 10% of median", lookback=3))
    assert [letters(found, key) for key in prices] == ["tttppppp", "tttpvv", "tttvpppp", "tt"]


def test_a_day_with_no_rows_fails_even_a_check_for_duplicates(db):
    assert letters(run(db, {"A": [1, None, 1]}, {"table": "prices", "metric": "duplicates"}), "") == "pvp"


def test_a_function_gets_the_value_and_its_history(db):
    seen = []

    def rises(value, history):
        seen.append(history)
        return value > max(history)

    assert letters(run(db, {"A": [1, 2, 3, 2]}, price_rule(rises, lookback=2))) == "ttpf"
    assert seen == [[1, 2], [2, 3]]


def test_a_reused_ticker_shows_as_a_flat_run_and_then_a_jump(db):
    prices = {"A": [10, 10.2, 10.1, 10.1, 10.1, 10.1, 10.1, 55, 56]}
    assert letters(run(db, prices, price_rule("changes", lookback=3))) == "tttppffpp"
    assert letters(run(db, prices, price_rule("within 50% of median", lookback=1))) == "tppppppfp"


def test_a_dataset_is_checked_a_date_at_a_time(db):
    rows = {"day": DAYS[:4], "ticker": ["A"] * 4, "price": [10.0, 10.1, 55.0, 56.0]}
    db.dataset("closes", date="day", asset="ticker").upload(rows)
    rule = price_rule("within 50% of median", table="closes", by="sid", where="asof_date = $date", lookback=1)
    assert [status[0] for status in hdb.check(db, rule, (DAYS[0], DAYS[3]))["status"].to_pylist()] == list(
        "tpfp"
    )


def test_a_mistyped_header_is_a_bad_check_and_many_failing_keys_are_one_cause(db, tmp_path):
    db.save("prices", {"sym": list(map(str, range(500))), "price": [1.0] * 500}, date=DAYS[0])
    body = 'table = "prices"\nmetric = "count"\nby = "sym"\ncheck = "> 1"\n'
    (path := tmp_path / "checks.toml").write_text(
        "".join(f"{h}\n{body}" for h in ("[[checks]]", "[[check]]", "[checks]"))
    )
    many, *typos = results.causes(hdb.check(db, path)).values()
    assert (
        many.endswith("and 499 more keys") and ["exactly [[checks]]" in typo for typo in typos] == [True] * 2
    )


def test_an_early_close_a_holiday_and_an_added_closure_raise_no_alarm(db):
    days = [dt.date(2026, 11, day) for day in (20, 23, 24, 25, 26, 27, 30)]
    for day, rows in zip(days, (100, 100, 0, 100, 0, 35, 35), strict=True):
        if rows:
            db.save("trade", {"sym": ["A"] * rows}, date=day)
    rule = {"table": "trade", "metric": "count", "lookback": 2, "check": "within 10% of mean"}
    found = hdb.check(db, rule, (days[0], days[-1]), closures=["2026-11-24"]).to_pandas()
    assert letters(found[found.date.isin(days)], "") == "ttcpcpf"
    assert found.low.iloc[-1] == pytest.approx(90)


def test_past_the_calendars_end_missing_data_is_undecided_and_wrong_data_still_fails(db):
    days = [dt.date(2099, 3, day) for day in (2, 3, 4)]
    found = run(db, {"A": [1, None, -1]}, price_rule("> 0"), days, calendar="XSHG")
    assert list(found.status) == ["calendar unknown", "calendar unknown", "failed"]


def test_checking_a_date_again_replaces_those_rules_results_alone(db):
    run(db, {"A": [1]}, price_rule("> 5"))
    hdb.check(db, price_rule("> 0"))
    run(db, {"A": [9]}, price_rule("> 5"))
    assert sorted(db.select("check_results")["value"].to_pylist()) == [1, 9]


def test_results_stay_in_the_users_database_when_a_mount_has_its_own(db, tmp_path):
    run(db, {"A": [1]}, price_rule("> 5"))
    mine = hdb.Database(tmp_path / "mine", create=True, mounts=[db.path])
    assert hdb.check(mine, price_rule("> 0"))["status"].to_pylist() == ["passed"]
    assert db.select("check_results")["status"].to_pylist() == ["failed"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_bad_check_is_reported_with_its_line_and_the_rest_go_on(db, tmp_path, newline):
    db.save("prices", {"sym": ["A"], "price": [1.0]}, date=DAYS[0])
    mistakes = {
        'metric = "cuont"': "did you mean 'count'",
        'metric = "count"\nchek = "> 0"': "did you mean 'check'",
        'metric = "count"\ncheck = "roughly 5"': "write it like",
        'metric = "count"\ncheck = "> 1,5"': "'1,5' is not a number",
        'metric = "count"\ncheck = "within 3 std"': "needs a lookback",
        'metric = "count"\ncheck = "within 1% of ema"\nlookback = 3': "needs alpha",
        'metric = "count"\ncheck = "math:nothing"': "cannot import",
        'metric = "count"\ncheck = "math:sqrt"': "its function raised",
        'metric = "nulls"\ncolumn = "prise"': "did you mean 'price'",
        'metric = "mean"\ncolumn = "sym"\ncheck = "> 0"': "not a number",
        'metric = "duplicates"\nwhere = "volume > 0"': "volume",
        'metric = "count': "line 48",
    }
    blocks = [f'[[checks]]\ntable = "prices"\n{text}\n' for text in [*mistakes, 'metric = "duplicates"']]
    (path := tmp_path / "checks.toml").write_text("".join(blocks), "utf-8-sig", newline=newline)
    *errors, good = hdb.check(db, path).to_pylist()
    line = 1
    for row, block, cause in zip(errors, blocks, mistakes.values(), strict=False):
        assert row["status"] == "error" and cause in row["note"], row
        assert f"{path}, line {line}" in row["rule"] + row["note"]
        line += block.count("\n")
    assert (len(errors), good["status"]) == (len(mistakes), "passed")
