"""One set of counters, behind `tickplant status`, Prometheus and the console."""
