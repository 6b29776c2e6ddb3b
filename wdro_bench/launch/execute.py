"""Carries out planned jobs for `train`, `sweep` and `evaluate`."""

from collections.abc import Sequence

from wdro_bench.errors import Stopped
from wdro_bench.files import pasteable
from wdro_bench.launch.local import run_here
from wdro_bench.launch.slurm.task import run_on_slurm
from wdro_bench.runs.behaviour import described
from wdro_bench.runs.job import Job
from wdro_bench.runs.locks import check_runs_dir
from wdro_bench.runs.status import status_of


def execute(jobs: Sequence[Job], *, isolated: bool) -> list[str]:
    """Do what is left of the jobs, and describe each failure. A signal raises `Stopped`."""
    config = jobs[0].config
    statuses = {job.id: status_of(job.folder) for job in jobs}
    failures = {id: found.cause for id, found in statuses.items() if found.state == "damaged"}
    left = [j for j in jobs if j.id not in failures and not j.is_done(statuses[j.id].record)]
    finished = len(jobs) - len(left) - len(failures)
    if changes := [change for job in left for change in job.changes]:
        print(f"Training anew, beside the stored runs. Changed since those: {described(changes)}")
    if len(jobs) > 1:
        print(f"{len(jobs)} runs: {finished} already done, {len(left)} to do")
    elif finished:
        print("Already done.")
    check_runs_dir(*(job.folder.path for job in left))
    signals: list[int] = []
    if left and config.launcher.name == "slurm":
        failures |= run_on_slurm(left)
    elif left:
        failed, signals = run_here(left, config.device, isolated=isolated, finished=finished)
        failures |= failed
    lines = [
        f"Failed: {job.name}: {failures[job.id]}"
        + f"\n  Details: {pasteable(job.folder.error)}" * job.folder.error.exists()
        for job in jobs
        if job.id in failures
    ]
    if signals:
        print("Stopped. The same command goes on from here.")
        raise Stopped(signals[0], *lines)
    return lines
