"""What reaches SLURM's commands, which are stand-ins here. test_slurm.py has the real ones."""

import os
import shlex
import signal
from pathlib import Path

import pytest

from tests import tiny
from wdro_bench.config.compose import compose_runs
from wdro_bench.launch.plan import plan
from wdro_bench.launch.slurm import task as cluster

submitit = pytest.importorskip("submitit")

STAND_INS = {
    "srun": "",
    "scontrol": "cat limits",
    # Job N's script is kept as job-N, and its first element is queued on the cluster that it names.
    "sbatch": """
        n=$(($(ls | grep -c ^job-) + 1))
        [ "$n" != "$REFUSE" ] || { echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }
        cp "$1" job-$n
        where=${SBATCH_CLUSTERS:-$(sed -n 's/^#SBATCH --clusters=//p' "$1")}
        printf '%s\\n' $n ${n}_0 ${n}_1 ${n}_2 >>queue-$where
        echo Submitted batch job $n""",
    # As for a hidden partition.
    "squeue": """
        for word; do case $word in --all) all=1;; --clusters=*) where=${word#*=};; esac; done
        [ -z "$all" ] || [ -n "$SQUEUE_PARTITION" ] || cat queue-$where || true""",
}


@pytest.fixture
def sweep(cli, monkeypatch, tmp_path):
    """Submit, and press Ctrl-C after one look at the queue."""
    for name, body in STAND_INS.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    Path("limits").write_text("MaxArraySize            = 1001\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(submitit.SlurmExecutor, "_throttle", lambda self: None)

    def sleep(seconds):
        if seconds > cluster.FIRST_POLL_SECONDS:
            raise KeyboardInterrupt

    monkeypatch.setattr(cluster.time, "sleep", sleep)
    return lambda *words: cli("sweep", *tiny.words("launcher=slurm", *words))


def sent(job=1):
    lines = Path(f"job-{job}").read_text().splitlines()
    flags = [shlex.split(line)[1][2:] for line in lines if line.startswith("#SBATCH")]
    options = {name: value for name, _, value in (flag.partition("=") for flag in flags)}
    assert len(options) == len(flags)
    return options


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", {"mem": "16G", "gpus-per-node": "1", "cpus-per-task": "4", "time": "240"}),
        ("+launcher.sbatch.mem-per-cpu=4G", {"mem-per-cpu": "4G", "mem": None}),
        ("+launcher.sbatch.gpus-per-node=h100:1", {"gpus-per-node": "h100:1"}),
        ("+launcher.sbatch.gres=gpu:a100:1", {"gres": "gpu:a100:1", "gpus-per-node": None}),
        ("+launcher.sbatch.gres=scratch:10G", {"gpus-per-node": "1"}),
        (
            "+launcher.sbatch.cpus-per-task=8 launcher.sbatch.job_name=x",
            {"cpus-per-task": "8", "job-name": "x"},
        ),
        ("+launcher.sbatch.cpus_per_gpu=8", {"cpus-per-gpu": "8", "cpus-per-task": None}),
        (
            "+launcher.sbatch.exclusive=false +launcher.sbatch.no-requeue=true",
            {"exclusive": None, "requeue": None, "no-requeue": ""},
        ),
        (
            "launcher.memory_gb=null ~launcher.cpus ~launcher.sbatch.job-name",
            {"mem": None, "cpus-per-task": None, "job-name": None},
        ),
        (
            "launcher.partition=gpu,gpu2 launcher.account=007",
            {"partition": "gpu,gpu2", "account": "007"},
        ),
        (
            "+launcher.sbatch.exclude=n[01-04],m2 +launcher.sbatch.constraint=a100|h100",
            {"exclude": "n[01-04],m2", "constraint": "a100|h100"},
        ),
    ],
)
def test_options_are_sent_as_typed_in_place_of_ours(sweep, typed, expected):
    assert sweep(*typed.split()).status == 130
    assert {name: sent().get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("launcher.exclude=n[01-04]", "launcher.sbatch.exclude"),
        ("launcher.partition=a\ntouch ran", "one line"),
        ("+launcher.sbatch.comment=a\ntouch ran", "one line"),
        ("+launcher.sbatch.a b=1", "long name"),
        ("+launcher.sbatch.array=0-3", "following its jobs"),
        ("launcher.sbatch.time=null", "not left out"),
    ],
)
def test_options_that_cannot_work_are_refused(sweep, word, said):
    status, _, err = sweep(word)
    assert status == 2 and said in err
    assert not Path("job-1").exists()


def test_a_warning_signal_that_would_kill_the_job_is_refused(sweep, monkeypatch):
    monkeypatch.setattr(submitit.JobEnvironment, "USR_SIG", "SIGUSR1")
    status, _, err = sweep()
    assert status == 2 and "SUBMITIT_PREEMPT_SIGNAL" in err


@pytest.mark.parametrize("listened_for", ["USR1", "USR2"])
@pytest.mark.parametrize("warning", [signal.SIGUSR1, signal.SIGUSR2])
def test_after_either_warning_submitit_gets_its_own_signal(monkeypatch, listened_for, warning):
    raised = []
    monkeypatch.setattr(submitit.JobEnvironment, "USR_SIG", listened_for)
    monkeypatch.setattr(cluster, "run_here", lambda *_, **__: ({}, [warning]))
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    cluster.Task()(plan(compose_runs(["launcher=slurm"])))
    assert raised == [submitit.JobEnvironment._usr_sig()]


@pytest.mark.parametrize("how", ["here", "typed", "environment"])
def test_queued_jobs_are_found_wherever_they_went(sweep, monkeypatch, how):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    monkeypatch.setenv("SBATCH_CLUSTERS", "" if how == "here" else "far")
    assert sweep(*["+launcher.sbatch.clusters=farther"] * (how == "typed")).status == 130
    assert Path("queue-farther").exists() == (how == "typed")
    monkeypatch.delenv("SBATCH_CLUSTERS", raising=False)
    status, out, _ = sweep()
    assert status == 130 and "Submitted 0 runs" in out


@pytest.mark.parametrize(
    ("limits", "arrays"),
    [
        ("MaxArraySize = 3", ["0-2%2", "0-1%2"]),
        (
            "MaxArraySize = 9\nSchedulerParameters = bf_continue,max_array_tasks=2",
            ["0-1%1", "0-1%1", None],
        ),
        ("MaxArraySize = 0", [None] * 5),
    ],
)
def test_arrays_keep_to_the_sites_limit_and_a_refusal_loses_none(
    sweep, monkeypatch, limits, arrays
):
    Path("limits").write_text(limits)
    words = "seed=range(5)", "launcher.runs_per_job=1", "launcher.parallel_jobs=4"
    assert sweep(*words, "runs_dir=whole").status == 130
    assert [sent(job + 1).get("array") for job in range(len(arrays))] == arrays
    monkeypatch.setenv("REFUSE", str(len(arrays) + 2))
    status, _, err = sweep(*words)
    assert status == 2 and "earlier ones are queued" in err
    monkeypatch.delenv("REFUSE")
    assert "; 0 were queued already" not in sweep(*words).out
    assert len({path.read_text() for path in Path("runs").rglob(".slurm-job")}) == 5
