"""Carries out planned jobs for `train`, `sweep` and `evaluate`, and says how they ended."""

import shlex
import sys
from collections.abc import Sequence

from wdro_bench.cli.options import pasteable
from wdro_bench.cli.progress import Progress
from wdro_bench.runs.plan import Job
from wdro_bench.runs.signals import Stop
from wdro_bench.runs.survey import survey


def command_line(words: Sequence[str]) -> str:
    return shlex.join(["wdro-bench", *words])


def execute(jobs: Sequence[Job], words: Sequence[str], *, isolated: bool) -> int:
    """The exit status. `isolated` trains in worker processes, on every GPU."""
    standings = {job.id: survey(job.folder) for job in jobs}
    failures = {id: found.cause for id, found in standings.items() if found.state == "damaged"}
    left = [j for j in jobs if j.id not in failures and not j.is_done(standings[j.id].record)]
    finished = len(jobs) - len(left) - len(failures)
    if len(jobs) > 1:
        print(f"{len(jobs)} runs: {finished} already done, {len(left)} to do")
    stopped = None
    if left and left[0].config.launcher.name == "slurm":
        from wdro_bench.cli.cluster import run_on_slurm

        failures |= run_on_slurm(left, command_line(words))
    elif left:
        steps = {job.id: standings[job.id].step for job in left}
        stopped = _run_here(left, command_line(words), steps, finished, failures, isolated)
    if failures:
        print(f"{len(failures)} of {len(jobs)} runs failed:", file=sys.stderr)
    for job in jobs:
        if job.id in failures:
            print(f"  {job.name}: {failures[job.id]}", file=sys.stderr)
            if job.folder.error.exists():
                print(f"    {pasteable(job.folder.error)}", file=sys.stderr)
    if stopped:
        print("Stopped. The same command goes on from here.")
    return 128 + stopped if stopped else 1 if failures else 0


def _run_here(
    jobs: list[Job],
    command: str,
    steps: dict[str, int],
    finished: int,
    failures: dict[str, str],
    isolated: bool,
) -> int | None:
    """Adds to `failures`, and gives the signal that stopped the work, if one did."""
    from wdro_bench.runs.preflight import check_jobs
    from wdro_bench.runs.supervisor import Supervisor
    from wdro_bench.runs.worker import Worker
    from wdro_bench.training.hardware import choose_devices

    devices = choose_devices(jobs[0].config.device, jobs[0].config.gpu.devices)
    check_jobs(jobs)
    progress = Progress(jobs, steps, finished, len(devices) if isolated else 1)
    with Stop() as stop:
        try:
            if isolated:
                Supervisor(jobs, command, progress, stop).run(devices)
            else:
                Worker(jobs, devices[0], 1, command, progress, stop).run()
        finally:
            progress.close()
    failures |= progress.failures
    return stop.signal
