"""Reads Alice's tables by name."""

import tickplant

job = tickplant.job()
for table in ("eod_stocks", "eod_options"):
    for row in job.db.select(table, date=job.date).to_pylist():
        print(table, *(value for name, value in row.items() if name != "time"))
