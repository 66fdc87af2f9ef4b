"""`python -m bench [JOB ...] [--scale 0.1]`: time Tickplant beside its peers."""

import argparse
import importlib
import pkgutil
import subprocess
import sys

import bench
from bench import report

LONG = ("grid", "calls")  # each takes as long as all the others together
FIRST = ("S1", "sweep")  # a virtual machine stalls for a while after another job has freed much memory


def all_jobs():
    jobs = {}
    for module in pkgutil.iter_modules(bench.__path__):
        if not module.name.startswith("_"):
            jobs |= getattr(importlib.import_module(f"bench.{module.name}"), "JOBS", {})
    return jobs


def main():
    jobs = all_jobs()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(sorted(jobs))}, or 'calls' for those")
    parser.add_argument("--scale", type=float, default=1.0, help="share of the full data size")
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names = options.jobs or [*FIRST, *sorted(job for job in jobs if not job.startswith((*LONG, *FIRST)))]
    chosen = [job for name in names for job in [job for job in jobs if job.startswith(f"{name}-")] or [name]]
    if unknown := set(chosen) - set(jobs):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if options.in_process:
        for result in jobs[chosen[0]](options.scale):
            print(report.row(result), flush=True)
        return 0
    print(report.HEADER, flush=True)
    # A process for each job, so that none inherits another's memory or threads.
    command = [sys.executable, "-m", "bench", "--in-process", f"--scale={options.scale}"]
    return max(abs(subprocess.call([*command, name])) for name in chosen)


if __name__ == "__main__":
    sys.exit(main())
