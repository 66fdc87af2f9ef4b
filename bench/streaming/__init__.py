"""Streaming jobs, with real processes and default settings: log on, acknowledgements synced, keys checked."""

from bench.streaming import footprint, latency, processors, throughput

JOBS = {
    "S1": latency.single_rows,
    "S2": throughput.single_rows,
    "S3": throughput.batches,
    "S4": processors.running_ranges,
    "S5": processors.fan_out,
    "S6": footprint.restart,
    "sweep": latency.sweep,
    "forms": throughput.input_forms,
    "memory": footprint.memory,
    "spill": footprint.spill,
}
