"""The options that a job is submitted with: ours, unless the user gives another or none."""

from wdro_bench.config.launcher import Options, Slurm, is_sent


def sbatch_options(launcher: Slurm) -> Options:
    ours: Options = {
        "job-name": "wdro-bench",
        "time": launcher.minutes,
        "gpus-per-node": launcher.gpus or None,
        "cpus-per-task": launcher.cpus,
        "mem": launcher.memory_gb and f"{launcher.memory_gb}G",
        "requeue": True,
    }
    theirs = users_options(launcher)
    taken = {_resource(name, value) for name, value in theirs.items() if is_sent(value)}
    options = {name: value for name, value in ours.items() if _resource(name, value) not in taken}
    # sbatch takes a backslash for an escape, even within quotes.
    return {
        name: value.replace("\\", "\\\\") if isinstance(value, str) else value
        for name, value in (options | theirs).items()
        if is_sent(value)
    }


def users_options(launcher: Slurm) -> Options:
    named = {"partition": launcher.partition, "account": launcher.account}
    return {name: value for name, value in named.items() if value} | launcher.sbatch


def _resource(name: str, value: object) -> str:
    """What rival options share, as `mem` and `mem-per-cpu` do. sbatch refuses or adds them."""
    if name == "gres" and any(one.partition(":")[0] == "gpu" for one in str(value).split(",")):
        return "gpus"
    return name.removeprefix("no-").partition("-per-")[0]
