"""Each stock's and option's last two-sided quote before the close, as a size-weighted mid."""

import tickplant

job = tickplant.job()


def closing_mids(table, more=""):
    query = f"""
        SELECT sym, time, {more} (bid * ask_size + ask * bid_size) / (bid_size + ask_size) AS mid
        FROM {table}
        WHERE date = $date AND time < $close AND bid_size > 0 AND ask_size > 0
        QUALIFY row_number() OVER (PARTITION BY sym ORDER BY time DESC, seq DESC) = 1
    """
    return job.rdb.sql(query, {"date": job.date, "close": job.session_close})


stocks = closing_mids("quote")
underlying = stocks.select(["sym", "mid"]).rename_columns(["underlying", "underlying_mid"])
options = closing_mids("option_quote", "underlying,").join(underlying, "underlying")

with job.db.transaction() as both:
    both.save("eod_stocks", stocks, date=job.date)
    both.save("eod_options", options, date=job.date)
job.db.share("eod_stocks", "eod_options")
print(f"{len(stocks)} stocks and {len(options)} options at {job.session_close:%H:%M}")
