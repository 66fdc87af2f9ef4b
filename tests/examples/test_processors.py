import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_withdrawn_bid_leaves_the_best_bid(capsys):
    runpy.run_path(str(EXAMPLES / "03_best_bid_and_offer.py"))
    expected = ["IBM 100.00 / 100.05", "IBM 100.01 / 100.05", "BAC 14.00 / 14.01", "IBM 100.00 / 100.04"]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_websocket_feed_stores_each_trade_once_through_reconnects(capsys):
    runpy.run_path(str(EXAMPLES / "04_websocket_feed.py"))
    assert capsys.readouterr().out == "100 trades stored\n"
