"""Other people's GPUs, drivers, limits and busy CPUs, with the outside call replaced."""

import os
import resource
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from tests import tiny
from wdro_bench.config.compose import compose_runs
from wdro_bench.config.targets import read_source
from wdro_bench.launch import cores, supervisor
from wdro_bench.launch.plan import plan
from wdro_bench.launch.worker import Worker
from wdro_bench.training.signals import Stop
from wdro_bench.training.trainer import Trainer

FAULTY = """
import os, pathlib, torch
from wdro_bench.objective import Penalty
{setup}
class Faulty(Penalty):
    def __init__(self, tag):
        super().__init__()
        self.steps, self.tag = 0, tag
    def forward(self, gradient):
        self.steps += 1
        first = self.steps == 4 and not os.path.exists("seen")
        if self.steps == 4 and {when}:
            pathlib.Path("seen").touch()
            raise {error}
        return gradient.square().sum()
"""
FAULT = "torch.AcceleratorError('CUDA error: unspecified launch failure')"


@pytest.fixture
def faulty(monkeypatch, tmp_path):
    """Writes a penalty that raises at its fourth step, which is after the rehearsal."""

    def write(when="False", error=FAULT, setup=""):
        Path("faulty.py").write_text(FAULTY.format(when=when, error=error, setup=setup))
        Path("method").mkdir()
        text = "defaults: [erm, _self_]\npenalty: {_target_: faulty.Faulty, tag: 0}"
        Path("method/faulty.yaml").write_text(text)
        return "--config-dir", ".", *tiny.words("method=faulty", "steps=5", "noise=0.01")

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield write
    sys.modules.pop("faulty", None)
    read_source.cache_clear()


def finished():
    return len(list(Path("runs").rglob("result.json")))


def test_a_driver_that_is_too_old_does_not_start_a_sweep_on_the_cpu(cli, monkeypatch):
    def unavailable():
        warnings.warn("CUDA initialization: The NVIDIA driver is too old. Update it", stacklevel=1)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", unavailable)
    status, _, err = cli("sweep", *tiny.words("device=auto"))
    assert status == 2 and "driver is too old" in err and "cu126" in err and "device=cpu" in err
    assert not tiny.folders()


def test_a_gpu_that_torch_has_no_kernels_for_is_named_once():
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import torch\n"
        "def ones(*sizes, device=None):\n"
        "    raise torch.AcceleratorError('CUDA error: no kernel image is available')\n"
        "torch.ones, cuda = ones, torch.cuda\n"
        "cuda.is_available, cuda.device_count = lambda: True, lambda: 1\n"
        "cuda.get_device_capability, cuda.get_device_name = lambda _: (7, 0), lambda _: 'V100'\n"
    )
    environment = {"PYTHONPATH": f"site:{tiny.CHECKOUT}"}
    out = tiny.finish(
        tiny.start("sweep", *tiny.words("device=auto", "seed=1,2"), env=environment), 2
    )
    assert out.count("V100") == 1 and "cu126" in out and not tiny.folders()


def test_a_passing_fault_among_four_runs_fails_none(cli, faulty, monkeypatch):
    monkeypatch.setattr(supervisor, "runs_at_once", lambda *_: 4)
    status, out, err = cli("sweep", *faulty("first"), "seed=1,2,3,4")
    assert status == 0, err
    assert "Trying again, alone" in out and finished() == 4


def test_a_fault_that_comes_again_fails_its_own_run_only(cli, faulty, monkeypatch):
    monkeypatch.setattr(supervisor, "runs_at_once", lambda *_: 2)
    status, _, err = cli("sweep", *faulty("self.tag == 1"), "method.penalty.tag=1,2")
    assert status == 1 and "1 of 2 runs failed" in err and "unspecified launch failure" in err
    assert finished() == 1


def test_train_outlives_a_passing_fault(cli, faulty):
    status, out, _ = cli("train", *faulty("first"))
    assert status == 0 and "in a new process" in out and finished() == 1


def test_a_compiler_that_ends_its_worker_is_left_out(faulty):
    crash = (
        "import torch._inductor\ntorch._inductor.standalone_compile = lambda *_, **__: os.abort()"
    )
    words, source = faulty(setup=crash), Path("faulty.py")
    source.write_text(source.read_text().replace("self.steps += 1", ""))  # or it is not compiled
    out = tiny.finish(tiny.start("sweep", *words, "compile=true", "seed=1,2"))
    assert out.count("Going on without compilation") == 1 and finished() == 2


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_runs_that_do_not_fit_together_train_in_turn(monkeypatch, error):
    jobs, step = plan(compose_runs(tiny.words("seed=1,2", "steps=3", "noise=0.01"))), Trainer.step
    worker = Worker(jobs, "cpu", 2, lambda _: None, Stop())

    def crowded(trainer):
        if len(worker._busy()) > 1:
            raise error
        step(trainer)

    monkeypatch.setattr(Trainer, "step", crowded)
    worker.run()
    assert finished() == 2 and len(worker.slots) == 1


@pytest.mark.parametrize(("when", "tried", "done"), [("True", 3, 0), ("self.tag < 4", 7, 4)])
def test_an_error_in_every_run_stops_the_sweep_early(cli, faulty, when, tried, done):
    """The second fails the first three runs alike, and no others."""
    words = faulty(when, "OSError(f'no space for run {self.tag}')")
    status, _, err = cli("sweep", *words, "method.penalty.tag=1,2,3,4,5,6,7")
    assert status == 1 and "no space" in err and finished() == done
    assert tried <= len(tiny.folders()) <= tried + 1  # the next may have begun
    assert ("runs left" in err) == (done == 0)
    if not done:  # those that have failed before stop nothing
        cli("sweep", *words, "method.penalty.tag=1,2,3,4,5,6,7")
        assert len(list(Path("runs").rglob("error.txt"))) >= 6


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_gpu_that_cannot_be_used_is_left_out():
    jobs, events = plan(compose_runs(tiny.words("seed=1,2", "steps=2"))), []
    supervisor.Supervisor(jobs, ["cuda:0", "cpu"], events.append, Stop()).run()
    assert finished() == 2 and any("Leaving out a GPU" in event.text for event in events)


def test_a_memory_cap_names_the_size_and_what_to_lower():
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2)

    tiny.write_data("tiny.npz", side=64)
    words = tiny.words("batch_size=30000", "compile=false")
    out = tiny.finish(tiny.start("train", *words, preexec_fn=cap), 1)
    assert "out of memory when asking for" in out and "MiB" in out and "Lower batch_size" in out


@pytest.mark.parametrize(
    "switch",
    [
        "torch.backends.fp32_precision = 'tf32'",
        "torch.backends.cuda.matmul.fp32_precision = 'tf32'; torch.backends.mkldnn.fp32_precision = 'bf16'",  # noqa: E501
    ],
)
def test_own_code_may_set_torchs_precision_and_changes_nothing(cli, faulty, switch):
    words = *faulty(setup=f"if 'SWITCH' in os.environ: {switch}"), "precision=fp32"
    tiny.finish(
        tiny.start(
            "train", *words, env={"SWITCH": "1", "OMP_NUM_THREADS": os.environ["OMP_NUM_THREADS"]}
        )
    )
    cli("train", *words, "runs_dir=plain")
    tiny.assert_same_run(tiny.only_folder(), tiny.only_folder("plain"))


def test_no_module_needs_what_windows_lacks():
    program = (
        "import signal, sys\nimport torch, filelock, psutil\n"
        "sys.modules.update(resource=None, fcntl=None)\ndel signal.SIGPIPE\n"
        "import wdro_bench.bench.timing, wdro_bench.launch.execute\n"
        "from wdro_bench.cli import main\n"
        "from wdro_bench.launch import execute, progress\n"
        "execute.check_runs_dir = lambda *_: None\n"
        "def closed(*_): raise BrokenPipeError\nprogress.Progress.__call__ = closed\n"
        "sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "train", *tiny.words()]
    assert subprocess.call(command, env=os.environ | {"PYTHONPATH": str(tiny.CHECKOUT)}) == 141


@pytest.mark.parametrize(
    ("runs", "machine", "busy", "gib", "started", "share"),
    [
        (1, 2, 0, 64, [], (1, 2)),
        (1, 2, 1, 64, [], (1, 1)),
        (1, 2, 1, 64, [2], (1, 1)),  # for what is only measured: the run itself keeps its two
        (12, 2, 0, 64, [], (2, 1)),
        (12, 2, 1, 64, [], (2, 1)),
        (12, 2, 0, 2, [], (1, 2)),
        (12, 2, 0, 64, [2], (1, 2)),
        (2, 2, 0, 64, [1, 1], (2, 1)),
        (4, 64, 0, 64, [], (4, 16)),
        (20, 64, 32, 64, [], (8, 4)),
        (300, 64, 0, 512, [], (64, 1)),
    ],
)
def test_how_the_cores_are_shared(monkeypatch, runs, machine, busy, gib, started, share):
    monkeypatch.delenv("OMP_NUM_THREADS")
    for name, value in {
        "usable_cores": machine,
        "busy_cores": busy,
        "free_memory": gib << 30,
    }.items():
        monkeypatch.setattr(cores, name, lambda value=value: value)
    (job,) = plan(compose_runs(tiny.words()))
    shapes = {job.data.fingerprint: (8, 8, 3)}
    assert cores.share_cores([job] * runs, started, shapes, runs) == share


def test_a_run_from_a_shared_cpu_resumes_exactly_alone(cli, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    words = tiny.words("steps=4", "noise=0.01")
    assert cli("sweep", *words, "seed=range(1,9)", "stop_after=2").out.count("1 threads") == 8
    cli("train", *words)
    monkeypatch.setattr(cores, "busy_cores", lambda: 1)
    assert "1 threads" in cli("train", *words, "runs_dir=straight").out
    tiny.assert_same_run(tiny.folders()[0], tiny.only_folder("straight"))
