"""SQL over a snapshot, by DuckDB. Only `limits` may be imported before SQL is used."""
