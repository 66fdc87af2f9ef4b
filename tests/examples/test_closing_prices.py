import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "05_closing_prices.py"


def test_closing_prices_are_saved_read_by_another_user_and_checked(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(filter(None, done.stdout.splitlines())) == [
        "alice/closing_prices.py for 2026-11-27: succeeded",
        "2 stocks and 2 options at 13:00",
        "bob/report.py for 2026-11-27: succeeded",
        f"eod_stocks AAPL {(190 * 100 + 191 * 300) / 400}",
        f"eod_stocks MSFT {(411 * 300 + 412 * 100) / 400}",
        "eod_options AAPL261218C190 AAPL 4.25 190.75",
        "eod_options IBM261218P200 IBM 1.25 None",
        "alice/checks.toml for 2026-11-27: failed",
        "2026-11-27 every option has its underlying: failed; value 0.5; bounds 0 to 0",
        "2026-11-27: 2 passed, 1 failed",
    ]
