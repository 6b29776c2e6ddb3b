"""How a command shares out the CPU: how many workers, and how many threads for each run.

A run's threads wait for each other many times a step, so one that loses its core to another
program stalls them all. Runs side by side, with a thread each, lose only that core.
"""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wdro_bench.data.memory import memory_limit
from wdro_bench.runs.estimate import memory_bytes
from wdro_bench.runs.job import Job

# With fewer runs each, the workers that end first would idle for much of the sweep.
RUNS_PER_WORKER = 4
THREADS_THAT_SCALE = 4
SAMPLES, SAMPLE_SECONDS = 4, 0.1


class Share(NamedTuple):
    workers: int
    threads: int | None
    """For a run that starts. None leaves it to torch."""


def usable_cores() -> int:
    """Physical ones, within the limits of this container or job."""
    import joblib

    return int(joblib.cpu_count(only_physical_cores=True))


def busy_cores() -> int:
    """The fewest in several looks, so that a passing load does not slow a whole run."""
    import psutil

    process, fewest = psutil.Process(), psutil.cpu_count() or 1
    ours = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(fewest)
    for _ in range(SAMPLES):
        percents = psutil.cpu_percent(SAMPLE_SECONDS, percpu=True)
        busy = sum(percent for core, percent in enumerate(percents) if core in ours) / 100
        if not (fewest := min(fewest, round(busy))):
            break
    # A quota lets us use a few of many cores, and the load may be on the others.
    return max(0, fewest - max(0, len(ours) - usable_cores()))


def free_memory() -> int:
    import psutil

    return min(memory_limit(), int(psutil.virtual_memory().available))


def share_cores(
    jobs: Sequence[Job], started: Sequence[int], shapes: Mapping[str, Sequence[int]], most: int
) -> Share:
    """Among `most` workers at most. `started` has the threads of the runs that resume."""
    if "OMP_NUM_THREADS" in os.environ or "MKL_NUM_THREADS" in os.environ:
        return Share(1, None)
    runs, cores = len(jobs), usable_cores()
    needed = max(memory_bytes(job.settings, job.data, shapes[job.data.fingerprint]) for job in jobs)
    most = min(most, runs, max(1, int(free_memory() / needed)))
    if min(most, runs // RUNS_PER_WORKER) < cores:
        cores = max(1, cores - busy_cores())
    workers = min(most, cores, max(1, runs // RUNS_PER_WORKER, cores // THREADS_THAT_SCALE))
    # A run keeps its threads, since they decide how its sums round.
    threads = max([*started, *[cores // workers] * (len(started) < runs)])
    return Share(max(1, min(most, cores // threads)), min(threads, cores))
