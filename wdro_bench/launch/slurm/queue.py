"""Hands jobs to SLURM as job arrays, through submitit, and finds them in its queue."""

import getpass
import math
import os
import re
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from wdro_bench.config.launcher import Options, Slurm, is_sent
from wdro_bench.errors import RunError, UserError, require
from wdro_bench.files import replace_file
from wdro_bench.launch.preflight import check_jobs
from wdro_bench.runs.job import Job
from wdro_bench.training import signals

TICKET = ".slurm-job"
"""In a run's folder: the SLURM job that was last given the run."""
WARNING_SECONDS = 60
VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}
"""Where `SBATCH_…` is not followed by the option's own name."""


class Ticket(NamedTuple):
    id: str
    clusters: str = ""
    """As given to `--clusters`. Each cluster numbers its own jobs."""


def log_folder(job: Job) -> Path:
    return job.config.runs_dir / ".slurm"


def ticket(job: Job) -> Ticket | None:
    path = job.folder.path / TICKET
    words = path.read_text().split(maxsplit=1) if path.exists() else []
    return Ticket(*words) if words else None


def warning_signal() -> str:
    """The name of the signal on which submitit requeues a job."""
    name = "SIG" + require("submitit", "slurm").JobEnvironment.USR_SIG
    if name not in signals.NAMES:
        raise UserError(f"SUBMITIT_PREEMPT_SIGNAL={name[3:]}: set it to USR1 or USR2, or unset it")
    return name


def _ask(program: str, clusters: str, *words: str) -> str:
    command = [program, *[f"--clusters={clusters}"] * bool(clusters), *words]
    # A filter such as SQUEUE_PARTITION in the user's profile would hide our jobs.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout
    except FileNotFoundError:
        message = f"launcher=slurm, but there is no {program} here. Use a login node."
        raise UserError(message) from None
    except subprocess.CalledProcessError as error:
        raise RunError(f"{' '.join(command)} failed: {error.stderr.strip()}") from error


def queued(tickets: Iterable[Ticket | None]) -> set[Ticket]:
    """This user's pending and running jobs, wherever the tickets are for.

    Unlike sacct, squeue needs no accounting. `--all` takes in hidden partitions.
    """
    words = "--all", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"
    return {
        Ticket(id, clusters)
        for clusters in {one.clusters for one in tickets if one}
        for id in _ask("squeue", clusters, *words).split()
    }


def _clusters(launcher: Slurm) -> str:
    if "clusters" in launcher.sbatch:
        return str(launcher.sbatch["clusters"] or "")
    return os.environ.get("SBATCH_CLUSTERS", "")


def _largest_array(launcher: Slurm) -> int:
    """The site's limit. Where it allows no arrays, submitit sends one job as a plain one."""
    # scontrol takes one cluster at a time. For `all`, this one stands for the rest.
    names = ["" if name == "all" else name for name in _clusters(launcher).split(",")]
    try:
        config = "".join(_ask("scontrol", one, "show", "config") for one in names)
    except RunError as error:  # most often a cluster's name is wrong
        raise UserError(str(error)) from None
    limits = re.findall(r"(?:MaxArraySize|max_array_tasks) *= *(\d+)", config)
    return max(1, min(map(int, limits), default=1))


def submit(jobs: Sequence[Job], task: Callable[[Sequence[Job]], None]) -> None:
    """One array element for every `launcher.runs_per_job` runs, in as few arrays as fit."""
    submitit, launcher = require("submitit", "slurm"), jobs[0].config.launcher
    assert launcher.name == "slurm"
    groups = _groups(jobs, launcher.runs_per_job)
    arrays = math.ceil(len(groups) / _largest_array(launcher))
    executor = _executor(launcher, log_folder(jobs[0]), arrays)
    check_jobs(jobs)  # also downloads, which compute nodes often cannot
    # Of equal sizes, since each has an equal share of `parallel_jobs`.
    for count, array in enumerate(_groups(groups, math.ceil(len(groups) / arrays))):
        try:
            submitted = executor.map_array(task, array)
        except submitit.core.utils.FailedJobError as error:
            rest = " The earlier ones are queued; the same command submits the rest." * bool(count)
            cause = " ".join(str(error).split())
            raise UserError(f"SLURM refused a job: {cause}{rest}") from error
        for group, element in zip(array, submitted, strict=True):
            for job in group:
                job.folder.path.mkdir(parents=True, exist_ok=True)
                job.folder.error.unlink(missing_ok=True)
                text = f"{element.job_id} {_clusters(launcher)}".strip()
                replace_file(job.folder.path / TICKET, text)


def _groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _executor(launcher: Slurm, logs: Path, arrays: int) -> Any:
    # submitit would read a % in the path as a placeholder of its own.
    if "%" in str(logs.resolve()):
        raise UserError("SLURM cannot write its logs under a runs_dir with % in its path")
    warning_signal()  # refuses one on which a job could not save
    for name in _users_options(launcher):  # sbatch lets the environment overrule a script
        os.environ.pop(f"SBATCH_{VARIABLES.get(name, name.upper().replace('-', '_'))}", None)
    executor = require("submitit", "slurm").SlurmExecutor(logs, launcher.max_requeues)
    executor.update_parameters(
        job_name=None,
        wckey=None,
        # Only to tell a time limit from pre-emption. With 0, every warning is of a time limit.
        time=0 if "time" in launcher.sbatch else launcher.minutes,
        array_parallelism=max(1, launcher.parallel_jobs // arrays),
        signal_delay_s=WARNING_SECONDS,
        stderr_to_stdout=True,
        additional_parameters=_sbatch_options(launcher),
    )
    return executor


def _sbatch_options(launcher: Slurm) -> Options:
    """Ours, unless the user gives another or none."""
    ours: Options = {
        "job-name": "wdro-bench",
        "time": launcher.minutes,
        "gpus-per-node": launcher.gpus or None,
        "cpus-per-task": launcher.cpus,
        "mem": launcher.memory_gb and f"{launcher.memory_gb}G",
        "requeue": True,
    }
    theirs = _users_options(launcher)
    taken = {_resource(name, value) for name, value in theirs.items() if is_sent(value)}
    options = {name: value for name, value in ours.items() if _resource(name, value) not in taken}
    # sbatch takes a backslash for an escape, even within quotes.
    return {
        name: value.replace("\\", "\\\\") if isinstance(value, str) else value
        for name, value in (options | theirs).items()
        if is_sent(value)
    }


def _users_options(launcher: Slurm) -> Options:
    named = {"partition": launcher.partition, "account": launcher.account}
    return {name: value for name, value in named.items() if value} | launcher.sbatch


def _resource(name: str, value: object) -> str:
    """What rival options share, as `mem` and `mem-per-cpu` do. sbatch refuses or adds them."""
    if name == "gres" and any(one.partition(":")[0] == "gpu" for one in str(value).split(",")):
        return "gpus"
    return name.removeprefix("no-").partition("-per-")[0]
