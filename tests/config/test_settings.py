"""Settings as people type them, right and wrong."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests import tiny
from wdro_bench.cli import COMMANDS
from wdro_bench.config.compose import compose_runs
from wdro_bench.launch.plan import plan


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("metod=erm", "Did you mean 'method'"),
        ("gamma=0.1", "Did you mean 'method.gamma'"),
        ("+sed=1", "Did you mean 'seed'"),
        ("+batch-size=4", "Did you mean 'batch_size'"),
        ("+model.de-pth=16", "'model.de-pth'. Did you mean 'depth'"),
        ("recipe=fast recipe.lr=0.5", "Did you mean 'lr'"),
        ("recipe=fast +recipe.lr=0.5", "Did you mean 'lr'"),
        ("method=wasserstein method.p=true", "give a number"),
        ("method=wrdo", "Did you mean 'wdro'"),
        ("dataset=cifar1000", "Did you mean 'cifar100'"),
        ("engine=refrence", "Did you mean 'reference'"),
        ("method=erm method.gamma=0.1", "method=erm has no gamma"),
        ("method=erm +method.gamma=0.1", "no effect"),
        ("method.penalty=wasserstein method.gamma=null", "+method.norm"),
        ("method.gamma=-1", "method.gamma=-1"),
        ("method.gamma=nan", "method.gamma=nan"),
        ("train_size=2505", "2500 or 2510"),
        ("train_size=60000", "at most 50000"),
        ("train_size=0", "train_size=0"),
        ("noise=1", "1% or 0.01"),
        ("noise=-0.1", "from 0 to 1"),
        ("noise=150%", "from 0 to 1"),
        ("steps=1.5", "steps=1.5"),
        ("steps=true", "give a number"),
        ("model.depth=27", "10, 16, 22"),
        ("+dataset.path=mine", "goes with dataset=own"),
        ("launcher.partition=gpu", "goes with launcher=slurm"),
        ("device=tpu", "auto, cpu, cuda"),
        ("device=cuda:99", "cuda:99"),
        ("engine=reference precision=bf16", "float32"),
        ("seed=1,2", "wdro-bench sweep"),
        ("seed", "key=value"),
        ("seed=", "no value"),
        ("seed=range(1,5,0)", "cannot read"),
        ("launcher.name=slurm", "launcher=slurm"),
        ("dataset=own dataset.path=~nobody_here/x", "~nobody_here"),
        ("seed=(1", "cannot read"),
        ("hydra.run.dir=out", "Hydra only composes"),
        ("hydra/launcher=joblib", "Hydra only composes"),
        ("model=resnet18 +model.depth=16", "Choose from: activation"),
        ("--seed=1", "unrecognized"),
        ("dataset.path=x", "dataset=own"),
        ("-m compile=true,false", "one value"),
        ("-m seed=range(1,1000000000)", "100,000"),
        ("-m seed=range(400) steps=range(1,400)", "100,000"),
        ("--config-dir nowhere", "not a folder"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(cli, typed, said):
    status, _, err = cli("train", *typed.split())
    assert status == 2
    assert said in err
    assert len(err.splitlines()) <= 2
    assert not Path("runs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_is_never_replaced_by_the_cpu(cli):
    for asked in ("device=cuda", "gpu.devices=0,1"):
        status, _, err = cli("sweep", "experiment=smoke", asked)
        assert status == 2 and "sees no GPU" in err


def test_spellings_of_one_run_have_one_identity():
    spellings = [
        "method=wdro_mix steps=10000",
        "method=WDRO+MIX dataset=CIFAR-10 steps=1e4 train_size=50000 noise=1%",
        "method=wdro-mix steps=10_000 model=wrn16_1 model.depth=28 model.width=2",
        "method=wdro_mix steps=10000 method.smoothing=0.0 validation_size=none",
        "method=wdro_mix steps=10000 average_decay=0.998 device=cpu stop_after=5 runs_dir=x",
    ]
    assert len({plan(compose_runs(typed.split()))[0].id for typed in spellings}) == 1


def test_the_identity_of_a_published_run_does_not_drift():
    """Adding a setting must not orphan runs that exist."""
    (job,) = plan(compose_runs(["experiment=cpu", "method=erm"]))
    assert (tiny.CHECKOUT / "results/cpu/runs" / job.folder.path.relative_to("runs")).is_dir()


def test_the_papers_sweep_fills_whole_rows_first():
    jobs = plan(compose_runs(["experiment=table2"], sweep=True))
    rows = [(job.settings["dataset"], job.settings["train_size"]) for job in jobs]
    assert len(jobs) == 160
    assert all(len(set(rows[start : start + 20])) == 1 for start in range(0, 160, 20))
    assert [job.settings["method"] for job in jobs[:4]] == ["erm", "wdro", "mixup", "wdro_mix"]


@pytest.mark.parametrize(("dropped", "left"), [("~seed", 4), ("~method", 2)])
def test_a_tilde_takes_one_of_an_experiments_axes_away(dropped, left):
    assert len(compose_runs(["experiment=smoke", dropped], sweep=True)) == left


@pytest.mark.parametrize("name", ["my runs, (é)=[1]", "~/runs", "it's ${here}", "2024"])
def test_paths_are_taken_as_typed_and_can_be_pasted_back(cli, monkeypatch, tmp_path, name):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    status, out, _ = cli("train", *tiny.words("steps=1", f"runs_dir={name}"))
    (printed,) = shlex.split(out.rpartition("Stored in ")[2])
    assert status == 0
    assert Path(printed) == tiny.only_folder(Path(name).expanduser())
    assert "1 finished" in cli("status", printed).out
    assert cli("evaluate", printed, "noise=5%").status == 0


def test_evaluate_prints_the_copy_of_a_run_that_it_measured(cli):
    cli("train", *tiny.words("steps=1", "runs_dir=runs/full"))
    shutil.copytree("runs/full", "runs/published", ignore=shutil.ignore_patterns("checkpoint.pt"))
    assert "blur 1 " in cli("evaluate", "runs", "blur=1").out


def test_yaml_from_a_windows_editor(cli):
    Path("mes réglages/method").mkdir(parents=True)
    text = "# pénalité forte\r\ndefaults: [wdro, _self_]\r\ngamma: 1e-1\r\n"
    Path("mes réglages/method/forte.yaml").write_text(text, encoding="utf-8-sig", newline="")
    (config,) = compose_runs(["method=forte"], [Path("mes réglages")])
    assert (config.method.label, config.method.gamma) == ("forte", 0.1)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("mine.yaml", "defaults: [wdro, _self_]\ngama: 1", "Did you mean 'gamma'"),
        ("mine.yaml", "defaults: [wdro, _self_]\nweight-decay: 1", "Did you mean 'weight_decay'"),
        ("mine.yaml", "gamma: [1", "line 1"),
        ("mine.yaml", "- 1", "mine"),
        ("mine.yaml", "", "is not set"),
        (
            "mine.yaml",
            "defaults: [erm, _self_]\npenalty: {_target_: no.Such}",
            "cannot be imported",
        ),
        ("mine.yaml", "defaults: [wdro, _self_]\npenalty: {_target_: a.B}", "no effect"),
        ("mine.yml", "", "must be named mine.yaml"),
        ("erm.yaml", "", "Rename it"),
    ],
)
def test_mistakes_in_the_users_yaml_are_named(cli, name, text, said):
    Path("own/method").mkdir(parents=True)
    Path("own/method", name).write_text(text)
    status, _, err = cli("train", "method=mine", "--config-dir", "own")
    assert status == 2 and said in err


def test_output_survives_an_ascii_terminal_and_a_closed_pipe():
    narrow = {"PYTHONIOENCODING": "ascii"}
    assert "method" in tiny.finish(tiny.start("train", "--help", env=narrow))
    process = tiny.start("sweep", "experiment=table2", "seed=range(50)", "--dry-run")
    process.stdout.close()
    assert process.wait() == 141


def test_commands_that_do_not_train_do_not_import_torch():
    tiny.finish(tiny.start("train", *tiny.words("steps=1")))
    commands = [[name, "--help"] for name in COMMANDS] + [
        ["status"],
        ["status", "experiment=table2"],
        ["sweep", "experiment=table2", "--dry-run"],
        ["sweep", *tiny.words("steps=1")],
        ["report", "--no-figures"],
    ]
    program = f"""
import sys
from wdro_bench.cli import main
for words in {commands}:
    try:
        assert main(words) == 0, words
    except SystemExit as exit:
        assert exit.code == 0, words
    assert "torch" not in sys.modules, words
"""
    here = f"import sys; sys.path.insert(0, {str(tiny.CHECKOUT)!r})"
    subprocess.run([sys.executable, "-c", here + program], check=True, stdout=subprocess.DEVNULL)
