"""Carries out planned jobs for `train`, `sweep` and `evaluate`, and says how they ended."""

import shlex
import sys
from collections.abc import Sequence

from wdro_bench.cli.options import pasteable
from wdro_bench.config.schema import RunConfig
from wdro_bench.launch.adoption import adopt
from wdro_bench.launch.local import run_here
from wdro_bench.launch.plan import Job, plan
from wdro_bench.launch.slurm.task import run_on_slurm
from wdro_bench.runs.behaviour import described
from wdro_bench.runs.locks import check_runs_dir
from wdro_bench.runs.status import survey


def plan_to_train(configs: Sequence[RunConfig]) -> list[Job]:
    jobs = plan(configs)
    return plan(configs) if adopt(jobs) else jobs


def execute(jobs: Sequence[Job], words: Sequence[str], *, isolated: bool) -> int:
    """Do what is left of the jobs, and give the exit status."""
    command, config = shlex.join(["wdro-bench", *words]), jobs[0].config
    standings = {job.id: survey(job.folder) for job in jobs}
    failures = {id: found.cause for id, found in standings.items() if found.state == "damaged"}
    left = [j for j in jobs if j.id not in failures and not j.is_done(standings[j.id].record)]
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
        failures |= run_on_slurm(left, command)
    elif left:
        failed, signals = run_here(
            left, command, config.device, isolated=isolated, finished=finished
        )
        failures |= failed
    if failures and len(jobs) > 1:
        print(f"{len(failures)} of {len(jobs)} runs failed:", file=sys.stderr)
    for job in jobs:
        if job.id in failures:
            print(f"Failed: {job.name}: {failures[job.id]}", file=sys.stderr)
            if job.folder.error.exists():
                print(f"  Details: {pasteable(job.folder.error)}", file=sys.stderr)
    if signals:
        print("Stopped. The same command goes on from here.")
    return 128 + signals[0] if signals else 1 if failures else 0
