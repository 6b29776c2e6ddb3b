"""`launcher=slurm`: the waiting command on the login node, and the task on the compute node."""

import contextlib
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

from wdro_bench.errors import RunError, require
from wdro_bench.files import pasteable
from wdro_bench.launch.local import run_here
from wdro_bench.launch.progress import accuracy_line
from wdro_bench.launch.slurm import queue
from wdro_bench.runs.job import Job
from wdro_bench.runs.locks import check_runs_dir
from wdro_bench.runs.status import status_of

FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 2, 60


class Task:
    """What one SLURM job does."""

    def __init__(self) -> None:
        self.module_path = list(sys.path)

    def __call__(self, jobs: Sequence[Job]) -> None:
        sys.path += [entry for entry in self.module_path if entry not in sys.path]
        config = jobs[0].config
        assert config.launcher.name == "slurm"
        # A job that was granted a GPU must not quietly train on the CPU.
        device = "cuda" if config.launcher.gpus and config.device == "auto" else config.device
        check_runs_dir(*(job.folder.path for job in jobs))  # a node may mount it in another way
        failures, signals = run_here(jobs, device, isolated=True)
        # `--signal` may name another warning than the one that submitit listens for.
        requeue = signal.Signals[queue.warning_signal()]
        if {signal.SIGUSR1, signal.SIGUSR2, requeue}.intersection(signals):
            signal.raise_signal(requeue)  # all is saved: now submitit's handler requeues
        while signal.SIGTERM in signals:
            # SLURM is pre-empting or cancelling. To exit now could pass for having finished.
            signal.pause()
        if failures:
            raise RunError("; ".join(failures.values()))

    def checkpoint(self, jobs: Sequence[Job]) -> Any:
        """What submitit requeues: the same again, since runs resume by themselves."""
        return require("submitit.helpers", "slurm").DelayedSubmission(self, jobs)


def run_on_slurm(jobs: Sequence[Job]) -> dict[str, str]:
    """Submit what is not queued already, wait for all, and give the failures by run."""
    in_queue = queue.queued(map(queue.ticket, jobs))
    if new := [job for job in jobs if queue.ticket(job) not in in_queue]:
        queue.submit(new, Task())
    logs = pasteable(queue.log_folder(jobs[0]))
    print(f"Submitted {len(new)} runs; {len(jobs) - len(new)} were queued already. Logs: {logs}")
    print("Waiting. Ctrl-C leaves the jobs with SLURM, and the same command waits again.")
    waiting, failures = {job: queue.ticket(job) for job in jobs}, {}
    pause: float = FIRST_POLL_SECONDS
    while waiting:
        time.sleep(pause)
        pause = min(1.1 * pause, LAST_POLL_SECONDS)
        with contextlib.suppress(RunError):  # a busy controller answers next time
            in_queue = queue.queued(waiting.values())
            for job in [job for job, ticket in waiting.items() if ticket not in in_queue]:
                ticket, found = waiting.pop(job), status_of(job.folder)
                if found.record and job.is_done(found.record):
                    count = f"[{len(jobs) - len(waiting)}/{len(jobs)}]"
                    print(f"{count} {job.name}: {accuracy_line(found.record, job.conditions)}")
                else:
                    ended = f"SLURM job {ticket and ticket.id} ended early. See {logs}"
                    failures[job.id] = found.cause or ended
    return failures
