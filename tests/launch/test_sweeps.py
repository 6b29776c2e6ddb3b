"""Sweeps in real processes: shared, signalled, killed and damaged."""

import contextlib
import os
import pty
import random
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch

from tests import tiny
from wdro_bench.config.compose import compose_runs
from wdro_bench.launch.plan import plan
from wdro_bench.launch.supervisor import Supervisor
from wdro_bench.launch.worker import Worker
from wdro_bench.observe import behaviour_of
from wdro_bench.training import active
from wdro_bench.training.signals import Stop
from wdro_bench.training.trainer import Trainer

SWEEP = "method=erm,wdro_mix", "seed=1,2", "steps=150", "batch_size=3", "checkpoint_seconds=0.02"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("undisturbed")):
        cache = {"XDG_CACHE_HOME": str(folder)}
        tiny.finish(tiny.start("sweep", *tiny.words(*SWEEP, "checkpoint_seconds=60"), env=cache))
    return tiny.folders(folder / "runs")


def assert_same_sweep(undisturbed):
    for ours, theirs in zip(tiny.folders(), undisturbed, strict=True):
        tiny.assert_same_run(ours, theirs)


def worker_of(process):
    command = ["pgrep", "-P", str(process.pid), "-f", "spawn_main"]
    return int(subprocess.check_output(command).split()[0])


def until_it_trains(process):
    before = tiny.steps_saved()
    tiny.wait_for(lambda: tiny.steps_saved() > before or process.poll() is not None)


@pytest.mark.parametrize("kills", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing(undisturbed, kills):
    """With a save after every step, most kills land in the middle of one."""
    rng, words = random.Random(kills), tiny.words(*SWEEP, "checkpoint_seconds=0")
    for _ in range(kills):
        process = tiny.start("sweep", *words)
        if rng.random() < 0.1:
            time.sleep(rng.uniform(0, 3))  # during start-up
        else:
            until_it_trains(process)
            time.sleep(rng.uniform(0, 4 / kills))
        assert process.poll() is None, "the sweep ended before it could be killed"
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
    assert "Resuming at step" in tiny.finish(tiny.start("sweep", *tiny.words(*SWEEP)))
    assert_same_sweep(undisturbed)


def test_signals_save_the_run(undisturbed, cli):
    words = tiny.words(*SWEEP, "checkpoint_seconds=600", "method=erm", "seed=1")
    for command, number in [
        ("train", signal.SIGINT),
        ("sweep", signal.SIGTERM),
        ("sweep", signal.SIGUSR1),
    ]:
        before, process = tiny.steps_saved(), tiny.start(command, *words)
        next(line for line in process.stdout if "ms a step" in line)
        process.send_signal(number)
        assert "Saved at step" in tiny.finish(process, 128 + number)
        assert tiny.steps_saved() >= before + 5
        assert "1 stopped" in cli("status").out
    tiny.finish(tiny.start("train", *words))
    tiny.assert_same_run(tiny.only_folder(), undisturbed[0])


def test_two_sweeps_share_the_work_and_outlive_each_other(undisturbed, cli):
    first, second = (tiny.start("sweep", *tiny.words(*SWEEP)) for _ in range(2))
    tiny.wait_for(lambda: "2 running" in cli("status").out and len(tiny.folders()) == 2)
    tiny.wait_for(lambda: all((folder / "checkpoint.pt").exists() for folder in tiny.folders()[:2]))
    os.killpg(first.pid, signal.SIGKILL)
    lost, output = first.communicate()[0], tiny.finish(second)
    assert (lost + output).count("Training on") - output.count("Resuming") == 4
    assert_same_sweep(undisturbed)


def test_a_crashed_worker_fails_one_run_and_the_next_sweep_retries_it(undisturbed, cli):
    process = tiny.start("sweep", *tiny.words(*SWEEP))
    until_it_trains(process)
    os.kill(worker_of(process), signal.SIGKILL)
    assert "Failed: erm on tiny" in (output := tiny.finish(process, 1))
    assert "worker died" in output
    assert "3 finished, 1 failed" in cli("status").out
    assert "3 already done, 1 to do" in tiny.finish(tiny.start("sweep", *tiny.words(*SWEEP)))
    assert not list(Path("runs").rglob("error.txt"))
    assert_same_sweep(undisturbed)


def test_a_worker_whose_sweep_was_killed_saves_and_leaves(cli):
    process = tiny.start("sweep", *tiny.words("steps=100000", "compile=false"))
    next(line for line in process.stdout if "ms a step" in line)
    process.kill()
    process.communicate(timeout=60)  # the worker holds the pipe until it exits
    assert tiny.steps_saved() >= 5
    assert "1 stopped" in cli("status").out


def test_a_closed_pipe_saves_the_run(cli):
    process = tiny.start("train", *tiny.words("steps=100000", "compile=false"))
    next(line for line in process.stdout if "Training on" in line)
    process.stdout.close()
    assert process.wait(timeout=60) == 141
    assert "1 stopped" in cli("status").out and tiny.steps_saved() >= 5


def test_a_run_is_the_same_alone_as_last_in_a_sweep(undisturbed):
    tiny.finish(tiny.start("train", *tiny.words(*SWEEP, "method=wdro_mix", "seed=2")))
    tiny.assert_same_run(tiny.only_folder(), undisturbed[-1])


def test_one_diverging_run_does_not_stop_the_others(cli):
    status, out, err = cli("sweep", *tiny.words("method.weight_decay=0", "lr=1e30,0.002"))
    assert status == 1
    assert "1 of 2 runs failed" in err and "not finite" in err
    assert "clean" in out
    assert len(list(Path("runs").rglob("result.json"))) == 1


def test_a_run_that_fails_for_one_worker_is_not_tried_by_the_next():
    jobs = plan(compose_runs(tiny.words("method.weight_decay=0", "lr=1e30,0.002")))
    events = []
    Supervisor(jobs, ["cpu", "cpu"], events.append, Stop()).run()
    ends = {(event.job, event.kind) for event in events if event.kind in ("done", "failed")}
    assert ends == {(jobs[0].id, "failed"), (jobs[1].id, "done")}
    assert sum(event.kind == "claimed" for event in events) == 2


def test_a_full_disk_leaves_the_last_checkpoint_whole(cli):
    cli("train", *tiny.words("stop_after=4"))
    checkpoint = tiny.only_folder() / "checkpoint.pt"
    before = checkpoint.read_bytes()

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    assert "File too large" in tiny.finish(
        tiny.start("train", *tiny.words(), preexec_fn=limit_files), 1
    )
    assert checkpoint.read_bytes() == before
    assert "Resuming at step 4" in cli("train", *tiny.words()).out


def flip_a_bit(content):
    return content[: (at := len(content) // 2)] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:-100], lambda _: b""])
def test_a_damaged_checkpoint_is_named_and_kept(cli, damage):
    cli("train", *tiny.words("stop_after=4"))
    checkpoint = tiny.only_folder() / "checkpoint.pt"
    checkpoint.write_bytes(damaged := damage(checkpoint.read_bytes()))
    status, _, err = cli("train", *tiny.words())
    assert status == 1 and f"{checkpoint} is damaged" in err
    assert checkpoint.read_bytes() == damaged


def test_a_checkpoint_cannot_run_code(cli):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    cli("train", *tiny.words("stop_after=4"))
    torch.save(Trap(), tiny.only_folder() / "checkpoint.pt")
    assert cli("train", *tiny.words()).status == 1
    assert not Path("sprung").exists()


def test_a_damaged_result_is_named_and_can_be_rebuilt(cli):
    cli("train", *tiny.words())
    tiny.only_folder().rename("runs/renamed")
    path, accuracy = tiny.only_folder() / "result.json", tiny.result(tiny.only_folder())["accuracy"]
    path.write_text(path.read_text()[:200])
    for command in (["sweep", *tiny.words()], ["report"], ["evaluate", "runs"], ["status"]):
        outcome = cli(*command)
        assert "result.json is damaged" in outcome.out + outcome.err
        assert outcome.status or command == ["status"]
    assert path.stat().st_size == 200
    path.unlink()
    assert "Training" not in cli("train", *tiny.words()).out
    assert tiny.result(path.parent)["accuracy"] == accuracy


def test_status_and_dry_run_show_what_is_left(cli):
    cli("train", *tiny.words("seed=1"))
    cli("train", *tiny.words("seed=2", "stop_after=3"))
    sweep = tiny.words("seed=1,2,3")
    status = cli("status", *sweep).out
    assert "3 runs: 1 finished, 1 stopped, 1 not started" in status
    assert "step 3/12" in status and "Time left" in status
    listed = cli("sweep", *sweep, "--dry-run").out
    assert (
        "seed 1" not in listed and "seed 2: stopped" in listed and "seed 3: not started" in listed
    )
    assert "Estimated time" in listed and "Estimated disk" in listed
    assert len(tiny.folders()) == 2
    assert "2 runs: 1 finished, 1 stopped" in cli("status", "runs_dir=runs").out


@pytest.mark.parametrize(("hang_up", "status"), [(False, 0), (True, 129)])
def test_a_sweep_whose_terminal_closes(hang_up, status):
    """A disowned one gets no signal, and goes on."""
    ours, theirs = pty.openpty()
    words = tiny.words("steps=100", "seed=1,2", "checkpoint_seconds=0.02")
    process = tiny.start("sweep", *words, stdout=theirs)
    os.close(theirs)
    until_it_trains(process)
    os.close(ours)
    if hang_up:
        process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=120) == status
    assert (len(list(Path("runs").rglob("result.json"))) == 2) != hang_up


def test_runs_that_share_a_device_are_charged_by_their_own_cost(monkeypatch):
    """A made-up device queues its work, as a GPU does: 1 s for an ERM step and 2 for WDRO."""
    now, queued, step, read_log = [0.0], [], Trainer.step, Trainer.read_log

    def wait(*_):
        now[0] += sum(queued) + 1e-9
        queued.clear()

    monkeypatch.setattr(active.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(active, "wait_for", wait)
    jobs = plan(compose_runs(tiny.words("method=erm,wdro", "steps=50")))
    assert all(behaviour_of(job) for job in jobs)  # observing them takes steps too
    monkeypatch.setattr(
        Trainer, "step", lambda t: queued.append(1 + bool(t.config.method.penalty)) or step(t)
    )
    monkeypatch.setattr(Trainer, "read_log", lambda t: wait() or read_log(t))
    Worker(jobs, "cpu", 2, lambda _: None, Stop()).run()
    seconds = [job.folder.read().train_seconds for job in jobs]
    assert seconds == pytest.approx([50, 100], abs=2)
