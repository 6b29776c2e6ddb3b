"""Against a real SLURM. Run these through scripts/slurm_single_node.sh."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests import tiny

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("WDRO_BENCH_TEST_SLURM" not in os.environ, reason="needs the test cluster"),
]
CLUSTER = "launcher=slurm", "launcher.gpus=0", "launcher.cpus=1", "launcher.partition=test"


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def logs():
    return "".join(path.read_text() for path in Path("runs/.slurm").glob("*.out"))


def release(job):
    """SLURM holds a requeued job back for two minutes."""
    tiny.wait_for(lambda: slurm("squeue", "-h", "-j", job, "-o", "%T") == "PENDING")
    time.sleep(3)  # slurmd refuses to start a job in the second in which it was killed
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now")


def test_requeued_jobs_resume_to_the_same_result():
    words = tiny.words("seed=1,2,3", "steps=700", "batch_size=3", "checkpoint_seconds=600")
    cluster = [*words, *CLUSTER, "launcher.runs_per_job=2", "launcher.parallel_jobs=1"]
    first = tiny.start("sweep", *cluster)
    tiny.wait_for(lambda: "ms a step" in logs())
    job = (tiny.folders()[0] / ".slurm-job").read_text()
    slurm("scontrol", "requeue", job)  # what pre-emption does
    first.send_signal(signal.SIGINT)
    tiny.finish(first, 130)
    again = tiny.start("sweep", *cluster)
    release(job)
    tiny.wait_for(lambda: "ms a step" in logs().partition("Resuming at step")[2])
    slurm("scancel", "--signal=USR2", job)  # the warning before the time limit
    release(job)
    output = tiny.finish(again)
    assert "Submitted 0 runs" in output
    assert logs().count("Saved at step") == logs().count("Resuming at step") == 2
    tiny.finish(tiny.start("sweep", *words, "runs_dir=here"))
    for ours, theirs in zip(tiny.folders(), tiny.folders("here"), strict=True):
        tiny.assert_same_run(ours, theirs)


def test_failures_reach_the_login_node():
    words = tiny.words("method.weight_decay=0", "lr=1e30,0.002", *CLUSTER)
    assert "not finite at step 2" in tiny.finish(tiny.start("sweep", *words), 1)
    assert len(list(Path("runs").rglob("result.json"))) == 1
    refused = tiny.start("sweep", *words, "launcher.partition=nowhere")
    assert "partition" in tiny.finish(refused, 2)


def test_slurm_reads_options_as_typed_and_takes_more_jobs_than_fit_in_an_array():
    comment = r"""it's "$(touch ran)" ${x} #1, a\b é"""
    options = (
        "mem-per-cpu=100M",
        "exclusive=false",
        "time=0:30:00",
        f"comment={comment}",
        "hold=true",
    )
    words = tiny.words("seed=1,2,3", "steps=1", *CLUSTER, "launcher.runs_per_job=1")
    words += ["launcher.partition=test,hidden", *(f"+launcher.sbatch.{one}" for one in options)]
    sweep = tiny.start("sweep", *words, env={"SBATCH_PARTITION": "test"})
    assert "Submitted 3 runs" in sweep.stdout.readline() + sweep.stdout.readline()
    jobs = [path.read_text() for path in Path("runs").rglob(".slurm-job")]
    assert len({job.partition("_")[0] for job in jobs}) == 2  # MaxArraySize is 2
    for job in jobs:
        shown = slurm("squeue", "-h", "-j", job, "-o", "%P|%m|%l|%k")
        assert shown == f"test,hidden|100M|30:00|{comment}"
    slurm("scontrol", "release", ",".join(jobs))
    tiny.finish(sweep)
    assert len(list(Path("runs").rglob("result.json"))) == 3
    assert not Path("ran").exists()
