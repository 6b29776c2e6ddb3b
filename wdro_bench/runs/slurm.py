"""Hands jobs to SLURM as one job array, through submitit."""

import getpass
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from wdro_bench.errors import RunError, UserError, require
from wdro_bench.files import replace_file
from wdro_bench.runs.plan import Job

TICKET = ".slurm-job"
"""In a run's folder: the SLURM job that was last given the run."""
WARNING_SECONDS = 60


def log_folder(job: Job) -> Path:
    return job.config.runs_dir / ".slurm"


def ticket(job: Job) -> str | None:
    path = job.folder.path / TICKET
    return path.read_text() if path.exists() else None


def queued() -> set[str]:
    """This user's pending and running SLURM jobs. Unlike sacct, squeue needs no accounting."""
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    try:
        return set(
            subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        )
    except FileNotFoundError:
        raise UserError("launcher=slurm, but there is no squeue here. Use a login node.") from None
    except subprocess.CalledProcessError as error:
        raise RunError(f"squeue failed: {error.stderr.strip()}") from error


def submit(jobs: Sequence[Job], task: Callable[[Sequence[Job]], None]) -> None:
    """One array element for every `launcher.runs_per_job` runs."""
    submitit, launcher = require("submitit", "slurm"), jobs[0].config.launcher
    assert launcher.name == "slurm"
    # submitit would read a % in the path as a placeholder of its own.
    if "%" in str(log_folder(jobs[0]).resolve()):
        raise UserError("SLURM cannot write its logs under a runs_dir with % in its path")
    executor = submitit.SlurmExecutor(log_folder(jobs[0]), max_num_timeout=launcher.max_requeues)
    executor.update_parameters(
        job_name="wdro-bench",
        partition=launcher.partition,
        account=launcher.account,
        time=launcher.minutes,
        gpus_per_node=launcher.gpus or None,
        cpus_per_task=launcher.cpus,
        mem=f"{launcher.memory_gb}G",
        array_parallelism=launcher.parallel_jobs,
        signal_delay_s=WARNING_SECONDS,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True} | launcher.sbatch,
    )
    size = launcher.runs_per_job
    groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
    try:
        submitted = executor.map_array(task, groups)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"SLURM refused the job: {' '.join(str(error).split())}") from error
    for group, element in zip(groups, submitted, strict=True):
        for job in group:
            job.folder.path.mkdir(parents=True, exist_ok=True)
            job.folder.error.unlink(missing_ok=True)
            replace_file(job.folder.path / TICKET, element.job_id)
